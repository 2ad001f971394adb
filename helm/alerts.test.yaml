# For `promtool test rules`: a failover passes in silence, and a lasting outage does not.
rule_files: [nearby/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nearby_link_shards_leaderless{job="a", instance="router"}', values: 0 5 0 2 2 2}
      - {series: 'nearby_operations_total{job="a", operation="search"}', values: 0+1000x12}
      - {series: 'nearby_errors_total{job="a", kind="unavailable"}', values: 0+50x12}
      - {series: 'nearby_errors_total{job="a", kind="invalid"}', values: 0+500x12}
      - {series: 'nearby_node_memory_bytes{job="a", instance="unlimited"}', values: 900x20}
      - {series: 'nearby_node_memory_limit_bytes{job="a", instance="unlimited"}', values: 0x20}
    alert_rule_test:
      - {alertname: NearbyShardWithoutLeader, eval_time: 1m}
      - {alertname: NearbyShardWithoutLeader, eval_time: 2m}
      - alertname: NearbyShardWithoutLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: 2 shards cannot be reached. `nearby status` shows which nodes are down.
      - alertname: NearbyRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: 5% of operations fail for want of a shard.
      - {alertname: NearbySheddingLoad, eval_time: 12m}
      - {alertname: NearbyMemoryFilling, eval_time: 20m}
