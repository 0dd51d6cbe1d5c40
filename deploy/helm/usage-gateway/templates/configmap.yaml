apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gateway.name" . }}
  labels: {{- include "gateway.labels" . | nindent 4 }}
data:
  shapes.json: {{ toJson .Values.shapes }}
