# Every optional part of the chart. The tests add the image, an upstream and the shapes.
image:
  tag: "1.2"
  pullSecrets: [{name: registry}]
tenantHeader: x-tenant
tagHeaders: [x-feature, x-environment]
preStopSeconds: 20
drainSeconds: 900
autoscaling: {enabled: true}
measure: {secretName: measure-key, budget: 5000000, dollars: 12.5}
postgres: {secretName: database}
timezone: Europe/Berlin
dashboard: {enabled: true, secretName: dashboard-key, postgres: {secretName: reader}}
persistence: {size: 50Gi, storageClass: fast}
bufferMib: 256
resources:
  limits: {memory: 1Gi}
check: {enabled: true, secretName: upstream-key}
env: [{name: NO_PROXY, value: 127.0.0.1}]
volumes: [{name: ca, configMap: {name: ca}}]
volumeMounts: [{name: ca, mountPath: /etc/ca}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
podAnnotations: {example.com/billed: true}
