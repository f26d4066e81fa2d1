# Prometheus alerts. Each `job` is one installation, and its name must hold "toolweir".
groups:
  - name: toolweir-gateway
    rules:
      - alert: ToolweirDown
        expr: max by (job) (up{job=~".*toolweir.*"}) == 0 or absent(up{job=~".*toolweir.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers a scrape.
          description: Look at the log. A mistake in the configuration stops a gateway at its start.
      - alert: ToolweirReplicaDown
        expr: up{job=~".*toolweir.*"} == 0 or toolweir_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down or not ready."
          description: Keep its volume. Records that it has not shipped reach the store when it starts again.
      - alert: ToolweirRestarting
        expr: changes(process_start_time_seconds{job=~".*toolweir.*"}[30m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          description: Compare its memory limit with limits.max_buffered and what its child processes use.
      - alert: ToolweirConfigRefused
        expr: toolweir_config_error == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs on its last good configuration."
          description: It would not start again. `toolweir status` shows the mistake.
      - alert: ToolweirOverloaded
        expr: sum by (job) (rate(toolweir_requests_total{reason="overloaded",fault=""}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Calls are refused as overloaded.
          description: "`toolweir audit query --reason overloaded` names the callers and the limit."
      - alert: ToolweirFileDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) toolweir_build_info
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its file descriptors."
          description: Raise the hard limit on open files, or add replicas.

  - name: toolweir-audit
    rules:
      - alert: ToolweirAuditRefusing
        expr: toolweir_audit_refusing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses calls because it cannot record them."
          description: Its disk is full or failing, its data_dir is gone, or its journal has reached audit.max_journal.
      - alert: ToolweirAuditJournalFilling
        expr: toolweir_audit_backlog_bytes / toolweir_audit_backlog_limit_bytes > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The journal of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Calls are refused when it is full. Bring the store back, or raise audit.max_journal and restart.
      - alert: ToolweirAuditStoreDown
        expr: toolweir_audit_store_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rows from {{ $labels.instance }} are not reaching the store."
          description: Calls go on and nothing is lost while the journal has room. `toolweir status` shows the cause.
      - alert: ToolweirAuditPushBehind
        expr: toolweir_audit_push_lag_seconds > 60 or toolweir_audit_push_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Rows from {{ $labels.instance }} are late in reaching the SIEM."
          description: They wait in the store until they expire. `toolweir status` shows the cause.
      - alert: ToolweirAuditDiskLow
        expr: toolweir_audit_disk_low == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has under 1 GiB of disk left."
          description: Calls are refused under 32 MiB. Add space, or set audit.retention.
      - alert: ToolweirAuditJournalDamaged
        # Damage is often found at start, before the first scrape, where increase() would miss it.
        expr: toolweir_audit_damaged_total > 0
        labels: { severity: critical }
        annotations:
          summary: "Part of the journal of {{ $labels.instance }} could not be read."
          description: The bytes are kept in journal/*.damaged. Check the disk.
      - alert: ToolweirAuditFilesRemoved
        expr: toolweir_audit_incidents_total > 0
        labels: { severity: critical }
        annotations:
          summary: "Audit files of {{ $labels.instance }} were removed or overwritten while it ran."
          description: "`toolweir status` and the log say which, and whether rows were lost."

  - name: toolweir-upstreams
    rules:
      - alert: ToolweirUpstreamDown
        expr: count by (job, upstream, status) (toolweir_upstream_status{status!="ready"} == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.upstream }} is {{ $labels.status }} on {{ $value }} replica(s)."
          description: Calls to it fail at once. `toolweir upstream test NAME` shows the stage that fails.
      - alert: ToolweirUpstreamFailing
        # Injected faults do not count.
        expr: |
          sum by (job, upstream) (rate(toolweir_requests_total{outcome="failed",fault=""}[5m]))
            / sum by (job, upstream) (rate(toolweir_requests_total{decision="allow",fault=""}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.upstream }} fail."
          description: "`toolweir audit stats --by reason --outcome failed --since 15m` shows how."

  - name: toolweir-store
    rules:
      - alert: ToolweirStoreDown
        expr: toolweir_store_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store of people and keys."
          description: Calls go on, but nobody can sign in or refresh a token, and a replica that restarts is not ready.
      - alert: ToolweirStoreRecordsIgnored
        expr: toolweir_store_unreadable_records > 0 or toolweir_store_key_problems > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use some of the store's records."
          description: It lacks their encryption key, or a stored key does not fit the file. `toolweir status` says which.

  - name: toolweir-cluster
    rules:
      - alert: ToolweirClusterDisconnected
        expr: toolweir_cluster_connected == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Valkey."
          description: Calls go on under local rate limits. Revocations and faults made elsewhere do not reach it.
      - alert: ToolweirClusterSplit
        expr: |
          min by (job) (toolweir_cluster_replicas and toolweir_cluster_connected == 1)
            < count by (job) (toolweir_cluster_connected == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Some replicas do not see the others.
          description: They have another cluster.secret or Valkey, and so share no sessions, limits or revocations.
      - alert: ToolweirConfigSkew
        # Longer than a ConfigMap takes to reach every node.
        expr: max by (job) (toolweir_cluster_config_skew) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Replicas run on different configurations.
          description: A call may be allowed on one and denied on another. `toolweir status` shows which one differs.
