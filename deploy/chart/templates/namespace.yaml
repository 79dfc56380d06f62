{{- if .Values.createNamespace -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    pod-security.kubernetes.io/enforce: privileged
    {{- if .Values.openshift }}
    openshift.io/cluster-monitoring: "true"
    {{- end }}
{{- end }}
