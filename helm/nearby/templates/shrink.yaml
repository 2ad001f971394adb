{{- $name := include "nearby.name" . }}
{{- $running := dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-node" $name)) | int }}
{{- $shrinking := or .Values.nodes.shrinking (gt $running (int .Values.nodes.count)) }}
# Moves the data off the nodes that are about to go. If it fails, Helm changes nothing. A rollback
# may lower the count too, and is not rendered afresh, so it always runs this.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-shrink
  labels: {{- include "nearby.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: {{ ternary "pre-upgrade,pre-rollback" "pre-rollback" $shrinking }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "nearby.selector" (list . "client") | nindent 8 }}
    spec:
      {{- include "nearby.clientPod" . | nindent 6 }}
      containers:
        - name: decommission
          args: [cluster, decommission, --all-but, {{ include "nearby.nodeAddresses" . | quote }}]
          {{- include "nearby.client" . | nindent 10 }}
