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

{{/* `affinity`, with `excludedNodes` in each of its terms, because a node needs to match only one. */}}
{{- define "pipe.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $exclusions := list }}
{{- range $key, $values := .Values.excludedNodes }}
{{- if $values }}
{{- $exclusions = append $exclusions (dict "key" $key "operator" "NotIn" "values" $values) }}
{{- end }}
{{- end }}
{{- if $exclusions }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $exclusions) }}
{{- end }}
{{- $_ := mergeOverwrite $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) }}
{{- end }}
{{- toYaml $affinity }}
{{- end -}}

{{/* The endpoint of a PodMonitor, given the interval. */}}
{{- define "pipe.endpoint" -}}
- port: metrics
  interval: {{ . }}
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
{{- end -}}

{{- define "pipe.ruleGroups" -}}
{{- $groups := list }}
{{- range $path, $_ := .Files.Glob "rules/*.yaml" }}
{{- $groups = concat $groups ($.Files.Get $path | fromYaml).groups }}
{{- end }}
{{- toYaml $groups }}
{{- end -}}
