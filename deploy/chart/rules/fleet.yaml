groups:
  # docs/fleet.md: the figures of `kubectl pipe fleet`, over its default window.
  - name: pipe.fleet
    rules:
      # A node that has gone silent is left out, not counted as idle.
      - record: node:pipe_cpu_utilization:ratio_rate30m
        expr: |
          (
            1 - sum by (cluster, node) (rate(pipe_node_cpu_seconds_total{node!="", mode="idle"}[30m]))
            / sum by (cluster, node) (rate(pipe_node_cpu_seconds_total[30m]))
          )
          and sum by (cluster, node) (rate(pipe_node_cpu_seconds_total[5m])) > 0

      - record: cluster:pipe_width_points:rate30m
        expr: |
          100 * (
            quantile by (cluster) (0.95, node:pipe_cpu_utilization:ratio_rate30m)
            - quantile by (cluster) (0.05, node:pipe_cpu_utilization:ratio_rate30m)
          )

      # The share of its threads' runnable time that a node's CPUs were taken. Throttling is left
      # out, because it would follow a pod to any node. Deschedulers find the node in `instance`.
      - record: node:pipe_unthrottled_wait:ratio_rate5m
        expr: |
          label_replace(
            sum by (cluster, node) (rate(pipe_node_wait_seconds_total{node!="", cause!="throttled"}[5m]))
            / (
              sum by (cluster, node) (rate(pipe_node_wait_seconds_total{cause!="throttled"}[5m]))
              + sum by (cluster, node) (rate(pipe_node_cpu_seconds_total{mode="busy"}[5m]))
              > 0
            ),
            "instance", "$1", "node", "(.*)"
          )

  # docs/advise.md: what `kubectl pipe advise` reads. Five series for each container of a
  # workload, however many pods it has had.
  - name: pipe.workloads
    rules:
      - record: workload:pipe_cpu_usage_cores:avg_rate5m
        expr: |
          avg by (cluster, namespace, workload_type, workload, container) (
            rate(pipe_cpu_usage_seconds_total{workload!="", container!=""}[5m])
          )

      - record: workload:pipe_cpu_usage_cores:max_rate5m
        expr: |
          max by (cluster, namespace, workload_type, workload, container) (
            rate(pipe_cpu_usage_seconds_total{workload!="", container!=""}[5m])
          )

      # It counts the pods that the average does, so that their product is the whole use.
      - record: workload:pipe_replicas:count5m
        expr: |
          count by (cluster, namespace, workload_type, workload, container) (
            rate(pipe_cpu_usage_seconds_total{workload!="", container!=""}[5m])
          )

      - record: workload:pipe_throttled_wall_seconds:avg_rate5m
        expr: |
          avg by (cluster, namespace, workload_type, workload, container) (
            rate(pipe_throttled_wall_seconds_total{workload!="", container!=""}[5m])
          )

      # Idle slices count too, so the 99th percentile would miss the bursts of a quiet container.
      - record: workload:pipe_cpu_burst_cores:p999_5m
        expr: |
          histogram_quantile(0.999, sum by (cluster, namespace, workload_type, workload, container) (
            rate(pipe_cpu_burst_cores{workload!="", container!=""}[5m])
          )) >= 0
          or
          histogram_quantile(0.999, sum by (cluster, namespace, workload_type, workload, container, le) (
            rate(pipe_cpu_burst_cores_bucket{workload!="", container!=""}[5m])
          )) >= 0
