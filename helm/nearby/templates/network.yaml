{{- $name := include "nearby.name" . }}
{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  labels: {{- include "nearby.labels" $ | nindent 4 }}
  {{- $backend := dict "nginx.ingress.kubernetes.io/backend-protocol" (ternary "HTTPS" "HTTP" $.Values.tls.enabled) }}
  annotations: {{- merge dict .annotations $backend | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ required "ingress.host is needed" .host | quote }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        # Not the probes or the metrics, which need no token.
        paths:
          {{- range $path, $type := dict "/" "Exact" "/console" "Prefix" "/openapi.json" "ImplementationSpecific" "/v1" "Prefix" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend: {service: {name: {{ $name }}, port: {name: http}}}
          {{- end }}
{{- end }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "nearby.instance" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "nearby.instance" . | nindent 14 }}
    - from: {{- toYaml .Values.networkPolicy.scrapers | nindent 8 }}
      ports: [port: http]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-clients
  labels: {{- include "nearby.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "nearby.selector" (list . "router") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.clients | nindent 8 }}
{{- end }}
