{{- $component := list . "proxy" }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "ae.labels" $component | fromYaml) $monitoring.labels }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "ae.proxy" . }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/name # So the job is ae-proxy, as the rules expect.
  selector:
    matchLabels: {{- include "ae.selector" $component | nindent 6 }}
  endpoints:
    - port: http
      authorization:
        credentials: {name: {{ quote $monitoring.serviceMonitor.tokenSecret }}, key: token}
      {{- if not .Values.tls.plaintext }}
      scheme: https
      tlsConfig:
        serverName: {{ include "ae.host" . }}
        ca:
          secret: {name: {{ include "ae.caSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if $monitoring.rules.enabled }}
{{- $alerts := .Files.Get "alerts.yaml" | fromYaml }}
{{- $limits := dict "ae_proxy:hourly_tokens:limit" $monitoring.rules.hourlyTokens "ae_proxy:hourly_cost:limit" $monitoring.rules.hourlyCost }}
{{- range (first $alerts.groups).rules }}
{{- $_ := set . "expr" (printf "vector(%v)" (get $limits .record)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "ae.proxy" . }}
  labels: {{ toJson $labels }}
spec: {{- toYaml $alerts | nindent 2 }}
{{- end }}
