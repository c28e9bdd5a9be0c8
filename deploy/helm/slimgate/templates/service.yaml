apiVersion: v1
kind: Service
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  selector:
    {{- include "slimgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
    {{- with .Values.service.workerPort }}
    - {name: workers, port: {{ . }}, targetPort: workers}
    {{- end }}
---
# Gives each node a name, and lists the unready ones too, for scraping.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "slimgate.fullname" . }}-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "slimgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "slimgate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 5000, targetPort: http}
    - {name: cluster, port: 3262, targetPort: cluster}
