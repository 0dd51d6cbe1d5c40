groups:
  - name: usage-gateway
    rules:
      - alert: UsageGatewayShapeWithdrawn
        expr: usage_gateway_withdrawn_shapes > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} withdrew a shape that the upstream contradicted."
          description: Its responses pass unmarked. Measure again, then reload or roll out the shapes.

      # Against the last day, since some models may be left unmeasured on purpose.
      # Errors and abandoned streams say nothing about shapes, so they count on neither side.
      # `or 0 *` covers replicas that have marked nothing since they started, and so have no such series.
      - alert: UsageGatewayMarkedShareFalling
        expr: |
          (
            sum by (job) (rate(usage_gateway_requests_total{outcome=~"normalized|already_marked"}[10m]))
            or 0 * sum by (job) (rate(usage_gateway_requests_total[10m]))
          )
          / sum by (job) (rate(usage_gateway_requests_total{endpoint="/v1/messages", outcome!~"error|incomplete"}[10m]))
          <
          0.9 * sum by (job) (rate(usage_gateway_requests_total{outcome=~"normalized|already_marked"}[1d]))
          / sum by (job) (rate(usage_gateway_requests_total{endpoint="/v1/messages", outcome!~"error|incomplete"}[1d]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The marked share of Messages responses fell to {{ $value | humanizePercentage }}."
          description: The usage log's outcome and reason say why. Measure the new model or upstream version.

      # The upstream's own 5xx, and the gateway's 502 and 504 on its behalf.
      - alert: UsageGatewayUpstreamErrors
        expr: |
          sum by (job) (rate(usage_gateway_requests_total{status=~"5.."}[5m]))
          / sum by (job) (rate(usage_gateway_requests_total[5m]))
          > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a 5xx."
          description: The usage log's status and reason say how the upstream fails.

      - alert: UsageGatewayLogLinesDropped
        expr: increase(usage_gateway_log_lines_dropped_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} dropped usage log lines."
          description: Those requests can't be billed from the log. Fix whatever reads standard output.
