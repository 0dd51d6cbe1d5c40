{{/* The name of the release's objects. It is cut so that "-check" still fits in the 52 characters of a CronJob's name. */}}
{{- define "gateway.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "gateway.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Selects the gateway's pods. The component keeps other pods out of its Service and its disruption budget. */}}
{{- define "gateway.selector" -}}
{{ include "gateway.labels" . }}
app.kubernetes.io/component: proxy
{{- end }}

{{- define "dashboard.selector" -}}
{{ include "gateway.labels" . }}
app.kubernetes.io/component: dashboard
{{- end }}

{{/* Converts a quantity of memory, such as 1.5Gi or 2G, to whole MiB. */}}
{{- define "gateway.mib" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- divf (mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1)) 1048576 | ceil | int -}}
{{- end }}

{{/*
The gateway's resources, with a default memory limit. It covers the buffer, the workers, and a `report` in the pod.
It is never below the request, because Kubernetes would refuse that.
*/}}
{{- define "gateway.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- $requested := include "gateway.mib" (($resources.requests).memory | default 0) -}}
{{- $extraWorkers := sub (max .Values.workers 1) 1 -}}
{{- $limit := printf "%dMi" (max $requested (add .Values.bufferMib 512 (mul $extraWorkers 128))) -}}
{{- merge $resources (dict "limits" (dict "memory" $limit)) | toJson -}}
{{- end }}

{{/* A variable from a Secret. Pass a list of the variable's name and a map with secretName and secretKey. */}}
{{- define "gateway.secret" -}}
{{- $source := dict "name" (toString (last .).secretName) "key" (toString (last .).secretKey) -}}
{{- dict "name" (first .) "valueFrom" (dict "secretKeyRef" $source) | toJson -}}
{{- end }}

{{/* The settings that all pods share. The list of volumes comes last, so that a template can add to it. */}}
{{- define "gateway.pod" -}}
{{- $_ := required "this chart has new values: use --reset-then-reuse-values, not --reuse-values" .Values.persistence -}}
automountServiceAccountToken: false
# With service links, a Service named ugw would set UGW_PORT in the pod.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.persistence.fsGroup }}
  # A new volume belongs to root, so fsGroup lets the gateway write to it.
  # OnRootMismatch keeps later mounts from making the ledger's files readable by the group.
  fsGroup: {{ int . }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
volumes:
  - name: shapes
    configMap: {name: {{ include "gateway.name" . }}}
  {{- range .Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The settings that all containers share. The list of variables comes last, so that a template can add to it. */}}
{{- define "gateway.container" -}}
image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: ledger, mountPath: /var/lib/usage-gateway}
  - {name: shapes, mountPath: /etc/usage-gateway, readOnly: true}
  {{- range .Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
env:
  {{- range .Values.env }}
  - {{ toJson . }}
  {{- end }}
  - {name: UGW_SHAPES, value: /etc/usage-gateway/shapes.json}
{{- end }}

{{/* The variables that make a `report` in a pod and the dashboard show the same figures. */}}
{{- define "gateway.billing" -}}
{{- if .Values.prices }}
- {name: UGW_PRICES, value: /etc/usage-gateway/prices.toml}
{{- end }}
{{- if .Values.tenants }}
- {name: UGW_TENANTS, value: /etc/usage-gateway/tenants}
{{- end }}
{{- with .Values.timezone }}
- {name: UGW_TIMEZONE, value: {{ quote . }}}
{{- end }}
{{- end }}

{{/* The variables that limit measuring. They go through toJson, because `quote` would write 2000000 as 2e+06. */}}
{{- define "gateway.measuringLimits" -}}
{{- range $name := list "dollars" "budget" }}
{{- $value := toJson (index $.Values.measure $name) | trimAll "\"" }}
{{- if not (has $value (list "" "null")) }}
- {name: UGW_MEASURE_{{ upper $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end }}
