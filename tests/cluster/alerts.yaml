# One sample a minute, so a counter that grows by 6 grows by 0.1 s/s.
rule_files: [../../deploy/chart/rules/alerts.yaml]
tests:
  - name: a container is frozen by its limit for 20 minutes
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app", cause="throttled"}
        values: 0+45x20 900x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app"}
        values: 0+15x41
      - series: pipe_throttled_wall_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app"}
        values: 0+45x20 900x20
    alert_rule_test:
      - {alertname: PipeContainerFrozenByLimit, eval_time: 8m}
      - alertname: PipeContainerFrozenByLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: shop, pod: cart-0, container: app}
            exp_annotations:
              summary: A container is frozen by its CPU limit.
              description: shop/cart-0 (app) loses 75% of its runnable time to its CPU limit.
              command: kubectl pipe profile node/n1 -n shop --pod cart-0 --from 1969-12-31T23:56:00Z --to 1970-01-01T00:15:00Z
              runbook: docs/runbooks.md#pipecontainerfrozenbylimit
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 15m}
      - {alertname: PipeContainerFrozenByLimit, eval_time: 30m}
    promql_expr_test:
      - expr: round(container:pipe_wait_ratio:rate5m, 0.25)
        eval_time: 15m
        exp_samples:
          - labels: '{node="n1", namespace="shop", pod="cart-0", container="app"}'
            value: 0.75

  - name: a pod under gVisor, whose work has no container, is frozen
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", cause="throttled"}
        values: 0+45x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cart-0"}
        values: 0+15x20
      - series: pipe_throttled_wall_seconds_total{node="n1", namespace="shop", pod="cart-0"}
        values: 0+45x20
    alert_rule_test:
      - alertname: PipeContainerFrozenByLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: shop, pod: cart-0}
            exp_annotations:
              summary: A container is frozen by its CPU limit.
              description: shop/cart-0 loses 75% of its runnable time to its CPU limit.
              command: kubectl pipe profile node/n1 -n shop --pod cart-0 --from 1969-12-31T23:56:00Z --to 1970-01-01T00:15:00Z
              runbook: docs/runbooks.md#pipecontainerfrozenbylimit

  - name: rare freezes make the p99 of a container that loses little of its time
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app", cause="throttled"}
        values: 0+1.5x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app"}
        values: 0+28.5x20
      - series: pipe_throttled_wall_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app"}
        values: 0+1.5x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cart-0", container="app", le="0.00390625"}
        values: 0+58600x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cart-0", container="app", le="0.03125"}
        values: 0+59200x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cart-0", container="app", le="0.0625"}
        values: 0+60000x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cart-0", container="app", le="+Inf"}
        values: 0+60000x20
    alert_rule_test:
      - alertname: PipeContainerFrozenByLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: shop, pod: cart-0, container: app}
            exp_annotations:
              summary: A container is frozen by its CPU limit.
              description: shop/cart-0 (app) loses 5% of its runnable time to its CPU limit.
              command: kubectl pipe profile node/n1 -n shop --pod cart-0 --from 1969-12-31T23:58:00Z --to 1970-01-01T00:15:00Z
              runbook: docs/runbooks.md#pipecontainerfrozenbylimit
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 15m}

  - name: a light service waits for half of its runnable time, but never for long
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cache-0", container="app", cause="neighbor"}
        values: 0+6x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cache-0", container="app"}
        values: 0+6x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cache-0", container="app", le="0.00390625"}
        values: 0+60000x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cache-0", container="app", le="0.03125"}
        values: 0+60000x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cache-0", container="app", le="0.0625"}
        values: 0+60000x20
      - series: pipe_stall_seconds_bucket{node="n1", namespace="shop", pod="cache-0", container="app", le="+Inf"}
        values: 0+60000x20
    alert_rule_test:
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 15m}

  - name: a sidecar with eight threads is throttled in half its periods, for 1 ms each
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="sidecar", cause="throttled"}
        values: 0+2.4x40
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cart-0", container="sidecar"}
        values: 0+0.6x40
      - series: pipe_throttled_wall_seconds_total{node="n1", namespace="shop", pod="cart-0", container="sidecar"}
        values: 0+0.3x40
    alert_rule_test:
      - {alertname: PipeContainerFrozenByLimit, eval_time: 30m}

  - name: a large container loses little of its time, and a tiny one little time
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="large", container="app", cause="throttled"}
        values: 0+12x40
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="large", container="app"}
        values: 0+240x40
      - series: pipe_throttled_wall_seconds_total{node="n1", namespace="shop", pod="large", container="app"}
        values: 0+6x40
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="large", container="app", cause="neighbor"}
        values: 0+12x40
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="tiny", container="app", cause="neighbor"}
        values: 0+0.6x40
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="tiny", container="app"}
        values: 0+0.1x40
    alert_rule_test:
      - {alertname: PipeContainerFrozenByLimit, eval_time: 30m}
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 30m}

  - name: two containers are starved for 20 minutes, and the main culprit of one changes
    input_series:
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app", cause="neighbor"}
        values: 0+30x20 600x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app"}
        values: 0+30x41
      - series: pipe_neighbor_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app", culprit_namespace="batch", culprit_workload="index"}
        values: 0+30x6 180x34
      - series: pipe_neighbor_wait_seconds_total{node="n1", namespace="shop", pod="cart-0", container="app", culprit_namespace="batch", culprit_workload="encode"}
        values: 0x6 30+30x13 420x20
      - series: pipe_wait_seconds_total{node="n1", namespace="shop", pod="db-0", container="app", cause="neighbor"}
        values: 0+30x20 600x20
      - series: pipe_cpu_usage_seconds_total{node="n1", namespace="shop", pod="db-0", container="app"}
        values: 0+30x41
      - series: pipe_neighbor_wait_seconds_total{node="n1", namespace="shop", pod="db-0", container="app", culprit_cgroup="/system.slice/backup.service"}
        values: 0+30x20 600x20
    alert_rule_test:
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 8m}
      - alertname: PipeContainerStarvedByNeighbors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, node: n1, namespace: shop, pod: cart-0, container: app}
            exp_annotations:
              summary: A container is starved of CPU by its neighbors.
              description: shop/cart-0 (app) loses 50% of its runnable time to neighbors on n1.
              command: kubectl pipe profile node/n1 -n shop --pod cart-0 --from 1969-12-31T23:56:00Z --to 1970-01-01T00:15:00Z
              culprit: batch/encode
              runbook: docs/runbooks.md#pipecontainerstarvedbyneighbors
          - exp_labels: {severity: warning, node: n1, namespace: shop, pod: db-0, container: app}
            exp_annotations:
              summary: A container is starved of CPU by its neighbors.
              description: shop/db-0 (app) loses 50% of its runnable time to neighbors on n1.
              command: kubectl pipe profile node/n1 -n shop --pod db-0 --from 1969-12-31T23:56:00Z --to 1970-01-01T00:15:00Z
              culprit: /system.slice/backup.service
              runbook: docs/runbooks.md#pipecontainerstarvedbyneighbors
      - {alertname: PipeContainerFrozenByLimit, eval_time: 15m}
      - {alertname: PipeContainerStarvedByNeighbors, eval_time: 30m}

  - name: an agent answers only once between crashes
    input_series:
      - series: up{job="pipe", instance="n1"}
        values: 1x4 0x6 1 0x6 1x11
      - series: up{job="pipe", instance="n2"}
        values: 1x32
    alert_rule_test:
      - {alertname: PipeAgentDown, eval_time: 10m}
      - alertname: PipeAgentDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: pipe, instance: n1}
            exp_annotations:
              summary: Waiting for CPU is not being measured.
              description: The Pipe agent on n1 does not answer.
              runbook: docs/runbooks.md#pipeagentdown
      - {alertname: PipeAgentDown, eval_time: 25m}

  - name: no agent is scraped at first
    input_series:
      - series: up{job="pipe", instance="n1"}
        values: _x20 1x10
    alert_rule_test:
      - alertname: PipeAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: pipe}
            exp_annotations:
              summary: Waiting for CPU is not being measured.
              description: Prometheus finds no Pipe agent.
              runbook: docs/runbooks.md#pipeagentdown
      - {alertname: PipeAgentDown, eval_time: 25m}

  - name: an agent loses totals for 20 minutes and then a trickle, and detail all the time
    input_series:
      - series: pipe_lost_events_total{instance="n1", reason="totals_thread_state"}
        values: 0+600x20 12000+5x20
      - series: pipe_lost_events_total{instance="n1", reason="detail_rate_cap"}
        values: 0+5000x41
    alert_rule_test:
      - {alertname: PipeAgentLosingTotals, eval_time: 10m}
      - alertname: PipeAgentLosingTotals
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, reason: totals_thread_state}
            exp_annotations:
              summary: Pipe's figures for a node are incomplete.
              description: The Pipe agent on n1 keeps losing totals (totals_thread_state).
              runbook: docs/runbooks.md#pipeagentlosingtotals
      - {alertname: PipeAgentLosingTotals, eval_time: 35m}

  - name: a controller whose passes fail for an hour, and whose webhook misses pods for 90 minutes
    input_series:
      - series: up{job="pipe-controller", instance="c1"}
        values: 1x150
      - series: pipe_controller_interval_seconds{instance="c1"}
        values: 300x150
      - series: pipe_controller_last_success_timestamp_seconds{instance="c1"}
        values: 0x59 3600+60x90
      - series: pipe_controller_missed_pods{instance="c1"}
        values: 2x90 0x60
    alert_rule_test:
      - {alertname: PipeControllerStalled, eval_time: 30m}
      - alertname: PipeControllerStalled
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: CPU requests are not being kept right.
              description: Pipe's controller has not finished a pass without a failure for over half an hour.
              runbook: docs/runbooks.md#pipecontrollerstalled
      - {alertname: PipeControllerStalled, eval_time: 65m}
      - {alertname: PipeControllerMissesPods, eval_time: 50m}
      - alertname: PipeControllerMissesPods
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: New pods do not get their CPU requests.
              description: For an hour, pods have kept being created without the requests that Pipe's webhook should give them.
              runbook: docs/runbooks.md#pipecontrollermissespods
      - {alertname: PipeControllerMissesPods, eval_time: 120m}
