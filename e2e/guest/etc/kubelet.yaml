apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
clusterDNS: [10.0.2.15]
clusterDomain: cluster.local
runtimeRequestTimeout: 10m
# No image can be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
# Only the test's own network namespace reaches its port.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
