{{- $name := include "nearby.name" . }}
{{- $selector := include "nearby.selector" (list . "router") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "nearby.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 7420}
    - {name: http, port: 7421, appProtocol: {{ ternary "https" "http" .Values.tls.enabled }}}
    - {name: resp, port: 7422}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-router
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  {{- if not .Values.routers.autoscaling.enabled }}
  replicas: {{ int .Values.routers.count }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        checksum/secrets: {{ toJson (list .Values.tls .Values.auth) | sha256sum }}
        {{- with .Values.routers.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "nearby.pod" . | nindent 6 }}
      {{- include "nearby.placement" (list . "router" .Values.routers) | nindent 6 }}
      containers:
        - name: router
          {{- include "nearby.container" . | nindent 10 }}
          args:
            - router
            - --seeds={{ include "nearby.nodesHost" . }}:7420
            - --resp=0.0.0.0:7422
            - --tokens-file=/secrets/tokens
            {{- include "nearby.serverArgs" . | nindent 12 }}
            {{- if .Values.traces.endpoint }}
            - --trace-ratio={{ .Values.traces.ratio }}
            {{- end }}
            {{- range .Values.routers.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
            - {name: resp, containerPort: 7422}
          {{- include "nearby.probes" . | nindent 10 }}
          # The Service stops sending new connections before the router stops taking them.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          resources: {{- toYaml .Values.routers.resources | nindent 12 }}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes: {{- include "nearby.secretsVolume" (list . (list "cluster-secret" "tokens") (list "tls.crt" "tls.key")) | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-router
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- with .Values.routers.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-router
  labels: {{- include "nearby.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-router}
  minReplicas: {{ int .min }}
  maxReplicas: {{ int .max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .cpuPercent }}}
{{- end }}
{{- end }}
