{{- $_ := required "set upstream, anthropicUpstream or openaiUpstream" (or .Values.upstream .Values.anthropicUpstream .Values.openaiUpstream) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  serviceName: {{ include "gateway.name" . }}
  # With Parallel, scaling does not wait for a pod that is stopping or failing. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  # A new pod must stay ready for this long before the next one is stopped.
  # Under Parallel, Kubernetes honors that only from 1.34 on, so the readiness probe waits too.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gateway.selector" . | nindent 8 }}
      annotations:
        # New shapes restart the pods one at a time, so a bad file stops the update at the first pod.
        checksum/shapes: {{ sha256sum .Values.shapes | quote }}
        {{- if or .Values.prices .Values.tenants }}
        # New prices or tenants restart the pods too, because the gateway reads them only when it starts.
        checksum/billing: {{ print .Values.prices .Values.tenants | sha256sum | quote }}
        {{- end }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
        {{- range $name, $value := .Values.podAnnotations }}
        {{ $name }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "gateway.pod" . | nindent 6 }}
        {{- if not .Values.persistence.enabled }}
        - {name: ledger, emptyDir: {}}
        {{- end }}
      # This allows for preStopSeconds, drainSeconds, and writing the last rows and log lines.
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 30 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gateway.selector" . | nindent 14 }}
      containers:
        - name: gateway
          args: [serve]
          resources: {{ include "gateway.resources" . }}
          {{- include "gateway.container" . | nindent 10 }}
            - {name: UGW_UPSTREAM, value: {{ quote .Values.upstream }}}
            - {name: UGW_ANTHROPIC_UPSTREAM, value: {{ quote .Values.anthropicUpstream }}}
            - {name: UGW_OPENAI_UPSTREAM, value: {{ quote .Values.openaiUpstream }}}
            - {name: UGW_TENANT_HEADER, value: {{ quote .Values.tenantHeader }}}
            - {name: UGW_TAG_HEADER, value: {{ join "," .Values.tagHeaders | quote }}}
            {{- include "gateway.billing" . | nindent 12 }}
            - {name: UGW_DRAIN_TIMEOUT, value: "{{ int .Values.drainSeconds }}"}
            - {name: UGW_METRICS_PORT, value: "9464"}
            - {name: UGW_BUFFER_MIB, value: "{{ int .Values.bufferMib }}"}
            {{- if gt (int .Values.workers) 1 }}
            - {name: UGW_WORKERS, value: "{{ int .Values.workers }}"}
            {{- end }}
            {{- if .Values.postgres.secretName }}
            - {{ include "gateway.secret" (list "UGW_LEDGER" .Values.postgres) }}
            {{- end }}
            {{- if .Values.measure.secretName }}
            - {{ include "gateway.secret" (list "UGW_MEASURE_KEY" .Values.measure) }}
            {{- end }}
            {{- include "gateway.measuringLimits" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          # The first start of a new release upgrades the ledger, which takes a while if it is large.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          # A pod that crashes soon after it starts must never count as ready, or the update would go on.
          # The delay starts again after a crash. Requiring three passes covers a start that takes longer than the delay.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            initialDelaySeconds: 15
            successThreshold: 3
            periodSeconds: 5
            timeoutSeconds: 3
          # A restart cuts every open stream and frees no disk. So this waits for six failures, and ignores the ledger.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "{{ int .Values.preStopSeconds }}"]
  {{- if .Values.persistence.enabled }}
  # Kubernetes keeps these claims after scaling down and after `helm uninstall`.
  # It refuses any change to the template, so no version may appear in it.
  volumeClaimTemplates:
    - metadata:
        name: ledger
        labels: {{- include "gateway.selector" . | nindent 10 }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
  {{- end }}
