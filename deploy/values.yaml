# docs/kubernetes.md has the steps. The chart makes no Secret: each one named here is yours.

image: # Built from proxy/Dockerfile.
  repository: ""
  tag: "" # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

tls:
  # A Secret with tls.crt and tls.key, for the name RELEASE-proxy.NAMESPACE.svc.
  secret: ""
  # A Secret with the ca.crt that workers and Prometheus trust. By default, the one above.
  caSecret: ""
  # Do without TLS, behind a mesh that encrypts.
  plaintext: false

proxy:
  upstream: local # Or `google`, or a URL.
  allowProjects: []
  # A Secret whose key `token` is the admin token.
  adminTokenSecret: ""
  # A Secret whose key `credentials.json` is for Google. Leave it empty with Workload Identity.
  credentialsSecret: ""
  serviceAccountAnnotations: {}
  storage:
    size: 10Gi
    className: "" # Of a block device. SQLite is not safe on a network file system.
  args: [] # More flags of ae-proxy.
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Accept the tokens of this cluster's service accounts.
oidc:
  # From `kubectl get --raw /.well-known/openid-configuration`. Empty turns this off.
  issuer: ""
  audience: ae-proxy
  jwksUrl: https://kubernetes.default.svc/openid/v1/jwks
  # For other callers than the chart's workers. Each has a subject and a role, and may have a name,
  # projects, experiments and labels.
  grants: []

workers:
  replicas: 0
  image: "" # The proxy's image with the task added, as REPOSITORY:TAG.
  taskDir: /task
  # They serve every experiment that has all of these labels.
  labels: {}
  # A Secret whose key `token` has the role worker. If empty, they use their service account's
  # token, which needs oidc.issuer.
  tokenSecret: ""
  # Evaluations at once in each pod, and the limits of each. `resources` must cover them all.
  slots: 1
  memoryMb: 1536
  diskMb: 1024
  drainSeconds: 60 # How long evaluations get to finish when a pod must go.
  args: [] # More options of `ae worker`.
  env: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

networkPolicy:
  enabled: true
  # Who may reach the proxy beside the workers, as NetworkPolicy peers. Prometheus is one.
  clients: []
  # What workers may reach beside the proxy and DNS, as egress rules. A trace collector is one.
  workerEgress: []

tracing:
  endpoint: "" # An OTLP/HTTP collector, such as http://collector.monitoring:4318.

# Both need the Prometheus Operator.
monitoring:
  labels: {} # By which Prometheus selects them.
  serviceMonitor:
    enabled: false
    # A Secret whose key `token` has the role viewer, and is not bound.
    tokenSecret: ""
  rules:
    enabled: false
    # Spending in one hour above which an alert fires.
    hourlyTokens: 50000000
    hourlyCost: 100
