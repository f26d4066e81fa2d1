# Build deploy/Dockerfile and push it to a registry of yours.
image:
  repository: toolweir
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs cluster.enabled.
replicaCount: 1

# Upstreams, grants and keys, as TOML: --set-file config=gateway.toml
# It goes into a ConfigMap with `lock` and `files`, so write no credential in it. Together they may have 1 MiB.
config: ""
# The approved tools. With it, the gateway serves no others: --set-file lock=toolweir.lock
lock: ""
# Further files beside toolweir.toml, by name, such as a CA's certificate.
files: {}

# The other tables of toolweir.toml. The chart sets addresses, paths, tokens and the times under `shutdown`.
settings:
  server:
    # The default, one for each core, would count the node's.
    threads: 2
    # trusted_proxies: [10.0.0.0/8]
  log:
    format: json
  audit: {}
  chaos:
    enabled: false

# Each entry of the Secret is a file in /run/secrets/toolweir, for `{ file = "/run/secrets/toolweir/NAME" }`.
# The chart's own are admin-token, viewer-token, and where needed cluster-secret, valkey-url, postgres-url and
# clickhouse-password.
existingSecret: ""
# Without existingSecret, the chart makes one from these, and generates the first three if they are missing.
secrets: {}

cluster:
  enabled: false

# Keeps people's sign-ins, their accounts and new keys in the database that postgres-url names. Replicas need it for
# those; a lone one has SQLite on its volume. For a private CA, add it to `files` and name it in settings.store.ca.
postgres:
  enabled: false

# Without a url, each replica keeps its rows in SQLite on its own volume.
clickhouse:
  url: ""
  database: toolweir
  user: toolweir

# A volume for each replica's journal. It must have room for settings.audit.max_journal (4 GiB), and for SQLite if used.
persistence:
  size: 10Gi
  storageClass: ""

shutdown:
  # A stopping replica goes on serving this long, while the Service and the ingress turn away from it.
  delaySeconds: 10
  # Calls in flight then have this long. The pod's grace period is the sum and 15 seconds.
  timeoutSeconds: 30

# Runs `toolweir validate` before an upgrade, so that a mistake fails it and never reaches the replicas.
validateOnUpgrade: true

service:
  type: ClusterIP
  port: 8800
  annotations: {}

ingress:
  enabled: false
  className: nginx
  host: ""
  # Empty: the controller's default certificate.
  tlsSecret: ""
  # These are added to the chart's own, and win over them.
  annotations: {}

# The admin port speaks plain HTTP (unless settings.admin.tls is set) and serves /metrics without a token. Probes and `kubectl port-forward` always reach it.
networkPolicy:
  enabled: true
  adminFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # What your Prometheus selects them by.
  labels: {}

resources:
  requests:
    cpu: 500m
    memory: 256Mi
  limits:
    # Above settings.limits.max_buffered (1 GiB). Add what child processes need.
    memory: 2Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise every start would open the gateway's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
