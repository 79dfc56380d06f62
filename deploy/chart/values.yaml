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
    memory: 256Mi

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
