{{- $name := include "ae.proxy" . }}
{{- $component := list . "proxy" }}
{{- $proxy := .Values.proxy }}
{{- $pod := list . $proxy }}
{{- $scheme := ternary "HTTP" "HTTPS" .Values.tls.plaintext -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "ae.labels" $component | nindent 4 }}
  annotations: {{ toJson $proxy.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "ae.labels" $component | nindent 4 }}
spec:
  selector: {{- include "ae.selector" $component | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ ternary "grpc" "tls" .Values.tls.plaintext }}}
    - {name: http, port: 8080, targetPort: http, appProtocol: {{ lower $scheme }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "ae.labels" $component | nindent 4 }}
spec:
  replicas: 1 # A state folder belongs to one proxy.
  serviceName: {{ $name }}
  podManagementPolicy: Parallel # Or a pod that is not ready would hold up the upgrade that mends it.
  selector:
    matchLabels: {{- include "ae.selector" $component | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $proxy.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $proxy.storage.size }}}
  template:
    metadata:
      labels: {{- include "ae.labels" $component | nindent 8 }}
      annotations: {{ toJson $proxy.podAnnotations }}
    spec:
      {{- include "ae.pod" $pod | nindent 6 }}
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 40 # It drains for up to 23, and then flushes its traces.
      containers:
        - name: proxy
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          {{- include "ae.container" $pod | nindent 10 }}
          command: [ae-proxy]
          args:
            # The volume's root belongs to root, so only a folder within it can be private.
            - --state=/var/lib/ae/state
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8080
            - {{ print "--upstream=" $proxy.upstream | quote }}
            {{- if .Values.tls.plaintext }}
            - --plaintext
            {{- else }}
            - --tls-cert=/run/ae/tls/tls.crt
            - --tls-key=/run/ae/tls/tls.key
            {{- end }}
            {{- range $proxy.allowProjects }}
            - {{ print "--allow-project=" . | quote }}
            {{- end }}
            {{- if .Values.oidc.issuer }}
            - --oidc-config=/run/ae/oidc/oidc.toml
            {{- end }}
            {{- with $proxy.args }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: AE_PROXY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $proxy.adminTokenSecret }}, key: token}
            {{- if $proxy.credentialsSecret }}
            - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /run/ae/google/credentials.json}
            {{- end }}
            {{- include "ae.env" $pod | nindent 12 }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          # Over HTTP, since the kubelet's gRPC probe has no TLS.
          startupProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 600 # A migration first copies the database.
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          volumeMounts: # None has a subPath, which would keep a Secret's changes out.
            - {name: state, mountPath: /var/lib/ae}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /run/ae/tls, readOnly: true}
            {{- end }}
            {{- if $proxy.credentialsSecret }}
            - {name: google, mountPath: /run/ae/google, readOnly: true}
            {{- end }}
            {{- if .Values.oidc.issuer }}
            - {name: oidc, mountPath: /run/ae/oidc, readOnly: true}
            {{- end }}
            {{- with $proxy.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
        {{- with $proxy.credentialsSecret }}
        - name: google # Optional, since the proxy takes results without it.
          secret: {secretName: {{ quote . }}, defaultMode: 288, optional: true}
        {{- end }}
        {{- if .Values.oidc.issuer }}
        - name: oidc
          projected:
            defaultMode: 288
            sources:
              - configMap: {name: {{ $name }}-oidc}
              - configMap: {name: kube-root-ca.crt}
              - serviceAccountToken: {path: token}
        {{- end }}
        {{- with $proxy.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
