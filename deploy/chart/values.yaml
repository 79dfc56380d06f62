image:
  # No public registry holds the image: push it to your own, and name that here.
  repository: localhost/pipe-agent
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With false, the agent runs with only the capabilities below.
privileged: true
capabilities:
  - BPF
  - PERFMON
  # Kernels before 5.11 count eBPF maps against the limit on locked memory.
  - SYS_RESOURCE

agent:
  # "[::]" in a cluster whose pods have only IPv6 addresses.
  listenAddress: 0.0.0.0
  port: 19473
  # The look-back and live stream that `kubectl pipe` reads, on the pod's loopback only.
  stream:
    enabled: true
    port: 19474
    history: 1h
  # Lets `kubectl pipe profile --stacks` see what code runs, in every tenant's containers.
  stacks:
    enabled: false
  # Also measures wake-up delays, as pipe_wakeup_delay_seconds. That costs each wake-up more.
  wakeups: false
  # Host cgroups deeper than this count under their ancestor at this depth. Containers never do.
  cgroupDepth: null
  extraArgs: []
  extraEnv: []

hostPaths:
  cgroups: /sys/fs/cgroup
  # Holds the kubelet's pods/ and containers/.
  logs: /var/log

# There is no CPU limit: a throttled agent would fall behind just when the node is busy.
resources:
  requests:
    # It uses about 10m, and up to three times that while someone profiles.
    cpu: 50m
    # Enough for 64 CPUs. docs/scale.md has other sizes of node.
    memory: 96Mi
  limits:
    # With room for the 160Mi that reading symbols may take.
    memory: 448Mi

updateStrategy:
  # RollingUpdate or OnDelete.
  type: RollingUpdate
  maxUnavailable: 10%

priorityClassName: system-node-critical
# GKE admits the system priority classes outside kube-system only with a quota scoped to them.
priorityQuota: true

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
# Nodes with these labels cannot run the agent, whatever `affinity` says.
excludedNodes:
  eks.amazonaws.com/compute-type: [fargate]
  type: [virtual-kubelet]
podLabels: {}
podAnnotations: {}

# Keeps the requests of namespaces labelled `pipe/requests: auto` right. See docs/control.md.
controller:
  enabled: false
  # The Prometheus that scrapes the agents and has the chart's rules.
  prometheus: http://prometheus-operated.monitoring:9090
  # One leads, and all answer for the webhook.
  replicas: 2
  interval: 5m
  window: 7d
  # Only log what would be done. The controller then gets no right to write.
  dryRun: false
  webhook:
    enabled: true
    port: 19476
  # Of the metrics and the probes.
  port: 19475
  business:
    # PromQL for one figure of the whole business, and its value at the coming peak.
    query: ""
    peak: null
  # A ConfigMap in the release's namespace, whose key peaks.csv is as for --peak-rps-file.
  peaksConfigMap: ""
  rebalance:
    enabled: false
    maxEvictionsPerHour: 30
  # Such as --max-width=10, or --prometheus-token-file with a volume below.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      # Enough for 80,000 pods.
      memory: 768Mi
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  podLabels: {}
  podAnnotations: {}

# Renders the namespace too, labelled for Pod Security Admission. For `helm template` only:
# `helm install` needs the namespace before it starts.
createNamespace: false

# Grants the privileged SCC, and lets the platform's Prometheus find the agents.
openshift: false

podMonitor:
  enabled: false
  # kube-prometheus-stack wants `release: ITS-RELEASE-NAME`.
  labels: {}
  interval: 30s
  # More fields for its spec, such as `scrapeNativeHistograms: true`.
  extraSpec: {}

# For Azure Monitor's collector: a PodMonitor of its own kind.
azureMonitor:
  enabled: false
  interval: 30s

# For Google's managed collectors: a ClusterPodMonitoring, and the rules as ClusterRules.
googleMonitoring:
  enabled: false
  interval: 30s

prometheusRule:
  enabled: false
  # kube-prometheus-stack wants `release: ITS-RELEASE-NAME`.
  labels: {}

dashboards:
  enabled: false
  # Defaults to the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  # Who may read the metrics: NetworkPolicy peers. Nothing else may connect.
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
