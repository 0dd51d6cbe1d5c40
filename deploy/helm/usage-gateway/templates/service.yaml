# This is reachable only inside the cluster, because the gateway has no authentication of its own.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  selector: {{- include "gateway.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
