{{- $proxy := list . "proxy" }}
{{- $worker := list . "worker" }}
{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ae.proxy" . }}
  labels: {{- include "ae.labels" $proxy | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ae.selector" $proxy | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "ae.selector" $worker | nindent 14 }}
      ports: [{port: 50051}]
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 50051}, {port: 8080}]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "ae.worker" . }}
  labels: {{- include "ae.labels" $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "ae.selector" $worker | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "ae.selector" $proxy | nindent 14 }}
      ports: [{port: 50051}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .Values.networkPolicy.workerEgress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
