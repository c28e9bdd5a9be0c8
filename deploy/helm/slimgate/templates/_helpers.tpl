{{- define "slimgate.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* A StatefulSet adds 11 characters to its name in a label, which holds 63. */}}
{{- define "slimgate.fullname" -}}
{{- $name := include "slimgate.name" . }}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) }}
{{- .Values.fullnameOverride | default $joined | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "slimgate.selector" -}}
app.kubernetes.io/name: {{ include "slimgate.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "slimgate.labels" -}}
{{ include "slimgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "slimgate.metadata" -}}
name: {{ include "slimgate.fullname" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "slimgate.labels" . | nindent 2 }}
{{- end }}

{{- define "slimgate.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "slimgate.fullname" .) }}
{{- end }}

{{- define "slimgate.secret" -}}
{{ .Values.secrets.existingSecret | default (include "slimgate.fullname" .) }}
{{- end }}

{{/* Helm reads numbers as floats, and would print a large one with an exponent. JSON does not. */}}
{{- define "slimgate.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}
