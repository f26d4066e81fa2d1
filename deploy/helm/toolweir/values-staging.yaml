# An overlay for staging, alone or after your other values: `toolweir fault` and the console may break upstreams.
# Give staging a cluster-secret of its own, since replicas with the same one share their faults, and a
# postgres-url of its own.
settings:
  chaos:
    enabled: true
  audit:
    retention: 14d

# Its own table, or its retention would become production's.
clickhouse:
  database: toolweir_staging
