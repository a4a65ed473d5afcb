{{/* A StatefulSet's name must leave room for a hash within a label's 63 characters. */}}
{{- define "ae.name" -}}
{{ .Release.Name | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "ae.proxy" -}}
{{ include "ae.name" . }}-proxy
{{- end }}

{{- define "ae.worker" -}}
{{ include "ae.name" . }}-worker
{{- end }}

{{- define "ae.host" -}}
{{ include "ae.proxy" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "ae.caSecret" -}}
{{ .Values.tls.caSecret | default .Values.tls.secret }}
{{- end }}

{{/* These two take a list of the root and a component. */}}
{{- define "ae.selector" -}}
app.kubernetes.io/name: ae-{{ last . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- end }}

{{- define "ae.labels" -}}
{{ include "ae.selector" . }}
app.kubernetes.io/part-of: ae-grpc
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* What both kinds of pod have. It takes a list of the root and a component's values. */}}
{{- define "ae.pod" -}}
automountServiceAccountToken: false
# A Service named ae-proxy would otherwise set variables that begin with AE_PROXY_.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ae.container" -}}
imagePullPolicy: {{ (first .).Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson (last .).resources }}
{{- end }}

{{- define "ae.env" -}}
- {name: HOME, value: /tmp}
{{- with (first .).Values.tracing.endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- end }}
{{- with (last .).env }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
