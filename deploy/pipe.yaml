---
# Source: pipe/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "pipe"
  labels:
    pod-security.kubernetes.io/enforce: privileged

---
# Source: pipe/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: pipe
  namespace: "pipe"
  labels:
    app.kubernetes.io/name: pipe
    app.kubernetes.io/instance: "pipe"
    app.kubernetes.io/version: "0.1.0"
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]

---
# Source: pipe/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pipe
  namespace: "pipe"
  labels:
    app.kubernetes.io/name: pipe
    app.kubernetes.io/instance: "pipe"
    app.kubernetes.io/version: "0.1.0"
---
# Source: pipe/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pipe
  labels:
    app.kubernetes.io/name: pipe
    app.kubernetes.io/instance: "pipe"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
# Source: pipe/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pipe
  labels:
    app.kubernetes.io/name: pipe
    app.kubernetes.io/instance: "pipe"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pipe
subjects:
  - kind: ServiceAccount
    name: pipe
    namespace: "pipe"

---
# Source: pipe/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pipe
  namespace: "pipe"
  labels:
    app.kubernetes.io/name: pipe
    app.kubernetes.io/instance: "pipe"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pipe
      app.kubernetes.io/instance: "pipe"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: pipe
        app.kubernetes.io/name: pipe
        app.kubernetes.io/version: 0.1.0
        kuma.io/sidecar-injection: disabled
        sidecar.istio.io/inject: "false"
      annotations:
        consul.hashicorp.com/connect-inject: "false"
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: pipe
      # To find the threads that are still waiting, and the main processes of containers.
      hostPID: true
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
        - name: agent
          image: "localhost/pipe-agent:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=0.0.0.0:19473
            - --cgroup-root=/host/sys/fs/cgroup
            - --log-root=/host/var/log
            - --stream-port=19474
            - --history=1h
          env:
            - name: PIPE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 19473
            - name: stream
              containerPort: 19474
          # The probes are patient: an overloaded node is when the agent is needed most.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            limits:
              memory: 448Mi
            requests:
              cpu: 50m
              memory: 96Mi
          securityContext:
            readOnlyRootFilesystem: true
            # Capabilities take effect only for root.
            runAsUser: 0
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroups
              mountPath: /host/sys/fs/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: logs
              mountPath: /host/var/log
              readOnly: true
              recursiveReadOnly: IfPossible
      volumes:
        - name: cgroups
          hostPath:
            path: "/sys/fs/cgroup"
            type: Directory
        - name: logs
          hostPath:
            path: "/var/log"
            type: Directory
