{{- if (.Values.controller).enabled -}}
{{- $own := .Values.controller -}}
{{- $hasWebhook := include "pipe.controller.hasWebhook" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "pipe.controller.metadata" . | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "pipe.controller.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* The API server is in no mesh, so a sidecar could keep it from the webhook. */}}
      {{- $labels := dict "sidecar.istio.io/inject" "false" "kuma.io/sidecar-injection" "disabled" }}
      {{- $annotations := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
      labels:
        {{- merge (include "pipe.controller.selector" . | fromYaml) $own.podLabels $labels | toYaml | nindent 8 }}
      annotations:
        {{- merge dict $own.podAnnotations $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "pipe.controller.name" . }}
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with get $own $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "pipe.controller.selector" . | nindent 14 }}
      containers:
        - name: controller
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/kubectl-pipe]
          args:
            - control
            - {{ printf "--prometheus=%s" $own.prometheus | quote }}
            - --interval={{ $own.interval }}
            - --window={{ $own.window }}
            - --listen={{ .Values.agent.listenAddress }}:{{ $own.port }}
            {{- if $own.dryRun }}
            - --dry-run
            {{- end }}
            {{- if $hasWebhook }}
            - --webhook={{ include "pipe.controller.name" . }}
            - --webhook-listen={{ .Values.agent.listenAddress }}:{{ $own.webhook.port }}
            {{- end }}
            {{- if or $own.business.query $own.business.peak }}
            - {{ required "controller.business.peak needs controller.business.query" $own.business.query | printf "--business-query=%s" | quote }}
            - --business-peak={{ required "controller.business.query needs controller.business.peak" $own.business.peak }}
            {{- end }}
            {{- if $own.peaksConfigMap }}
            - --peak-rps-file=/etc/pipe/peaks.csv
            {{- end }}
            {{- if $own.rebalance.enabled }}
            - --rebalance
            - --max-evictions-per-hour={{ int $own.rebalance.maxEvictionsPerHour }}
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $own.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $own.port }}
            {{- if $hasWebhook }}
            - name: webhook
              containerPort: {{ $own.webhook.port }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            runAsNonRoot: true
            {{- if not .Values.openshift }}
            runAsUser: 65532
            {{- end }}
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $volumes := $own.extraVolumes }}
          {{- $mounts := $own.extraVolumeMounts }}
          {{- with $own.peaksConfigMap }}
          {{- $volumes = append $volumes (dict "name" "peaks" "configMap" (dict "name" .)) }}
          {{- $mounts = append $mounts (dict "name" "peaks" "mountPath" "/etc/pipe" "readOnly" true) }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with $volumes }}
      volumes: {{ toJson . }}
      {{- end }}
{{- end }}
