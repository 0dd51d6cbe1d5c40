image:
  # Required. No image is published: build the Dockerfile and push it to your own registry.
  repository: ""
  tag: "" # the chart's appVersion if empty
  pullSecrets: [] # such as [{name: registry}]

# The flags of `serve` with these names. At least one upstream is required.
upstream: ""
anthropicUpstream: ""
openaiUpstream: ""
tenantHeader: ""
tagHeaders: [] # such as [x-feature, x-environment]

# The texts of these files, for the metric of dollars and for a `report` run in a pod.
prices: "" # --set-file prices=prices.toml
tenants: "" # --set-file tenants=tenants.csv

# With a key for the upstream, the gateway measures by itself. Its probes are paid requests.
measure:
  secretName: "" # an existing Secret that holds the key
  secretKey: UGW_MEASURE_KEY
  # The limits in any 24 hours for each ledger, and for each run of the check. Empty means the default.
  dollars: ""
  budget: "" # input tokens

# With PostgreSQL, the replicas share one ledger. Without it, each has its own on its volume.
postgres:
  secretName: "" # an existing Secret that holds a postgresql:// URL
  secretKey: UGW_LEDGER

# Each replica's volume holds its ledger, or the rows that it has not yet shipped to PostgreSQL.
# Kubernetes does not let an upgrade change the first three values.
persistence:
  enabled: true # if false, those rows are lost with the pod
  size: 10Gi
  storageClass: "" # the cluster's default if empty
  fsGroup: 10001 # the image's group; set it to null where the cluster assigns one, as OpenShift does

# The text of a file that `measure` wrote: --set-file shapes=shapes.json
shapes: '{"version": 1, "shapes": []}'

# A stopping pod keeps accepting until load balancers have dropped it, then lets open streams finish.
preStopSeconds: 10
drainSeconds: 600

replicas: 2 # without autoscaling
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 80 # of the CPU request

# The processes that serve in each pod. Each uses one core at most and about 70 MB, so raise the requests to match.
workers: 1
# The memory for all the bodies that a pod holds at one time. Its workers share it.
bufferMib: 512
# Unless you set a memory limit, it is bufferMib plus 512 MiB, and 128 MiB more for each worker after the first.
resources:
  requests: {cpu: 500m, memory: 256Mi}

# A CronJob that runs `measure --check` on `shapes`, for a gateway with no key. Each run sends paid requests.
check:
  enabled: false
  schedule: "17 4 * * *"
  secretName: "" # an existing Secret that holds the upstream's key
  secretKey: ANTHROPIC_API_KEY

# For the gateway and the check alike: HTTPS_PROXY, or SSL_CERT_FILE with its volume.
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []

# For the gateway's pods.
podAnnotations: {}
