{{- if .Values.check.enabled }}
{{- if not (mustFromJson .Values.shapes).shapes }}
{{- fail "the check needs shapes: --set-file shapes=FILE" }}
{{- end }}
{{- $upstream := required "the check needs upstream or anthropicUpstream" (or .Values.anthropicUpstream .Values.upstream) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "gateway.name" . }}-check
  labels: {{- include "gateway.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.check.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A difference exits with 1, and a retry would pay to find it again.
      backoffLimit: 0
      # A stuck run would block every later one.
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels:
            {{- include "gateway.labels" . | nindent 12 }}
            app.kubernetes.io/component: check
        spec:
          {{- include "gateway.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: check
              args: [measure, --check]
              {{- include "gateway.container" . | nindent 14 }}
                - {name: UGW_UPSTREAM, value: {{ quote $upstream }}}
                - name: ANTHROPIC_API_KEY
                  valueFrom:
                    secretKeyRef:
                      name: {{ required "set check.secretName" .Values.check.secretName | quote }}
                      key: {{ quote .Values.check.secretKey }}
{{- end }}
