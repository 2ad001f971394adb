# Prometheus alert rules. They expect one `job` for all nodes and routers of a cluster.
groups:
  - name: nearby
    rules:
      - alert: NearbyShardWithoutLeader
        expr: max by (job) (nearby_link_shards_leaderless) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards cannot be reached. `nearby status` shows which nodes are down."
      - alert: NearbyRequestsFailing
        expr: |
          sum by (job) (rate(nearby_errors_total{kind=~"unavailable|outcome_unknown"}[5m]))
            / sum by (job) (rate(nearby_operations_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of operations fail for want of a shard."
      - alert: NearbyDiskFull
        expr: nearby_log_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no room for its log. Grow its volume."
      - alert: NearbyMemoryFull
        expr: nearby_node_memory_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses new objects. Raise its memory, or add nodes."
      - alert: NearbyMemoryFilling
        expr: nearby_node_memory_bytes / (nearby_node_memory_limit_bytes > 0) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory, and will refuse new objects at 80%."
      - alert: NearbyUnderReplicated
        expr: max by (job) (nearby_cluster_groups_under_replicated) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} groups lack a replica, so one more failure may stop them."
      - alert: NearbyReplicaDamaged
        expr: nearby_node_replicas_lost > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found damaged data. Its log names the file; check the disk."
      - alert: NearbyCheckpointsFailing
        expr: increase(nearby_checkpoint_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write checkpoints, so its log keeps growing."
      - alert: NearbySheddingLoad
        expr: |
          sum by (job) (rate(nearby_errors_total{kind="overloaded"}[5m]))
            / sum by (job) (rate(nearby_operations_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of operations are refused for overload or a token's rate."
      - alert: NearbySlowSearches
        expr: |
          histogram_quantile(0.99,
            sum by (job, le) (rate(nearby_request_duration_seconds_bucket{operation="search"}[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One search in a hundred takes over {{ $value | humanizeDuration }}. See the slow log."
      - alert: NearbySlowDisk
        expr: histogram_quantile(0.99, rate(nearby_log_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes up to {{ $value | humanizeDuration }} to sync its log."
      - alert: NearbyReplicaLagging
        expr: nearby_raft_lag_entries > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A follower is {{ $value }} entries behind its leader on {{ $labels.instance }}."
      - alert: NearbyRepeatedElections
        expr: sum by (job) (increase(nearby_raft_elections_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Leaders have kept changing for half an hour. Look for starved CPUs or a lossy network.
      - alert: NearbyClockOffset
        expr: abs(nearby_node_clock_offset_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} off."
      - alert: NearbyShardSkew
        expr: max by (job) (nearby_cluster_object_skew) > 3 and max by (job) (nearby_cluster_objects) > 1e6
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The fullest shard holds {{ $value | humanize }} times the mean. `nearby status` lists its cells."
