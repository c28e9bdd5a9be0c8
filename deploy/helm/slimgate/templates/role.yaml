{{- if .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch{{ if .Values.rbac.deletionCosts }}, patch{{ end }}]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    # A node calls off a stop by patching an annotation, which /scale cannot do.
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [patch]
  {{- if .Values.rbac.jobs }}
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  {{- if .Values.rbac.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "slimgate.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "slimgate.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
