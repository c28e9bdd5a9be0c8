{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "slimgate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: cluster
      from:
        - podSelector:
            matchLabels:
              {{- include "slimgate.selector" . | nindent 14 }}
    - ports:
        - port: http
        {{- if .Values.service.workerPort }}
        - port: workers
        {{- end }}
      {{- with .Values.networkPolicy.from }}
      from:
        - podSelector: {}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
