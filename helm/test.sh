#!/bin/bash
# Takes the chart through its life on a real Kubernetes cluster, under checked load.
#
#   helm/test.sh KUBECONFIG [HELM FLAGS...]
#   helm/test.sh ./kubeconfig --set image.repository=registry.example.com/nearby
#
# It works in a new namespace, which it deletes if every step passes, and uses six volumes. It needs
# helm, kubectl, jq, nearby and nearby-chaos, on a host that reaches the cluster's Service addresses.
#
# One workload spans all steps, and may see failures but no broken promise. Each planned step also
# has a workload of its own, in which no request may fail.
set -euo pipefail

[[ -f ${1:-} ]] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
export KUBECONFIG=$1
shift
flags=("$@")
chart=$(dirname "$0")/nearby
namespace=nearby-test-$RANDOM
work=$(mktemp -d)
declare -A loads

kubectl() { command kubectl --kubeconfig "$KUBECONFIG" --namespace "$namespace" "$@"; }
helm() { command helm --kubeconfig "$KUBECONFIG" --namespace "$namespace" "$@"; }
step() { printf '\n[%3d s] %s\n' "$SECONDS" "$*"; }
fail() { echo "FAILED: $*" >&2; exit 1; }
secret() { kubectl get secret "$1" -o "jsonpath={.data.$2}" | base64 -d; }
status() { nearby status --format json | jq --exit-status --raw-output "$@"; }

finish() {
  local code=$?
  ((${#loads[@]} == 0)) || kill -KILL "${loads[@]}" || true
  rm -r "$work"
  ((code == 0)) || echo "The namespace $namespace is left for you to look at." >&2
}
trap finish EXIT

eventually() { # WHAT COMMAND...
  local what=$1 end=$((SECONDS + 300))
  shift
  until "$@" >"$work/last" 2>&1; do
    ((SECONDS < end)) || fail "no $what: $(cat "$work/last")"
    sleep 1
  done
}

# The same cluster as at first, with this many nodes that all hold replicas, and nothing left to do.
settled() {
  kubectl rollout status statefulset/nearby-node --timeout 5m >/dev/null
  kubectl rollout status deployment/nearby-router --timeout 5m >/dev/null
  eventually "settled cluster of $1 nodes" status --argjson count "$1" \
    '.settled and (.nodes | length) == $count and all(.nodes[]; .up and .replicas > 0)'
  local id
  id=$(status .cluster_id)
  [[ $id == "${cluster_id:=$id}" ]] || fail "cluster $cluster_id has become $id"
}

start_load() { # NAME FLAGS...
  nearby-chaos load --rate 100 "${@:2}" >"$work/$1" 2>&1 &
  loads[$1]=$!
  eventually "running load" grep -q '^running' "$work/$1"
}

check_load() { # NAME
  local code=0
  kill -TERM "${loads[$1]}"
  wait "${loads[$1]}" || code=$?
  unset "loads[$1]"
  ((code == 0)) || fail "$(cat "$work/$1")"
  tail -n 1 "$work/$1"
}

deploy() { # install|upgrade FLAGS...
  helm "$1" nearby "$chart" --wait --timeout 10m "${flags[@]}" "${@:2}" >/dev/null
}

planned() { # WHAT NODES FLAGS...
  step "$1"
  start_load planned
  deploy upgrade --reuse-values --set nodes.count="$2" "${@:3}"
  settled "$2"
  check_load planned
}

step "install"
kubectl create namespace "$namespace" >/dev/null
kubectl label namespace "$namespace" pod-security.kubernetes.io/enforce=restricted >/dev/null
deploy install
# The release's own Service would change its address on the reinstall.
kubectl expose service nearby --name load --port 7420 >/dev/null
secret nearby-tls 'ca\.crt' >"$work/ca.crt"
NEARBY_SERVER=$(kubectl get service load -o 'jsonpath={.spec.clusterIP}'):7420
NEARBY_TOKEN=$(secret nearby-auth admin-token)
export NEARBY_SERVER NEARBY_TOKEN NEARBY_TLS_CA=$work/ca.crt NEARBY_TLS_SERVER_NAME=nearby
settled 3
start_load throughout --allow-failures
# The workload overwrites its objects again and again. These are written once, and must outlast it.
seq 5000 | awk 'BEGIN { print "id,lat,lon" } { print $1 "," $1 % 160 - 80 "," $1 * 7 % 360 - 180 }' |
  nearby import kept - 2>/dev/null
nearby export kept --format csv | sort >"$work/kept"
(($(wc -l <"$work/kept") == 5001)) || fail "the import is incomplete"

step "helm test"
helm test nearby >/dev/null

step "delete the pod that leads the metadata group"
kubectl delete pod "$(status '.metadata[] | select(.role == "leader") | .node | split(".")[0]')"
settled 3

step "delete all pods"
kubectl delete pod --all >/dev/null
settled 3

step "lose the volume of pod 0"
before=$(status '.nodes[0].id')
kubectl delete pvc data-nearby-node-0 --wait=false
kubectl delete pod nearby-node-0
eventually "new node in its place" status --arg before "$before" 'all(.nodes[]; .id != $before)'
settled 3

planned "rolling upgrade" 3 --set-string nodes.podAnnotations.round=2,routers.podAnnotations.round=2
planned "grow to 5 nodes" 5
planned "shrink to 3 nodes" 3
planned "grow to 5 nodes, on the volumes that were left" 5

step "uninstall, and reinstall on the kept volumes"
helm uninstall nearby --wait >/dev/null
kubectl wait pod --all --for delete --timeout 2m >/dev/null
if deploy install 2>"$work/last"; then fail "3 nodes were installed on the volumes of 5"; fi
grep -q 'belong to 5 nodes' "$work/last" || fail "$(cat "$work/last")"
deploy install --set nodes.count=5
settled 5

step "check the whole history"
check_load throughout
nearby export kept --format csv | sort | cmp - "$work/kept"
kubectl delete namespace "$namespace" --wait=false >/dev/null
step "passed"
