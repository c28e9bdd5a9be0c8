{{- if not .Values.secrets.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "slimgate.fullname" .)).data | default dict }}
{{- $given := .Values.secrets -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
type: Opaque
data:
  {{- range $key, $value := dict "admin-token" $given.adminToken "worker-token" $given.workerToken "cluster-secret" $given.clusterSecret }}
  {{ $key }}: {{ $value | default "" | b64enc | default (get $kept $key) | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
