{{- define "pipe.controller.name" -}}
{{ include "pipe.name" . | trunc 52 | trimSuffix "-" }}-controller
{{- end -}}

{{/* Another name than the agents', so that nothing which looks for those finds it. */}}
{{- define "pipe.controller.selector" -}}
app.kubernetes.io/name: pipe-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* It ends with the labels, so that more can follow. */}}
{{- define "pipe.controller.metadata" -}}
name: {{ include "pipe.controller.name" . }}
labels:
  {{- include "pipe.controller.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "pipe.controller.hasWebhook" -}}
{{- with .Values.controller }}{{ if and .enabled .webhook.enabled (not .dryRun) }}true{{ end }}{{ end -}}
{{- end -}}

{{- define "pipe.controller.endpoint" -}}
- port: metrics
  interval: {{ . }}
  relabelings:
    - action: replace
      replacement: pipe-controller
      targetLabel: job
{{- end -}}
