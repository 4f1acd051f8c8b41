apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # fail rather than write a sysctl
oomScoreAdj: 0
# Only this test's namespaces reach it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
resolvConf: ""
clusterDomain: cluster.local
volumePluginDir: /var/lib/flex
nodeLeaseDurationSeconds: 12 # renewed four times as often
imageGCHighThresholdPercent: 100 # nothing can be pulled again
evictionHard: {memory.available: 100Mi, nodefs.available: 200Mi, imagefs.available: 200Mi}
