# Only `database` and `bucket` are required.

# `make image IMAGE=registry.example.com/sandpit:1.2.0` builds it. The default is an image that was loaded onto every node.
image:
  repository: localhost/sandpit
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# PostgreSQL. Give one of `url` and `existingSecret`.
database:
  url: "" # postgres://USER:PASSWORD@HOST/NAME?sslmode=verify-full
  existingSecret: "" # with the key `url`

# An S3 bucket, which gateways, workers and builders must all be able to reach.
bucket:
  url: "" # s3://NAME or s3://NAME/PREFIX
  endpoint: "" # for a store other than AWS's
  region: ""
  # With neither keys nor a Secret, gateways use the AWS SDK's own chain, such as a role in gateway.serviceAccountAnnotations.
  accessKeyId: ""
  secretAccessKey: ""
  existingSecret: "" # with the keys `accessKeyId` and `secretAccessKey`

# MicroVMs' endpoints are hosts under `domain`, and preview links are hosts under `previewDomain`, which defaults to it.
domain: sandpit.localhost
previewDomain: ""

# The API's certificate. With none of these and no Ingress, the chart makes a self-signed one.
tls:
  existingSecret: "" # of type kubernetes.io/tls
  behindProxy: false # serve plain HTTP, since a proxy of your own terminates TLS

service:
  type: ClusterIP
  port: 443
  annotations: {}

# An Ingress for `domain` and the hosts under it. It terminates TLS, with tls.existingSecret if that is set, and gateways
# then serve plain HTTP. Its controller must allow WebSockets and large bodies, and must not buffer replies.
ingress:
  enabled: false
  className: ""
  annotations: {}

# The authority by which gateways and workers know each other. The chart makes one, and keeps it across upgrades.
# Tools that render without the cluster, such as `helm template` and Argo CD, would make a new one each time: set both of these.
fleetCA:
  existingSecret: "" # with the keys `tls.crt` and `tls.key`
  certificate: "" # that Secret's tls.crt, as PEM; read from the cluster if empty

cluster:
  domain: cluster.local
  # The ranges of pods, Services and nodes. Private ranges and 100.64.0.0/10 are closed to guests anyway, so list only others.
  # A worker refuses to start while its own address, or that of the API server's Service, is open to guests.
  cidrs: []

# Private ranges that a sandbox's egress.allow may open, and that its FROM may pull from.
permitEgress: []

# The processor features that guests see. Set it if nodes' processors differ, to those that all of them have.
cpuFeatures: []

logFormat: json

gateway:
  replicas: 2
  # How long a worker may be silent, while its pod is not ready, before its running MicroVMs are declared lost.
  lostAfterSeconds: 120
  # How long a stopping gateway serves on, while Services and load balancers take it out.
  stopWaitSeconds: 5
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  maxUnavailable: 1 # in a drain
  spread: ScheduleAnyway # or DoNotSchedule, to insist on an even spread over nodes
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, targetPercent: 400} # of the CPU request
  serviceAccountAnnotations: {}
  extraArgs: [] # any flag of `sandpit gateway`
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# Workers run the guests, one worker to a node. They are nearly root there, so give them and the builders nodes of their own.
worker:
  replicas: 2
  # Both the request and the limit, for the worker with all its guests. Give it most of a node.
  memory: 4Gi
  cpu: "1" # a request, with no limit
  disk: "" # a request of ephemeral storage, for guests' files and the cache
  # A stopping worker refuses launches, waits for guests to end by themselves, and then has the timeout to move the rest.
  drainWaitSeconds: 0
  drainTimeoutSeconds: 600
  maxUnavailable: 1 # in a drain or a rollout
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, targetPercent: 60} # of `memory`
  extraArgs: [] # any flag of `sandpit worker`
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# Builders build images and take their first snapshots. Their settings mean what a worker's do.
builder:
  replicas: 1
  memory: 4Gi
  cpu: 250m
  disk: ""
  drainWaitSeconds: 0
  drainTimeoutSeconds: 600
  maxUnavailable: 1
  autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 4, targetPercent: 300} # of `cpu`
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# Only gateways may connect to workers and builders, and only this release's pods to the gateways' fleet port.
networkPolicy:
  enabled: true
  apiFrom: [] # the peers that may call the API; empty means any
  # If there are any, workers and builders may connect only to gateways, to DNS, and where these egress rules allow.
  # They must cover the bucket, registries, and all that guests are to reach.
  workerEgress: []
