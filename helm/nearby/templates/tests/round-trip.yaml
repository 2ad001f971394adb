# Writes an object, searches from it, which fails if it is missing, and deletes it.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "nearby.name" . }}-test
  labels: {{- include "nearby.selector" (list . "client") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "nearby.clientPod" . | nindent 2 }}
  initContainers:
    - name: put
      args: [put, helm-test, probe, "48.8584,2.2945", --ttl, 10m]
      {{- include "nearby.client" . | nindent 6 }}
    - name: search
      args: [search, helm-test, --near-id, probe, --limit, "1"]
      {{- include "nearby.client" . | nindent 6 }}
  containers:
    - name: delete
      args: [delete, helm-test, probe]
      {{- include "nearby.client" . | nindent 6 }}
