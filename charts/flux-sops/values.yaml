# `flux` hands the values to an unmodified helm-controller. `helm` runs helm itself.
delivery: flux

image:
  # Where you pushed the image that `make image` builds.
  repository: flux-sops
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One works, and the others stand by. While none runs, every change to a release is held.
replicas: 2

# The controller's flags; `flux-sops controller --help` describes each.
concurrent: 4
# In MiB, for each helm of `helm` delivery. A namespace runs `concurrent` / 2 of them; see `resources`.
helmMemoryLimit: 384
logLevel: info
watchAllNamespaces: true
watchLabelSelector: ""
noCrossNamespaceRefs: false
defaultServiceAccount: ""
defaultDecryptionServiceAccount: ""
eventsAddr: http://notification-controller.$(RUNTIME_NAMESPACE).svc.cluster.local./
allowEndpoints: []
allowAmbientCredentials: false
sopsAgeSecret: ""
sopsVaultConfigMap: ""
extraArgs: []

# Lets the controller request tokens for the service accounts that HelmReleases name.
workloadIdentity:
  enabled: true

# Reconciles sops-secrets-operator's SopsSecrets, and installs their CRD.
sopsSecrets:
  enabled: false
  installCRD: true
  defaultEnforceOwnership: false

serviceAccount:
  annotations: {}

# The policies are cluster-wide. With several shards, enable them in one release of this chart only.
policies:
  # The gate and the reference policies; `helm` delivery needs neither.
  pairing: true
  # Adds the valuesFrom entry. `auto` does so if the cluster serves MutatingAdmissionPolicy.
  mutating: auto
  crdGuard: true
  # Lets the annotation flux-sops/use-last-values release a change with the last good values, in an emergency.
  allowOverride: true
  # Refuses wrong values in our fields. Each release of this chart has its own, so it needs no change for shards.
  fields: true
  # The HelmReleases that must have our valuesFrom entry, which `helm` delivery does not need. The gate holds for all.
  objectSelector: {}

metrics:
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}

networkPolicy:
  enabled: true
  # Who may scrape the metrics. Policies add up, and those that Flux puts in its namespace let everyone scrape.
  metricsFrom:
    - namespaceSelector: {}

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 1Gi

podAnnotations: {}
podLabels: {}
env: []
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
# As Flux's own controllers: while this one is down, every change to a release is held.
priorityClassName: system-cluster-critical
# With more than one replica, at most one is evicted at a time.
podDisruptionBudget:
  enabled: true

# On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
