{{- with .Values.oidc }}
{{- if .issuer }}
{{- $grants := .grants }}
{{- if and $.Values.workers.labels (not $.Values.workers.tokenSecret) }}
{{- $worker := include "ae.worker" $ }}
{{- $subject := printf "system:serviceaccount:%s:%s" $.Release.Namespace $worker }}
{{- /* First, so that no wider grant can give the workers another role. */}}
{{- $grants = prepend $grants (dict "subject" $subject "role" "worker" "name" $worker "labels" $.Values.workers.labels) }}
{{- end }}
{{- $config := dict "issuer" .issuer "audience" .audience "jwks_url" .jwksUrl "grant" $grants }}
{{- $_ := set $config "ca_file" "/run/ae/oidc/ca.crt" }}
{{- $_ = set $config "token_file" "/run/ae/oidc/token" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ae.proxy" $ }}-oidc
  labels: {{- include "ae.labels" (list $ "proxy") | nindent 4 }}
data:
  oidc.toml: |
    {{- toToml $config | nindent 4 }}
{{- end }}
{{- end }}
