# For `promtool test rules`. Each replica or upstream is named for the one thing that is wrong with it.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: each trouble raises its own alert, and neither health nor an injected fault raises any
    interval: 1m
    input_series:
      - { series: 'up{job="toolweir",instance="healthy"}', values: 1x20 }
      - { series: 'up{job="toolweir",instance="dead"}', values: 0x20 }
      - { series: 'up{job="staging/toolweir",instance="last"}', values: 0x20 }
      - { series: 'up{job="other",instance="foreign"}', values: 0x20 }
      - { series: 'toolweir_ready{job="toolweir",instance="stuck"}', values: 0x20 }
      - { series: 'toolweir_ready{job="toolweir",instance="upgraded"}', values: 1x17 0 0 0 }
      - { series: 'process_start_time_seconds{job="toolweir",instance="crashing"}', values: 0+60x20 }
      - { series: 'process_start_time_seconds{job="toolweir",instance="upgraded"}', values: 0x10 600x9 }
      - { series: 'toolweir_config_error{job="toolweir",instance="typo"}', values: 1x20 }
      - { series: 'toolweir_build_info{job="toolweir",instance="crowded",version="1"}', values: 1x20 }
      - { series: 'process_open_fds{job="toolweir",instance="crowded"}', values: 900x20 }
      - { series: 'process_max_fds{job="toolweir",instance="crowded"}', values: 1024x20 }
      - { series: 'process_open_fds{job="other",instance="foreign"}', values: 900x20 }
      - { series: 'process_max_fds{job="other",instance="foreign"}', values: 1024x20 }
      - { series: 'toolweir_audit_refusing{job="toolweir",instance="refusing"}', values: 1x20 }
      - { series: 'toolweir_audit_backlog_bytes{job="toolweir",instance="behind"}', values: 60x20 }
      - { series: 'toolweir_audit_backlog_limit_bytes{job="toolweir",instance="behind"}', values: 100x20 }
      - { series: 'toolweir_audit_backlog_bytes{job="toolweir",instance="healthy"}', values: 40x20 }
      - { series: 'toolweir_audit_backlog_limit_bytes{job="toolweir",instance="healthy"}', values: 100x20 }
      - { series: 'toolweir_audit_store_up{job="toolweir",instance="storeless"}', values: 0x20 }
      - { series: 'toolweir_audit_push_lag_seconds{job="toolweir",instance="unheard"}', values: 90x20 }
      - { series: 'toolweir_audit_push_lag_seconds{job="toolweir",instance="healthy"}', values: 1x20 }
      - { series: 'toolweir_audit_disk_low{job="toolweir",instance="full"}', values: 1x20 }
      - { series: 'toolweir_audit_damaged_total{job="toolweir",instance="damaged"}', values: 1x20 }
      - { series: 'toolweir_audit_incidents_total{job="toolweir",instance="removed"}', values: 1x20 }
      - { series: 'toolweir_store_up{job="toolweir",instance="cut-off"}', values: 0x20 }
      - { series: 'toolweir_store_up{job="toolweir",instance="healthy"}', values: 1x20 }
      - { series: 'toolweir_store_unreadable_records{job="toolweir",instance="keyless"}', values: 3x20 }
      - { series: 'toolweir_store_unreadable_records{job="toolweir",instance="clashing"}', values: 0x20 }
      - { series: 'toolweir_store_key_problems{job="toolweir",instance="clashing"}', values: 1x20 }
      - { series: 'toolweir_cluster_connected{job="toolweir",instance="alone"}', values: 0x20 }
      - { series: 'toolweir_cluster_replicas{job="toolweir",instance="alone"}', values: 0x20 }
      - { series: 'toolweir_cluster_connected{job="toolweir",instance="healthy"}', values: 1x20 }
      - { series: 'toolweir_cluster_replicas{job="toolweir",instance="healthy"}', values: 1x20 }
      - { series: 'toolweir_cluster_connected{job="split/toolweir",instance="left"}', values: 1x20 }
      - { series: 'toolweir_cluster_replicas{job="split/toolweir",instance="left"}', values: 1x20 }
      - { series: 'toolweir_cluster_connected{job="split/toolweir",instance="right"}', values: 1x20 }
      - { series: 'toolweir_cluster_replicas{job="split/toolweir",instance="right"}', values: 1x20 }
      - { series: 'toolweir_cluster_config_skew{job="toolweir",instance="old"}', values: 1x20 }
      - { series: 'toolweir_upstream_status{job="toolweir",upstream="down",status="unreachable"}', values: 1x20 }
      - { series: 'toolweir_upstream_status{job="toolweir",upstream="fine",status="unreachable"}', values: 0x20 }
      - { series: 'toolweir_upstream_status{job="toolweir",upstream="fine",status="ready"}', values: 1x20 }
      - series: toolweir_requests_total{job="toolweir",upstream="flaky",decision="allow",outcome="ok"}
        values: 0+90x20
      - series: toolweir_requests_total{job="toolweir",upstream="flaky",decision="allow",outcome="failed"}
        values: 0+10x20
      - series: toolweir_requests_total{job="toolweir",upstream="drilled",decision="allow",outcome="ok"}
        values: 0+50x20
      - series: toolweir_requests_total{job="toolweir",upstream="drilled",decision="allow",outcome="failed",fault="drop"}
        values: 0+50x20
      - series: toolweir_requests_total{job="toolweir",decision="allow",outcome="refused",reason="overloaded"}
        values: 0+5x20
    promql_expr_test:
      - expr: count by (alertname, instance, upstream) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ToolweirDown"}', value: 1 }
          - { labels: '{alertname="ToolweirReplicaDown",instance="dead"}', value: 1 }
          - { labels: '{alertname="ToolweirReplicaDown",instance="last"}', value: 1 }
          - { labels: '{alertname="ToolweirReplicaDown",instance="stuck"}', value: 1 }
          - { labels: '{alertname="ToolweirRestarting",instance="crashing"}', value: 1 }
          - { labels: '{alertname="ToolweirConfigRefused",instance="typo"}', value: 1 }
          - { labels: '{alertname="ToolweirOverloaded"}', value: 1 }
          - { labels: '{alertname="ToolweirFileDescriptorsLow",instance="crowded"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditRefusing",instance="refusing"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditJournalFilling",instance="behind"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditStoreDown",instance="storeless"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditDiskLow",instance="full"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditJournalDamaged",instance="damaged"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditPushBehind",instance="unheard"}', value: 1 }
          - { labels: '{alertname="ToolweirAuditFilesRemoved",instance="removed"}', value: 1 }
          - { labels: '{alertname="ToolweirUpstreamDown",upstream="down"}', value: 1 }
          - { labels: '{alertname="ToolweirUpstreamFailing",upstream="flaky"}', value: 1 }
          - { labels: '{alertname="ToolweirStoreDown",instance="cut-off"}', value: 1 }
          - { labels: '{alertname="ToolweirStoreRecordsIgnored",instance="keyless"}', value: 1 }
          - { labels: '{alertname="ToolweirStoreRecordsIgnored",instance="clashing"}', value: 1 }
          - { labels: '{alertname="ToolweirClusterDisconnected",instance="alone"}', value: 1 }
          - { labels: '{alertname="ToolweirClusterSplit"}', value: 1 }
          - { labels: '{alertname="ToolweirConfigSkew"}', value: 1 }

  - name: an installation that has vanished from service discovery is down
    interval: 1m
    input_series:
      - { series: 'up{job="toolweir",instance="gone"}', values: 1 1 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="ToolweirDown"}', value: 1 }]
