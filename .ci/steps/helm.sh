#!/bin/bash
# Lints and renders the chart, and checks the alert rules and the dashboard's queries.
set -euo pipefail

tools=$PWD/target/ci/helm
if [[ ! -x $tools/usr/bin/promtool ]]; then
  micromamba create --quiet --yes --prefix "$tools" --channel conda-forge kubernetes-helm=4.2 jq
  # Unpacked and not installed, which would start a Prometheus server.
  (cd "$tools" && apt-get -qq update && apt-get -qq -o APT::Sandbox::User=root download prometheus && dpkg -x prometheus_*.deb .)
fi
[[ ${1-} != --install ]] || exit 0
PATH=$tools/bin:$tools/usr/bin:$PATH
export KUBECONFIG=/dev/null

render() { helm template nearby helm/nearby --kube-version 1.34.0 "$@"; }
count() { grep -c "^kind: $1$" || true; }
expect() { [[ $2 == "$3" ]] || { echo "$1: expected $3, found $2" >&2; exit 1; }; }

everything=ingress.enabled=true,ingress.host=nearby.example.com,networkPolicy.enabled=true
everything+=,routers.autoscaling.enabled=true,nodes.requireSeparateHosts=true,traces.endpoint=http://collector:4318
everything+=,monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true
own_secrets=auth.existingSecret=mine,tls.existingSecret=mine
for values in nodes.count=3 "$everything" "$own_secrets" tls.enabled=false,nodes.count=1,cluster.replication=1; do
  helm lint helm/nearby --quiet --strict --kube-version 1.34.0 --set "$values"
  render --set "$values" >/dev/null
done
expect "generated secrets" "$(render | count Secret)" 2
expect "secrets beside the user's" "$(render --set "$own_secrets" | count Secret)" 0
for kind in Ingress HorizontalPodAutoscaler ServiceMonitor PrometheusRule; do
  expect "$kind" "$(render | count $kind) $(render --set "$everything" | count $kind)" "0 1"
done
for values in nodes.count=2 nodes.cuont=5 auth.tokens.app.role=owner ingress.enabled=true; do
  expect "$values" "$(render --set "$values" >/dev/null 2>&1 || echo refused)" refused
done

promtool check rules helm/nearby/files/alerts.yaml
promtool test rules helm/alerts.test.yaml
jq '{groups: [{name: "dashboard", rules: [.panels[].targets[].expr | gsub("\\$__rate_interval"; "1m")]
      | to_entries | map({record: "query\(.key)", expr: .value})}]}' helm/nearby/files/dashboard.json >"$tools/queries.json"
promtool check rules "$tools/queries.json"
