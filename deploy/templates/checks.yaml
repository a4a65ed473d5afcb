{{- /* What the schema cannot say, or not clearly. This file makes no resource. */}}
{{- $tls := .Values.tls }}
{{- $proxy := .Values.proxy }}
{{- $workers := .Values.workers }}
{{- $_ := required "Set image.repository to an image built from proxy/Dockerfile." .Values.image.repository }}
{{- $_ = required "Set proxy.adminTokenSecret to a Secret with the key `token`." $proxy.adminTokenSecret }}
{{- if eq (empty $tls.secret) (not $tls.plaintext) }}
{{- fail "Set tls.secret, or tls.plaintext behind a mesh that encrypts, but not both." }}
{{- end }}
{{- if and .Values.oidc.grants (not .Values.oidc.issuer) }}
{{- fail "oidc.grants needs oidc.issuer." }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
{{- $_ = required "Set monitoring.serviceMonitor.tokenSecret to a Secret with a viewer's token." .Values.monitoring.serviceMonitor.tokenSecret }}
{{- end }}

{{- if $workers.replicas }}
{{- $_ = required "Set workers.image to an image that holds the task." $workers.image }}
{{- if not $workers.labels }}
{{- fail "Set workers.labels to those of the experiments that the workers serve." }}
{{- end }}
{{- if not (or $workers.tokenSecret .Values.oidc.issuer) }}
{{- fail "Workers need a token. Set workers.tokenSecret or oidc.issuer." }}
{{- end }}

{{- $held := list $workers.tokenSecret }}
{{- range $workers.env }}
{{- $held = append $held (dig "valueFrom" "secretKeyRef" "name" "" .) }}
{{- end }}
{{- range $workers.volumes }}
{{- $held = append $held (dig "secret" "secretName" "" .) }}
{{- range dig "projected" "sources" list . }}
{{- $held = append $held (dig "secret" "name" "" .) }}
{{- end }}
{{- end }}
{{- range compact (list $proxy.adminTokenSecret $proxy.credentialsSecret $tls.secret) }}
{{- if has . $held }}
{{- fail (printf "Workers run code that a model wrote, so they must not hold the proxy's Secret %s." .) }}
{{- end }}
{{- end }}
{{- end }}
