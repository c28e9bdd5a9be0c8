{{- $image := .Values.image }}
{{- $own := dict
  "SlimData__Directory" "/database"
  "SlimFaas__WebSocketPort" (ternary "5003" "0" (gt (int .Values.service.workerPort) 0))
  "SlimGate__ShutdownDelayMilliseconds" (mul .Values.shutdown.delaySeconds 1000)
  "SlimGate__ShutdownTimeoutSeconds" .Values.shutdown.timeoutSeconds
  "SLIMGATE_URL" "http://127.0.0.1:5000"
}}
{{- $secrets := dict
  "SlimGate__AdminToken" "admin-token"
  "SlimGate__WorkerToken" "worker-token"
  "SlimGate__ClusterSecret" "cluster-secret"
  "SLIMGATE_TOKEN" "admin-token"
}}
{{- range concat (keys $own $secrets) (list "SlimGate__Port" "SlimGate__ClusterPort" "SlimGate__Peers" "SlimGate__Peers__0") }}
{{- if hasKey $.Values.settings . }}
{{- fail (printf "settings.%s is the chart's to set: see the values under service, shutdown, secrets and persistence" .) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "slimgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A cluster is founded only once all its nodes answer.
  podManagementPolicy: Parallel
  serviceName: {{ include "slimgate.fullname" . }}-nodes
  selector:
    matchLabels:
      {{- include "slimgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slimgate.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/secrets: {{ toJson .Values.secrets | sha256sum | trunc 8 | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "slimgate.serviceAccount" . }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      # A node that leaves the cluster goes on voting for up to 20 s, beside its calls.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds | max 20 | add 5 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if or .Values.spreading.machines .Values.spreading.zones }}
      topologySpreadConstraints:
        {{- range $key, $policy := dict "kubernetes.io/hostname" .Values.spreading.machines "topology.kubernetes.io/zone" .Values.spreading.zones }}
        {{- if $policy }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $policy }}
          labelSelector:
            matchLabels:
              {{- include "slimgate.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- end }}
      containers:
        - name: slimgate
          {{- if $image.digest }}
          image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
          {{- else }}
          image: {{ printf "%s:%s" $image.repository (include "slimgate.text" ($image.tag | default .Chart.AppVersion)) | quote }}
          {{- end }}
          imagePullPolicy: {{ $image.pullPolicy }}
          command: [slimgate, serve]
          ports:
            - {name: http, containerPort: 5000}
            {{- if .Values.service.workerPort }}
            - {name: workers, containerPort: 5003}
            {{- end }}
            - {name: cluster, containerPort: 3262}
          env:
            {{- range $name, $value := merge $own .Values.settings }}
            - name: {{ $name | quote }}
              {{- /* Kubernetes would expand $(NAME), and reads $$ as one $. */}}
              value: {{ include "slimgate.text" $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- range $name, $key := $secrets }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ include "slimgate.secret" $ }}, key: {{ $key }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          # A node listens only once it has replayed its log.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          # Not /ready: functions need no quorum, so its loss must not empty the Service.
          readinessProbe:
            httpGet: {path: /serving, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 8
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /database}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- if or .Values.extraVolumes (not .Values.persistence.enabled) }}
      volumes:
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
        {{- with .Values.persistence.annotations }}
        annotations:
          {{- toYaml . | nindent 10 }}
        {{- end }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ eq . "-" | ternary "" . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
