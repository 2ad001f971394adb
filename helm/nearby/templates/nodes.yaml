{{- $name := include "nearby.name" . }}
{{- $selector := include "nearby.selector" (list . "node") }}
{{- if lt (int .Values.nodes.count) (int .Values.cluster.replication) }}
{{- fail (printf "nodes.count is %d, but each shard needs cluster.replication = %d nodes" (int .Values.nodes.count) (int .Values.cluster.replication)) }}
{{- end }}
{{- $before := dig "data" "count" "0" (lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-seeds" $name)) | int }}
{{- if and .Release.IsInstall (gt $before (int .Values.nodes.count)) }}
{{- if lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "data-%s-node-%d" $name (sub $before 1)) }}
{{- fail (printf "the kept volumes belong to %d nodes; install with nodes.count=%d, then lower it" $before $before) }}
{{- end }}
{{- end }}
# Every node is a seed, so a cluster is founded only when every volume is empty. The list stands
# outside the pod template, so that changing the count restarts nobody.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-seeds
  labels: {{- include "nearby.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  count: "{{ int .Values.nodes.count }}"
  seeds: {{ include "nearby.nodeAddresses" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Nodes must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7420}
    - {name: http, port: 7421}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-node
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.nodes.count }}
  serviceName: {{ $name }}-nodes
  # One at a time, the first would wait for a quorum for ever.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        checksum/secrets: {{ toJson .Values.tls | sha256sum }}
        {{- with .Values.nodes.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "nearby.pod" . | nindent 6 }}
      {{- include "nearby.placement" (list . "node" .Values.nodes) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: node
          {{- include "nearby.container" . | nindent 10 }}
          args:
            - node
            - --data-dir=/data/nearby
            - --advertise=$(POD_NAME).{{ include "nearby.nodesHost" . }}:7420
            - --grid={{ .Values.cluster.grid }}
            - --shards={{ int .Values.cluster.shards }}
            - --replication={{ int .Values.cluster.replication }}
            {{- include "nearby.serverArgs" . | nindent 12 }}
            {{- range .Values.nodes.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NEARBY_ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - name: NEARBY_SEEDS
              valueFrom: {configMapKeyRef: {name: {{ $name }}-seeds, key: seeds}}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
          {{- include "nearby.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.nodes.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes: {{- include "nearby.secretsVolume" (list . (list "cluster-secret") (list "tls.crt" "tls.key")) | nindent 8 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nodes.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.nodes.storage.size }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-node
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
