# docs/runbooks.md gives the reasons for the thresholds, and what to do about each alert.
groups:
  - name: pipe.waiting
    rules:
      - record: container:pipe_runnable_seconds:rate5m
        expr: |
          sum without (cause) (rate(pipe_wait_seconds_total[5m]))
          + rate(pipe_cpu_usage_seconds_total[5m])

      - record: container:pipe_wait_ratio:rate5m
        expr: |
          sum without (cause) (rate(pipe_wait_seconds_total[5m]))
          / (container:pipe_runnable_seconds:rate5m > 0)

      # From the native histogram where Prometheus has it, and else from the classic one.
      - record: container:pipe_stall_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99, rate(pipe_stall_seconds[5m])) >= 0
          or histogram_quantile(0.99, rate(pipe_stall_seconds_bucket[5m])) >= 0

      - alert: PipeContainerFrozenByLimit
        expr: |
          sum without (cause) (rate(pipe_wait_seconds_total{cause="throttled", pod!=""}[5m]))
          / container:pipe_runnable_seconds:rate5m
          and (
            container:pipe_stall_seconds:p99_rate5m > 0.02
            and rate(pipe_throttled_wall_seconds_total[5m]) > 0.01
            or
            sum without (cause) (rate(pipe_wait_seconds_total{cause="throttled"}[5m]))
            / container:pipe_runnable_seconds:rate5m > 0.25
            and rate(pipe_throttled_wall_seconds_total[5m]) > 0.05
            unless (container:pipe_stall_seconds:p99_rate5m <= 0.005 and container:pipe_runnable_seconds:rate5m < 0.6)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A container is frozen by its CPU limit.
          description: >-
            {{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} ({{ . }}){{ end }} loses
            {{ $value | humanizePercentage }} of its runnable time to its CPU limit.
          # From the start of the five minutes that first showed harm. By node, since the pod may be gone.
          command: >-
            kubectl pipe profile node/{{ $labels.node }} -n {{ $labels.namespace }} --pod {{ $labels.pod }}
            --from {{ with printf
            "floor((min(ALERTS_FOR_STATE{alertname='PipeContainerFrozenByLimit', node=%q, namespace=%q, pod=%q, container=%q}) or vector(time() - 600)) - 300)"
            $labels.node $labels.namespace $labels.pod $labels.container | query }}
            {{- . | first | value | humanizeTimestamp | reReplaceAll "(.+) (.+) .+ UTC" "${1}T${2}Z" }}{{ end }}
            --to {{ with query "floor(vector(time()))" }}
            {{- . | first | value | humanizeTimestamp | reReplaceAll "(.+) (.+) .+ UTC" "${1}T${2}Z" }}{{ end }}
          runbook: docs/runbooks.md#pipecontainerfrozenbylimit

      # The culprit is no label, because a change of label would start the 10 minutes again.
      - alert: PipeContainerStarvedByNeighbors
        expr: |
          sum without (cause) (rate(pipe_wait_seconds_total{cause="neighbor", pod!=""}[5m]))
          / container:pipe_runnable_seconds:rate5m
          and (
            container:pipe_stall_seconds:p99_rate5m > 0.02
            and sum without (cause) (rate(pipe_wait_seconds_total{cause="neighbor"}[5m])) > 0.01
            and sum without (cause) (rate(pipe_wait_seconds_total{cause="neighbor"}[5m]))
              > sum without (cause) (rate(pipe_wait_seconds_total{cause!="neighbor"}[5m]))
            or
            (sum without (cause) (rate(pipe_wait_seconds_total{cause="neighbor"}[5m])) > 0.05)
            / container:pipe_runnable_seconds:rate5m > 0.25
            unless (container:pipe_stall_seconds:p99_rate5m <= 0.005 and container:pipe_runnable_seconds:rate5m < 0.6)
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A container is starved of CPU by its neighbors.
          description: >-
            {{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.container }} ({{ . }}){{ end }} loses
            {{ $value | humanizePercentage }} of its runnable time to neighbors on {{ $labels.node }}.
          culprit: >-
            {{ range printf
            "topk(1, rate(pipe_neighbor_wait_seconds_total{node=%q, namespace=%q, pod=%q, container=%q}[5m]))"
            $labels.node $labels.namespace $labels.pod $labels.container | query }}
            {{- with .Labels.culprit_namespace }}{{ . }}/{{ end }}
            {{- .Labels.culprit_workload }}{{ .Labels.culprit_cgroup }}
            {{- end }}
          command: >-
            kubectl pipe profile node/{{ $labels.node }} -n {{ $labels.namespace }} --pod {{ $labels.pod }}
            --from {{ with printf
            "floor((min(ALERTS_FOR_STATE{alertname='PipeContainerStarvedByNeighbors', node=%q, namespace=%q, pod=%q, container=%q}) or vector(time() - 600)) - 300)"
            $labels.node $labels.namespace $labels.pod $labels.container | query }}
            {{- . | first | value | humanizeTimestamp | reReplaceAll "(.+) (.+) .+ UTC" "${1}T${2}Z" }}{{ end }}
            --to {{ with query "floor(vector(time()))" }}
            {{- . | first | value | humanizeTimestamp | reReplaceAll "(.+) (.+) .+ UTC" "${1}T${2}Z" }}{{ end }}
          runbook: docs/runbooks.md#pipecontainerstarvedbyneighbors

  - name: pipe.agent
    rules:
      # By the average, because an agent that keeps crashing answers now and then.
      - alert: PipeAgentDown
        expr: (avg_over_time(up{job="pipe"}[10m]) < 0.5 and up{job="pipe"}) or absent(up{job="pipe"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Waiting for CPU is not being measured.
          description: >-
            {{ with $labels.instance }}The Pipe agent on {{ . }} does not answer.
            {{- else }}Prometheus finds no Pipe agent.{{ end }}
          runbook: docs/runbooks.md#pipeagentdown

      # A trickle is normal: the agent knows nothing of a thread that it sees for the first time.
      - alert: PipeAgentLosingTotals
        expr: rate(pipe_lost_events_total{reason=~"totals_.+"}[5m]) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pipe's figures for a node are incomplete.
          description: The Pipe agent on {{ $labels.instance }} keeps losing totals ({{ $labels.reason }}).
          runbook: docs/runbooks.md#pipeagentlosingtotals

  # These are silent where no controller is installed.
  - name: pipe.controller
    rules:
      - alert: PipeControllerStalled
        expr: |
          group by (cluster) (up{job="pipe-controller"})
          unless on (cluster) (
            time() - pipe_controller_last_success_timestamp_seconds < 2 * pipe_controller_interval_seconds + 300
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: CPU requests are not being kept right.
          description: Pipe's controller has not finished a pass without a failure for over half an hour.
          runbook: docs/runbooks.md#pipecontrollerstalled

      - alert: PipeControllerMissesPods
        expr: max by (cluster) (max_over_time(pipe_controller_missed_pods[20m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: New pods do not get their CPU requests.
          description: For an hour, pods have kept being created without the requests that Pipe's webhook should give them.
          runbook: docs/runbooks.md#pipecontrollermissespods
