{{- if (.Values.controller).enabled -}}
{{- $monitors := dict "monitoring.coreos.com/v1" .Values.podMonitor "azmonitoring.coreos.com/v1" .Values.azureMonitor }}
{{- range $version, $monitor := $monitors }}
{{- if ($monitor).enabled }}
---
apiVersion: {{ $version }}
kind: PodMonitor
metadata:
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "pipe.controller.metadata" $ | nindent 2 }}
    {{- with $monitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.controller.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    {{- include "pipe.controller.endpoint" $monitor.interval | nindent 4 }}
{{- end }}
{{- end }}
{{- if (.Values.googleMonitoring).enabled }}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  # This becomes the label `job`, by which the alerts find it.
  name: pipe-controller
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.controller.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.googleMonitoring.interval }}
{{- end }}
{{- end }}
