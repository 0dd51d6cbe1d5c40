apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
data:
  shapes.json: {{ toJson .Values.shapes }}
{{- if or .Values.prices .Values.tenants (.Values.dashboard).budgets }}
# These are stored as bytes, because a spreadsheet may not have saved them as UTF-8.
binaryData:
  {{- with .Values.prices }}
  prices.toml: {{ b64enc . | quote }}
  {{- end }}
  {{- with .Values.tenants }}
  tenants: {{ b64enc . | quote }}
  {{- end }}
  {{- with (.Values.dashboard).budgets }}
  budgets.csv: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
