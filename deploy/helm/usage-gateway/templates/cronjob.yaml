{{- if .Values.check.enabled }}
{{- if not (mustFromJson .Values.shapes).shapes }}
{{- fail "the check needs shapes: --set-file shapes=FILE" }}
{{- end }}
{{- $upstream := required "the check needs upstream or anthropicUpstream" (or .Values.anthropicUpstream .Values.upstream) }}
{{- $_ := required "set check.secretName to a Secret that holds the upstream's key" .Values.check.secretName }}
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
      # Don't retry. The check fails when it finds a difference, and a retry would pay to find it again.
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
            - {name: ledger, emptyDir: {}} # a replica's volume can't be shared
          restartPolicy: Never
          containers:
            - name: check
              args: [measure, --check]
              resources: {{ include "gateway.resources" . }}
              {{- include "gateway.container" . | nindent 14 }}
                - {name: UGW_UPSTREAM, value: {{ quote $upstream }}}
                - {{ include "gateway.secret" (list "ANTHROPIC_API_KEY" .Values.check) }}
                {{- include "gateway.measuringLimits" . | nindent 16 }}
{{- end }}
