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

{{/* What the gateway's pods and the check's have in common. */}}
{{- define "gateway.pod" -}}
automountServiceAccountToken: false
# A Service named ugw would set UGW_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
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

{{/* The same for their containers. It ends in the env list, which the caller continues. */}}
{{- define "gateway.container" -}}
image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
resources: {{ toJson .Values.resources }}
volumeMounts:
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
