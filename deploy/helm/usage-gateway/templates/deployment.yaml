{{- $_ := required "set upstream, anthropicUpstream or openaiUpstream" (or .Values.upstream .Values.anthropicUpstream .Values.openaiUpstream) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # With a bad shapes file new pods don't start, and the old ones must keep serving.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gateway.selector" . | nindent 8 }}
      annotations:
        # New shapes change the pod template, which rolls the pods.
        checksum/shapes: {{ sha256sum .Values.shapes | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "gateway.pod" . | nindent 6 }}
      # The pause, the drain, and the usage log's flush.
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 15 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gateway.selector" . | nindent 14 }}
      containers:
        - name: gateway
          args: [serve]
          {{- include "gateway.container" . | nindent 10 }}
            - {name: UGW_UPSTREAM, value: {{ quote .Values.upstream }}}
            - {name: UGW_ANTHROPIC_UPSTREAM, value: {{ quote .Values.anthropicUpstream }}}
            - {name: UGW_OPENAI_UPSTREAM, value: {{ quote .Values.openaiUpstream }}}
            - {name: UGW_TENANT_HEADER, value: {{ quote .Values.tenantHeader }}}
            - {name: UGW_DRAIN_TIMEOUT, value: "{{ int .Values.drainSeconds }}"}
            - {name: UGW_METRICS_PORT, value: "9464"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Patient, since a restart cuts every open stream.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ int .Values.preStopSeconds }}"]
