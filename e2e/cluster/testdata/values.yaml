image: {pullPolicy: Never}
cluster:
  cidrs: [198.51.100.0/24, 192.0.2.0/24]
gateway:
  lostAfterSeconds: 20
  spread: DoNotSchedule # so that either node can be lost
  extraEnv: [{name: AWS_EC2_METADATA_DISABLED, value: "true"}]
worker:
  cpu: 100m # so that only anti-affinity keeps two off one node
  extraArgs: [--spares=0] # so that every guest on a node is a MicroVM
