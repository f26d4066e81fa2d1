# Three replicas that act as one. Put in your own hosts, and make the Secret first, with the entries
# admin-token, viewer-token, cluster-secret, valkey-url, postgres-url and clickhouse-password.
replicaCount: 3
existingSecret: toolweir-credentials

cluster:
  enabled: true

postgres:
  enabled: true

clickhouse:
  url: https://clickhouse.example.com:8443

settings:
  audit:
    retention: 90d

ingress:
  enabled: true
  host: mcp.example.com
  tlsSecret: mcp-tls

monitoring:
  podMonitor: true
  alerts: true
  dashboard: true
