image:
  # Required. No image is published: build the Dockerfile and push it to your own registry.
  repository: ""
  tag: "" # the chart's appVersion if empty
  pullSecrets: [] # such as [{name: registry}]

# These set the flags of `serve` that have the same names. At least one upstream is required.
upstream: ""
anthropicUpstream: ""
openaiUpstream: ""
tenantHeader: ""
tagHeaders: [] # such as [x-feature, x-environment]

# The contents of your files. The dashboard, the metric of dollars, and a `report` in a pod all use them.
prices: "" # --set-file prices=prices.toml
tenants: "" # --set-file tenants=tenants.csv
# Where days begin and end, for the dashboard and for a `report` in a pod. Empty means UTC.
timezone: "" # such as Europe/Berlin

# Give the gateway a key for the upstream, and it measures how each model counts. You pay for those requests.
measure:
  secretName: "" # an existing Secret that holds the key
  secretKey: UGW_MEASURE_KEY
  # The most that measuring may spend in 24 hours on each ledger, or in one run of the check. Empty means the default.
  dollars: ""
  budget: "" # input tokens

# With PostgreSQL, the replicas share one ledger. Without it, each has its own on its volume.
postgres:
  secretName: "" # an existing Secret that holds a postgresql:// URL
  secretKey: UGW_LEDGER

# A web page on which everyone sees their own spend. It needs PostgreSQL.
dashboard:
  enabled: false
  secretName: "" # an existing Secret that holds the operator's key, of 16 characters or more
  secretKey: UGW_DASHBOARD_KEY
  # Optional: connect as a role that can only read. Without it, the dashboard uses the gateway's URL.
  postgres:
    secretName: "" # an existing Secret that holds a postgresql:// URL
    secretKey: UGW_LEDGER
  budgets: "" # --set-file dashboard.budgets=budgets.csv
  # The disk for its temporary files. Allow 240 MB for each million requests that it holds:
  # one copy takes about 120 MB, and it keeps the old copy while it prices them again.
  temporarySize: 5Gi
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 1536Mi}

# Each replica's volume holds its ledger, or the rows that it has not yet sent to PostgreSQL.
# Kubernetes does not let an upgrade change the first three values.
persistence:
  enabled: true # if false, those rows are lost with the pod
  size: 10Gi
  storageClass: "" # the cluster's default if empty
  fsGroup: 10001 # the image's group; set it to null where the cluster assigns one, as OpenShift does

# The contents of a file that `measure` wrote: --set-file shapes=shapes.json
shapes: '{"version": 1, "shapes": []}'

# A stopping pod takes new requests for preStopSeconds, while load balancers drop it.
# Then its open streams get drainSeconds to finish.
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
# The memory for all the request and response bodies that a pod holds at one time. Its workers share it.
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

# These apply to the gateway, the dashboard and the check. Use them for HTTPS_PROXY, or SSL_CERT_FILE and its volume.
env: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []

# These apply only to the gateway's pods.
podAnnotations: {}
