{{- define "pipe.name" -}}
{{- ternary .Release.Name (printf "%s-pipe" .Release.Name) (contains "pipe" .Release.Name) -}}
{{- end -}}

{{/* `kubectl pipe` finds the agents by the first of these. */}}
{{- define "pipe.selector" -}}
app.kubernetes.io/name: pipe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "pipe.labels" -}}
{{ include "pipe.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{- define "pipe.metadata" -}}
name: {{ include "pipe.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "pipe.labels" . | nindent 2 }}
{{- end -}}

{{- define "pipe.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "pipe.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}
