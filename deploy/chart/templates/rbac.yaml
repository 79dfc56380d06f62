apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pipe.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "pipe.name" . }}
  labels:
    {{- include "pipe.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "pipe.name" . }}
  labels:
    {{- include "pipe.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "pipe.name" . }}
{{ include "pipe.subjects" . }}
