{{- /* Both outlive upgrades and an uninstall, as the volumes do, so that clients keep working. */}}
{{- if not .Values.auth.existingSecret }}
{{- $name := include "nearby.authSecret" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "nearby.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  cluster-secret: {{ get $kept "cluster-secret" | default (randAlphaNum 48 | b64enc) }}
  {{- $file := "" }}
  {{- range $token, $grant := .Values.auth.tokens }}
  {{- $secret := get $kept (printf "%s-token" $token) | b64dec | default (randAlphaNum 40) }}
  {{- $line := list $token $grant.role $secret }}
  {{- with $grant.collections }}{{ $line = append $line (printf "collections=%s" (join "," .)) }}{{ end }}
  {{- with $grant.rate }}{{ $line = append $line (printf "rate=%d" (int64 .)) }}{{ end }}
  {{- $file = printf "%s%s\n" $file (join " " $line) }}
  {{ $token }}-token: {{ b64enc $secret }}
  {{- end }}
  tokens: {{ b64enc $file }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $name := include "nearby.tlsSecret" . }}
{{- $service := include "nearby.name" . }}
{{- $host := include "nearby.host" . }}
{{- $names := list $service (trimSuffix ".svc" $host) $host (printf "%s.%s" $host .Values.clusterDomain) "localhost" }}
{{- $names = concat $names .Values.tls.extraNames }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if ne (get $data "names" | b64dec) (join "," $names) }}
{{- /* New names get a new certificate from the same authority. */}}
{{- $ca := "" }}
{{- if hasKey $data "ca.key" }}
{{- $ca = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
{{- else }}
{{- $ca = genCAWithKey (printf "%s authority" $service) 3650 (genPrivateKey "ecdsa") }}
{{- end }}
{{- $cert := genSignedCertWithKey $service (list "127.0.0.1") $names 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) "names" (join "," $names | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "nearby.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
