{{- if (.Values.azureMonitor).enabled -}}
apiVersion: azmonitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "pipe.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.selector" . | nindent 6 }}
  # The most that Azure Monitor takes.
  labelLimit: 63
  labelNameLengthLimit: 511
  labelValueLengthLimit: 1023
  podMetricsEndpoints:
    {{- include "pipe.endpoint" (.Values.azureMonitor.interval | default "30s") | nindent 4 }}
{{- end }}
