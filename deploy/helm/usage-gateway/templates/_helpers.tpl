{{/* Cut so that "-check" still fits in the 52 characters of a CronJob's name. */}}
{{- define "gateway.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "gateway.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The component keeps the check's pods out of the Service and the disruption budget. */}}
{{- define "gateway.selector" -}}
{{ include "gateway.labels" . }}
app.kubernetes.io/component: proxy
{{- end }}

{{/* A quantity of memory, such as 1.5Gi or 2G, in whole MiB. */}}
{{- define "gateway.mib" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- divf (mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1)) 1048576 | ceil | int -}}
{{- end }}

{{/*
The limit leaves room beside the bodies for the workers themselves, and for a `report` run in the pod.
Kubernetes refuses a limit below the request.
*/}}
{{- define "gateway.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- $requested := include "gateway.mib" (($resources.requests).memory | default 0) -}}
{{- $extraWorkers := sub (max .Values.workers 1) 1 -}}
{{- $limit := printf "%dMi" (max $requested (add .Values.bufferMib 512 (mul $extraWorkers 128))) -}}
{{- merge $resources (dict "limits" (dict "memory" $limit)) | toJson -}}
{{- end }}

{{/* A variable from a Secret. It takes the variable's name, and values with secretName and secretKey. */}}
{{- define "gateway.secret" -}}
{{- $source := dict "name" (toString (last .).secretName) "key" (toString (last .).secretKey) -}}
{{- dict "name" (first .) "valueFrom" (dict "secretKeyRef" $source) | toJson -}}
{{- end }}

{{/* What the gateway's pods and the check's have in common. It ends in the list of volumes. */}}
{{- define "gateway.pod" -}}
{{- $_ := required "this chart has new values: use --reset-then-reuse-values, not --reuse-values" .Values.persistence -}}
automountServiceAccountToken: false
# A Service named ugw would set UGW_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with .Values.persistence.fsGroup }}
  # A new volume belongs to root. The policy keeps later mounts from opening the ledger's files to the group.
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

{{/* The same for their containers. It ends in the list of variables. */}}
{{- define "gateway.container" -}}
image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
resources: {{ include "gateway.resources" . }}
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

{{/* A number from a values file is a float, which `quote` would write as 2e+06. */}}
{{- define "gateway.budgets" -}}
{{- range $name := list "dollars" "budget" }}
{{- $value := toJson (index $.Values.measure $name) | trimAll "\"" }}
{{- if not (has $value (list "" "null")) }}
- {name: UGW_MEASURE_{{ upper $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- end }}
