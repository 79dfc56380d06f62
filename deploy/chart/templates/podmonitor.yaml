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
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      honorLabels: true
      relabelings:
        # Otherwise the rows of host cgroups, which have none of these, would gain the agent's.
        - action: labeldrop
          regex: namespace|pod|container
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        # Unlike the pod's address, this outlasts the agent, so an update starts no new series.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: replace
          replacement: pipe
          targetLabel: job
{{- end }}
