{{- $agent := .Values.agent -}}
{{- $hasStacks := ($agent.stacks).enabled | default false -}}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "pipe.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.selector" . | nindent 6 }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate:
      maxUnavailable: {{ .Values.updateStrategy.maxUnavailable }}
    {{- end }}
  template:
    metadata:
      {{- $labels := dict "sidecar.istio.io/inject" "false" "kuma.io/sidecar-injection" "disabled" }}
      {{- $annotations := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
      {{- if not (or .Values.privileged $hasAppArmorField) }}
      {{- $_ := set $annotations "container.apparmor.security.beta.kubernetes.io/agent" "unconfined" }}
      {{- end }}
      labels:
        {{- merge (include "pipe.labels" . | fromYaml) .Values.podLabels $labels | toYaml | nindent 8 }}
      annotations:
        {{- merge dict .Values.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pipe.name" . }}
      # To find the threads that are still waiting, and the main processes of containers.
      hostPID: true
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- include "pipe.affinity" . | nindent 8 }}
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen={{ $agent.listenAddress }}:{{ $agent.port }}
            - --cgroup-root=/host/sys/fs/cgroup
            - --log-root=/host/var/log
            {{- if $agent.stream.enabled }}
            - --stream-port={{ $agent.stream.port }}
            - --history={{ $agent.stream.history }}
            {{- end }}
            {{- if $hasStacks }}
            - --allow-stacks
            {{- end }}
            {{- if $agent.wakeups }}
            - --wakeups
            {{- end }}
            {{- if not (kindIs "invalid" $agent.cgroupDepth) }}
            - --cgroup-depth={{ int $agent.cgroupDepth }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PIPE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $agent.port }}
            {{- if $agent.stream.enabled }}
            - name: stream
              containerPort: {{ $agent.stream.port }}
            {{- end }}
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
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            # Capabilities take effect only for root.
            runAsUser: 0
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              {{- /* Symbols are in other processes' memory and files, and the kernel's addresses are hidden. */}}
              {{- $forSymbols := ternary (list "SYS_PTRACE" "SYS_ADMIN" "DAC_READ_SEARCH" "SYSLOG") list (eq $hasStacks true) }}
              add: {{ concat .Values.capabilities $forSymbols | uniq | toJson }}
            seccompProfile:
              type: RuntimeDefault
            # The runtimes' own policies forbid eBPF, or a look at other containers' threads.
            {{- if $hasAppArmorField }}
            appArmorProfile:
              type: Unconfined
            {{- end }}
            seLinuxOptions:
              type: spc_t
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- range $name, $path := dict "cgroups" "/host/sys/fs/cgroup" "logs" "/host/var/log" }}
            - name: {{ $name }}
              mountPath: {{ $path }}
              readOnly: true
              {{- if semverCompare ">=1.31.0-0" $.Capabilities.KubeVersion.Version }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
      volumes:
        {{- range $name, $path := .Values.hostPaths }}
        - name: {{ $name }}
          hostPath:
            path: {{ quote $path }}
            type: Directory
        {{- end }}
