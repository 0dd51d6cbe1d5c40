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

# The text of the file that `measure` wrote: --set-file shapes=shapes.json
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

# A pod uses one core at most. Messages bodies are held in memory, so size a limit by your own traffic.
resources:
  requests: {cpu: 500m, memory: 256Mi}

# A CronJob that runs `measure --check`. Each run sends paid requests.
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
