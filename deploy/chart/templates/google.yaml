{{- if (.Values.googleMonitoring).enabled -}}
# A PodMonitoring would put the agent's namespace on every series, in place of the measured pod's.
apiVersion: monitoring.googleapis.com/v1
kind: ClusterPodMonitoring
metadata:
  # This becomes the label `job`, by which the alerts find the agents.
  name: pipe
  labels:
    {{- include "pipe.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pipe.selector" . | nindent 6 }}
  targetLabels:
    metadata: [node]
  endpoints:
    - port: metrics
      interval: {{ .Values.googleMonitoring.interval | default "30s" }}
---
apiVersion: monitoring.googleapis.com/v1
kind: ClusterRules
metadata:
  name: {{ include "pipe.name" . }}
  labels:
    {{- include "pipe.labels" . | nindent 4 }}
spec:
  groups:
    {{- include "pipe.ruleGroups" . | nindent 4 }}
{{- end }}
