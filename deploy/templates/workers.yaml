{{- $name := include "ae.worker" . }}
{{- $component := list . "worker" }}
{{- $workers := .Values.workers }}
{{- $pod := list . $workers }}
{{- if $workers.replicas -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "ae.labels" $component | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "ae.labels" $component | nindent 4 }}
spec:
  replicas: {{ int $workers.replicas }}
  minReadySeconds: 15 # A worker that cannot work exits, which then halts the rollout.
  selector:
    matchLabels: {{- include "ae.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ae.labels" $component | nindent 8 }}
      annotations: {{ toJson $workers.podAnnotations }}
    spec:
      {{- include "ae.pod" $pod | nindent 6 }}
      serviceAccountName: {{ $name }}
      # After the drain, a worker hands back the candidates that it has not finished.
      terminationGracePeriodSeconds: {{ add $workers.drainSeconds 25 }}
      containers:
        - name: worker
          image: {{ quote $workers.image }}
          {{- include "ae.container" $pod | nindent 10 }}
          command: [ae, worker]
          args:
            - {{ quote $workers.taskDir }}
            {{- range $key, $value := $workers.labels }}
            - {{ printf "--label=%s=%s" $key $value | quote }}
            {{- end }}
            - --drain-seconds={{ int $workers.drainSeconds }}
            # The defaults for these three are shares of the node, not of the pod.
            - --workers={{ int $workers.slots }}
            - --memory-mb={{ int $workers.memoryMb }}
            - --disk-mb={{ int $workers.diskMb }}
            {{- with $workers.args }}{{ toYaml . | nindent 12 }}{{ end }}
          workingDir: {{ quote $workers.taskDir }}
          env:
            - {name: AE_PROXY, value: "{{ include "ae.host" . }}:50051"}
            - {name: AE_PROXY_TOKEN_FILE, value: /run/ae/proxy/token}
            {{- if .Values.tls.plaintext }}
            - {name: AE_PROXY_TLS, value: "0"}
            {{- else }}
            - {name: AE_PROXY_CA_FILE, value: /run/ae/proxy/ca.crt}
            {{- end }}
            {{- include "ae.env" $pod | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: proxy, mountPath: /run/ae/proxy, readOnly: true}
            {{- with $workers.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: proxy
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- if $workers.tokenSecret }}
              - secret:
                  name: {{ quote $workers.tokenSecret }}
                  items: [{key: token, path: token}]
              {{- else }}
              - serviceAccountToken: {path: token, audience: {{ quote .Values.oidc.audience }}}
              {{- end }}
              {{- if not .Values.tls.plaintext }}
              - secret:
                  name: {{ include "ae.caSecret" . | quote }}
                  items: [{key: ca.crt, path: ca.crt}]
              {{- end }}
        {{- with $workers.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
