image:
  # Build the Dockerfile, push it where your cluster can pull it, and name it here.
  repository: localhost/nearby
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# These take effect only when the cluster is founded.
cluster:
  grid: h3:4
  shards: 16
  replication: 3

nodes:
  # Raising it rebalances. Lowering it first moves the data off the nodes that go.
  count: 3
  # Set this while lowering `count` with a tool that cannot look into the cluster, such as Argo CD.
  shrinking: false
  storage:
    size: 10Gi
    # By default, the cluster's default class.
    className: ""
  # A node refuses new objects as it nears its memory limit.
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}
  # Nodes never share a host. Otherwise they only prefer not to.
  requireSeparateHosts: false
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

routers:
  count: 2
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Replaces `count`.
  autoscaling:
    enabled: false
    min: 2
    max: 10
    cpuPercent: 70
  # Such as [--allow-origin, "https://app.example.com"].
  extraArgs: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  annotations: {}

auth:
  # Each gets a random secret, under the key NAME-token. `collections` (a list) and `rate`
  # (operations a second on each router) are optional. The chart itself uses `admin`.
  tokens:
    admin: {role: admin}
    writer: {role: write}
    reader: {role: read}
  # A Secret with the keys cluster-secret, tokens and admin-token, used instead.
  existingSecret: ""

# For clients and for metrics. Traffic between members is always under mutual TLS.
tls:
  enabled: true
  # Host names for the generated certificate, besides the Service's and localhost.
  extraNames: []
  # A Secret with the keys tls.crt, tls.key and ca.crt, used instead. The certificate must cover
  # the Service's name with its namespace, such as nearby.default.svc.
  existingSecret: ""

log:
  level: info
  format: json

traces:
  # An OpenTelemetry collector's OTLP/HTTP address, such as http://collector:4318.
  endpoint: ""
  ratio: 0.001

# For the HTTP API and the console.
ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the routers, and who may scrape. These are NetworkPolicy peers.
  clients: [podSelector: {}]
  scrapers: [namespaceSelector: {}]

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Put on all three, for your Prometheus to select them by.
  labels: {}

clusterDomain: cluster.local
# Set to null where the platform assigns the user, as OpenShift does.
podUser:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
