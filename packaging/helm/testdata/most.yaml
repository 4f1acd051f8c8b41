image: {repository: registry.example.com/sandpit, tag: 1.2.0, pullSecrets: [registry]}
database: {existingSecret: swordfish-database}
bucket: {url: "s3://snapshots/fleet", endpoint: "https://s3.example.com", region: eu-west-1, existingSecret: swordfish-bucket}
domain: sandpit.example.com
previewDomain: previews.example.net
tls: {existingSecret: swordfish-tls}
service: {type: NodePort, port: 80, annotations: {a: b}}
ingress: {enabled: true, className: nginx, annotations: {a: b}}
fleetCA: {existingSecret: swordfish-ca, certificate: "a certificate\n"}
cluster: {domain: k8s.example, cidrs: [198.51.100.0/24, "2001:db8::/32"]}
permitEgress: [10.1.0.0/16]
cpuFeatures: [avx, avx2]
gateway:
  autoscaling: {enabled: true}
  serviceAccountAnnotations: {a: b}
  extraArgs: [--max-lifetime, 72h]
  extraEnv: &env [{name: A, value: b}]
  extraVolumes: &volumes [{name: roots, configMap: {name: roots}}]
  extraVolumeMounts: &mounts [{name: roots, mountPath: /roots}]
  podAnnotations: {a: b}
worker: &worker
  memory: 60Gi
  cpu: 15
  disk: 200Gi
  drainWaitSeconds: 1000000
  drainTimeoutSeconds: 900
  maxUnavailable: 10%
  autoscaling: {enabled: true}
  extraArgs: [--spares=4]
  extraEnv: *env
  extraVolumes: *volumes
  extraVolumeMounts: *mounts
  podAnnotations: {a: b}
  priorityClassName: high
  nodeSelector: {pool: sandpit}
  tolerations: [{key: sandpit, operator: Exists}]
builder: *worker
networkPolicy:
  apiFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  workerEgress: [{to: [{ipBlock: {cidr: 203.0.113.0/24}}]}]
