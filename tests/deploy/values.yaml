# The chart with everything switched on.
image: {repository: ae-proxy, pullSecrets: [{name: registry}]}
tls: {secret: ae-tls}
proxy:
  upstream: google
  allowProjects: [my-project]
  adminTokenSecret: ae-admin
  credentialsSecret: ae-google
  serviceAccountAnnotations: {iam.gke.io/gcp-service-account: ae@my-project.iam.gserviceaccount.com}
  storage: {className: fast}
  args: [--log-level=debug]
  env: [{name: OTEL_BSP_SCHEDULE_DELAY, value: "50"}]
  podAnnotations: {team: platform}
  nodeSelector: {pool: services}
oidc:
  issuer: https://kubernetes.default.svc.cluster.local
  grants:
    - {subject: "system:serviceaccount:*", role: operator, projects: [my-project]}
workers:
  replicas: 2
  image: my-task:1
  labels: {pool: pi}
  volumes: [{name: cache, emptyDir: {}}]
  volumeMounts: [{name: cache, mountPath: /cache}]
  tolerations: [{key: batch, operator: Exists}]
networkPolicy:
  clients: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  workerEgress: [{ports: [{port: 4318}], to: [{namespaceSelector: {}}]}]
tracing: {endpoint: "http://collector.monitoring:4318"}
monitoring:
  labels: {release: prometheus}
  serviceMonitor: {enabled: true, tokenSecret: ae-viewer}
  rules: {enabled: true, hourlyCost: 2.5}
