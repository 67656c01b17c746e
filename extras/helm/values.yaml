image:
  # Required. No image is published: build extras/helm/Dockerfile and push it to a registry of yours.
  repository: ""
  tag: "" # By default, the chart's appVersion.
  digest: "" # sha256:..., which takes the place of the tag.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# Required. The DID document whose keys you trust: --set-file didJson=did.json
didJson: ""
# The documents of further issuers, by name: --set-file extraDidJson.audit=audit-did.json
extraDidJson: {}

# The evidence, mounted read-only at /bundles. Give exactly one of the two.
bundles:
  existingClaim: ""
  volume: {} # Any volume source that the restricted Pod Security level allows, such as `csi` or `configMap`.

# Benchmarks registered at start, by id. Paths are relative to the evidence volume. For example:
#   nightly:
#     bundles: [nightly]
#     max_age: 36h # and the other expectations: fail_on, subject, require and signer
benchmarks: {}

# More than one needs PostgreSQL.
replicas: 1

storage:
  type: sqlite # or postgresql
  sqlite:
    size: 5Gi
    storageClass: "" # By default, the cluster's.
    existingClaim: ""
  postgresql:
    host: ""
    port: 5432
    database: csoai
    user: csoai
    passwordSecret: "" # The name of a Secret in this namespace,
    passwordKey: password # and the key in it.
    sslMode: require
    caConfigMap: "" # A ConfigMap with `ca.crt`, for sslMode verify-ca or verify-full.

jobs:
  maxConcurrent: 2
  maxQueued: 100
  processesPerJob: 2
  timeoutSeconds: 3600
  ttlSeconds: 604800
  maxRequestBytes: 8388608

auth:
  enabled: false
  # Llama Stack's server.auth.provider_config. When empty, callers present a token of this Kubernetes cluster.
  provider: {}
  accessPolicy: [] # Llama Stack's server.auth.access_policy.
  routePolicy: [] # Llama Stack's server.auth.route_policy.

listenAddress: 0.0.0.0 # "::" in an IPv6 cluster.

service:
  type: ClusterIP # Any other type needs auth.enabled.
  port: 8321
  annotations: {}

networkPolicy:
  enabled: true # Admits the pods of this namespace,
  alsoFrom: [] # and these NetworkPolicy peers.

ingress:
  enabled: false # Needs auth.enabled, a host and a tlsSecret.
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

resources:
  requests:
    cpu: 250m
    memory: 512Mi
  limits:
    memory: 2Gi

# On OpenShift, which picks the ids, set these three to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

extraEnv: [] # For the ${env.NAME} in an auth provider's settings.
extraVolumes: []
extraVolumeMounts: [] # Jobs read evidence only under /bundles.

fullnameOverride: "" # The name of the Service and the other objects. By default, RELEASE-csoai.
serviceAccount: # By default, the namespace's own. No token is mounted, since the server needs none.
  create: false
  name: ""
  annotations: {}
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
