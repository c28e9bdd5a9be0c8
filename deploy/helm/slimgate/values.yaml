# docs/chart.md describes these values.

# Nodes, at most 7. Three keep the store working when one is lost.
replicas: 3

image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: slimgate
  # The default is the chart's appVersion.
  tag: ""
  # Used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# Any setting by its environment name, such as `Data__DefaultVisibility: Public`.
settings: {}
# For settings that come from your own Secrets and ConfigMaps.
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

secrets:
  # Each one that is blank is generated at the first install, and kept by upgrades.
  adminToken: ""
  workerToken: ""
  clusterSecret: ""
  # A Secret of your own with the keys admin-token, worker-token and cluster-secret. Tools that
  # only render the chart, as Argo CD does, cannot keep generated values and need this.
  existingSecret: ""

persistence:
  # Without it a node's data ends with its pod, and all is lost when most pods go at once.
  enabled: true
  size: 8Gi
  # Blank is the cluster's default class, and "-" is no class.
  storageClass: ""
  annotations: {}

shutdown:
  # How long a stopping node still accepts connections, while the Service forgets it.
  delaySeconds: 5
  # How long its open calls then have.
  timeoutSeconds: 25

service:
  type: ClusterIP
  port: 5000
  # For WebSocket workers. 0 turns them off.
  workerPort: 5003
  # For NodePort and LoadBalancer. Local keeps the callers' addresses.
  externalTrafficPolicy: Local
  annotations: {}

serviceAccount:
  create: true
  name: ""
  annotations: {}

rbac:
  create: true
  # Lets the gateway read CronJobs, create and delete Jobs, and read pods' logs.
  jobs: true
  # Lets it record Events on functions.
  events: true
  # Lets it patch pods, to tell a Deployment which one to stop.
  deletionCosts: true

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# How nodes are spread over machines and zones: ScheduleAnyway, DoNotSchedule, or "" for not at all.
spreading:
  machines: ScheduleAnyway
  zones: ScheduleAnyway

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

ingress:
  enabled: false
  className: ""
  annotations: {}
  # With none, it takes every host.
  hosts: []
  paths: [/]
  tls: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

networkPolicy:
  enabled: false
  # Who may call besides the pods of this namespace, as the `from` of a rule. With none, anyone.
  from: []
