{{/* Short enough for every suffix, and for the hash that a StatefulSet adds to its labels. */}}
{{- define "nearby.name" -}}
{{- ternary .Release.Name (printf "%s-nearby" .Release.Name) (contains "nearby" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "nearby.authSecret" -}}
{{- .Values.auth.existingSecret | default (printf "%s-auth" (include "nearby.name" .)) -}}
{{- end }}

{{- define "nearby.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "nearby.name" .)) -}}
{{- end }}

{{- define "nearby.host" -}}
{{ include "nearby.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "nearby.nodesHost" -}}
{{ include "nearby.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The advertised address of every node. */}}
{{- define "nearby.nodeAddresses" -}}
{{- range $ordinal := until (int .Values.nodes.count) -}}
{{ if $ordinal }},{{ end }}{{ include "nearby.name" $ }}-node-{{ $ordinal }}.{{ include "nearby.nodesHost" $ }}:7420
{{- end -}}
{{- end }}

{{- define "nearby.instance" -}}
app.kubernetes.io/name: nearby
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "nearby.selector" -}}
{{ include "nearby.instance" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "nearby.labels" -}}
{{ include "nearby.instance" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* What every pod has. Service links would set NEARBY_* variables. */}}
{{- define "nearby.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
  {{- with .Values.podUser }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "nearby.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ AUTH_KEYS TLS_KEYS), so that a pod gets only the keys that it uses. */}}
{{- define "nearby.secretsVolume" -}}
{{- $ := first . -}}
- name: secrets
  projected:
    defaultMode: 0440
    sources:
      - secret:
          name: {{ include "nearby.authSecret" $ }}
          items:
            {{- range index . 1 }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- if $.Values.tls.enabled }}
      - secret:
          name: {{ include "nearby.tlsSecret" $ }}
          items:
            {{- range last . }}
            - {key: {{ . }}, path: {{ . }}}
            {{- end }}
      {{- end }}
{{- end }}

{{/* Takes (list $ COMPONENT VALUES). */}}
{{- define "nearby.placement" -}}
{{- $selector := include "nearby.selector" (initial .) -}}
topologySpreadConstraints:
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- $selector | nindent 8 }}
  {{- end }}
{{- if (last .).requireSeparateHosts }}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- $selector | nindent 12 }}
{{- end }}
{{- with (last .).nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The flags of nodes and routers alike. */}}
{{- define "nearby.serverArgs" -}}
- --grpc=0.0.0.0:7420
- --http=0.0.0.0:7421
- --cluster-secret-file=/secrets/cluster-secret
- {{ printf "--log-level=%s" .Values.log.level | quote }}
- --log-format={{ .Values.log.format }}
{{- if .Values.tls.enabled }}
- --tls-cert=/secrets/tls.crt
- --tls-key=/secrets/tls.key
{{- end }}
{{- with .Values.traces.endpoint }}
- {{ printf "--trace-endpoint=%s" . | quote }}
{{- end }}
{{- end }}

{{/* Liveness is local, so that a lost quorum restarts nobody. */}}
{{- define "nearby.probes" -}}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled -}}
startupProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 600
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 2
  timeoutSeconds: 5
{{- end }}

{{/* A container that runs one client command as the administrator. */}}
{{- define "nearby.client" -}}
{{ include "nearby.container" . }}
env:
  - {name: NEARBY_SERVER, value: "{{ include "nearby.host" . }}:7420"}
  - {name: NEARBY_TOKEN_FILE, value: /secrets/admin-token}
  {{- if .Values.tls.enabled }}
  - {name: NEARBY_TLS_CA, value: /secrets/ca.crt}
  {{- end }}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}
volumeMounts:
  - {name: secrets, mountPath: /secrets, readOnly: true}
{{- end }}

{{- define "nearby.clientPod" -}}
{{ include "nearby.pod" . }}
restartPolicy: Never
volumes: {{- include "nearby.secretsVolume" (list . (list "admin-token") (list "ca.crt")) | nindent 2 }}
{{- end }}
