# No image is published, so build one and push it to your registry. docs/deploying.md says how.
image:
  repository: registry.example.com/alloclog
  tag: latest
  pullSecrets: []

# The name that the cluster is recorded under.
cluster: kubernetes
# Record only these namespaces, with rights only in them. Nodes and devices are then left out.
namespaces: []
# More of alloclog's config, in TOML: tables such as [retention] or [webhook].
config: ""

# With two replicas, an update leaves no gap. They need ALLOCLOG_DATABASE_URL and ALLOCLOG_MASK_KEY in the Secret.
replicas: 1
# A Secret of yours whose keys become environment variables: ALLOCLOG_DATABASE_URL, ALLOCLOG_MASK_KEY,
# ALLOCLOG_WEB_TOKEN and ALLOCLOG_WEBHOOK_URL. Without a database URL, the history is kept on the pod's volume.
# If this is empty, a Secret with the release's name is used if there is one.
existingSecret: ""

# Each replica's volume holds its spool, and the private database if there is no other.
storage:
  size: 20Gi
  className: ""

# The rights that alloclog can do without. It records all else if one is off.
rights:
  # The log tails of failed runs, from which their errors are taken.
  logs: true
  # Deployments, StatefulSets and DaemonSets.
  rollouts: true
  # What containers really use, where metrics-server runs.
  usage: true
  # Devices and NUMA zones.
  devices: true
  # The keys of ConfigMaps, with a fingerprint in place of each value.
  configMaps: false

resources:
  requests: {cpu: 100m, memory: 512Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []

# These two need the Prometheus Operator. Its selectors may ask for labels.
monitoring:
  serviceMonitor: false
  alertRules: false
  labels: {}
