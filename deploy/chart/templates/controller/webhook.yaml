{{- if include "pipe.controller.hasWebhook" . -}}
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "pipe.controller.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "pipe.controller.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "pipe.controller.metadata" . | nindent 2 }}
webhooks:
  - name: requests.pipe.internal
    # The controller writes caBundle. It is left out here, so that Helm and Argo CD see no drift.
    clientConfig:
      service:
        name: {{ include "pipe.controller.name" . }}
        namespace: {{ .Release.Namespace | quote }}
    namespaceSelector:
      matchLabels:
        pipe/requests: auto
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
{{- end }}
