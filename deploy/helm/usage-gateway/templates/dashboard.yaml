{{- /* The parentheses allow for `helm upgrade --reuse-values` from a chart that had no dashboard. */ -}}
{{- if (.Values.dashboard).enabled }}
{{- $dashboard := .Values.dashboard }}
{{- $_ := required "the dashboard needs PostgreSQL, because without it each replica has its own ledger: set postgres.secretName, or dashboard.enabled=false" .Values.postgres.secretName }}
{{- $_ := required "set dashboard.secretName to a Secret that holds the operator's key; `openssl rand -hex 16` makes a key" $dashboard.secretName }}
{{- if not (and $dashboard.secretKey ($dashboard.postgres).secretKey $dashboard.temporarySize) }}
{{- fail "the dashboard's default values are missing: use --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- $database := .Values.postgres }}
{{- if $dashboard.postgres.secretName }}
{{- $database = $dashboard.postgres }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gateway.name" . }}-dashboard
  labels: {{- include "dashboard.selector" . | nindent 4 }}
spec:
  # A second replica would price every request again, and would not know who has signed out of the first.
  replicas: 1
  selector:
    matchLabels: {{- include "dashboard.selector" . | nindent 6 }}
  template:
    metadata:
      # There is no checksum of the files here, because the dashboard reads a changed file without a restart.
      labels: {{- include "dashboard.selector" . | nindent 8 }}
    spec:
      {{- include "gateway.pod" . | nindent 6 }}
        # The image keeps temporary files on this volume. The ledger itself is in PostgreSQL.
        - {name: ledger, emptyDir: {sizeLimit: {{ quote $dashboard.temporarySize }}}}
      containers:
        - name: dashboard
          args: [dashboard]
          resources: {{ toJson $dashboard.resources }}
          {{- include "gateway.container" . | nindent 10 }}
            - {{ include "gateway.secret" (list "UGW_DASHBOARD_KEY" $dashboard) }}
            - {{ include "gateway.secret" (list "UGW_LEDGER" $database) }}
            {{- if $dashboard.budgets }}
            - {name: UGW_BUDGETS, value: /etc/usage-gateway/budgets.csv}
            {{- end }}
            {{- include "gateway.billing" . | nindent 12 }}
            {{- include "gateway.measuringLimits" . | nindent 12 }}
          ports:
            - {name: http, containerPort: 8081}
          # /healthz ignores the ledger, so that during an outage people get a page that explains it.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
---
# This is reachable only inside the cluster. People sign in with keys, so expose it through an Ingress with TLS.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gateway.name" . }}-dashboard
  labels: {{- include "dashboard.selector" . | nindent 4 }}
spec:
  selector: {{- include "dashboard.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8081, targetPort: http}
{{- end }}
