{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "pipe.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.selector" . | nindent 6 }}
  # Otherwise a Prometheus that takes native histograms drops the classic buckets.
  {{- mergeOverwrite (dict "scrapeClassicHistograms" true) .Values.podMonitor.extraSpec | toYaml | nindent 2 }}
  podMetricsEndpoints:
    {{- include "pipe.endpoint" .Values.podMonitor.interval | nindent 4 }}
{{- end }}
