{{- $name := include "nearby.name" . }}
{{- $labels := merge dict .Values.monitoring.labels (include "nearby.labels" . | fromYaml) }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nearby.instance" . | nindent 6 }}
  endpoints:
    - port: http
      # One job for the nodes and routers of a cluster, which the alerts and the dashboard group by.
      relabelings:
        - {targetLabel: job, replacement: {{ .Release.Namespace }}/{{ $name }}}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "nearby.host" . }}
        ca:
          secret: {name: {{ include "nearby.tlsSecret" . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data: {{- (.Files.Glob "files/dashboard.json").AsConfig | nindent 2 }}
{{- end }}
