# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a withdrawal fires at once, and a reload ends it
    interval: 1m
    input_series:
      - {series: 'usage_gateway_withdrawn_shapes{job="g", instance="a"}', values: 0 0 1 1 0}
    alert_rule_test:
      - {alertname: UsageGatewayShapeWithdrawn, eval_time: 1m}
      - alertname: UsageGatewayShapeWithdrawn
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: critical}
            exp_annotations:
              summary: a withdrew a shape that the upstream contradicted.
              description: Its responses pass unmarked. Measure again, then reload or roll out the shapes.
      - {alertname: UsageGatewayShapeWithdrawn, eval_time: 4m}

  - name: the marked share falls by half, or to nothing on replicas that never marked
    interval: 1m
    input_series:
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="normalized"}'
        values: 0+60x120 7230+30x40
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="upstream_changed"}'
        values: _x120 0+30x41
      - series: 'usage_gateway_requests_total{job="none", instance="old", endpoint="/v1/messages", status="200", outcome="normalized"}'
        values: 0+60x120 stale
      - series: 'usage_gateway_requests_total{job="none", instance="new", endpoint="/v1/messages", status="200", outcome="no_shape"}'
        values: _x120 0+60x41
    alert_rule_test:
      - {alertname: UsageGatewayMarkedShareFalling, eval_time: 125m}
      - alertname: UsageGatewayMarkedShareFalling
        eval_time: 145m
        exp_alerts:
          - exp_labels: {job: half, severity: warning}
            exp_annotations:
              summary: The marked share of Messages responses fell to 50%.
              description: &why The usage log's outcome and reason say why. Measure the new model or upstream version.
          - exp_labels: {job: none, severity: warning}
            exp_annotations:
              summary: The marked share of Messages responses fell to 0%.
              description: *why

  - name: a steady unmeasured model, new errors, new OpenAI traffic and idleness are no fall
    interval: 1m
    input_series:
      - series: 'usage_gateway_requests_total{job="g", endpoint="/v1/messages", status="200", outcome="normalized"}'
        values: 0+60x160 9600x40
      - series: 'usage_gateway_requests_total{job="g", endpoint="/v1/messages", status="200", outcome="no_shape"}'
        values: 0+60x160 9600x40
      - series: 'usage_gateway_requests_total{job="g", endpoint="/v1/messages", status="429", outcome="error"}'
        values: _x120 0+600x40
      - series: 'usage_gateway_requests_total{job="g", endpoint="/v1/responses", status="200", outcome="passthrough"}'
        values: _x120 0+600x40
    alert_rule_test:
      - {alertname: UsageGatewayMarkedShareFalling, eval_time: 145m}
      - {alertname: UsageGatewayMarkedShareFalling, eval_time: 200m}
      - {alertname: UsageGatewayUpstreamErrors, eval_time: 145m}

  - name: a tenth of requests failing fires, and a hundredth does not
    interval: 1m
    input_series:
      - {series: 'usage_gateway_requests_total{job="tenth", status="200"}', values: 0+90x20}
      - {series: 'usage_gateway_requests_total{job="tenth", status="502"}', values: 0+10x20}
      - {series: 'usage_gateway_requests_total{job="hundredth", status="200"}', values: 0+99x20}
      - {series: 'usage_gateway_requests_total{job="hundredth", status="529"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: UsageGatewayUpstreamErrors, eval_time: 4m}
      - alertname: UsageGatewayUpstreamErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: tenth, severity: warning}
            exp_annotations:
              summary: 10% of requests end in a 5xx.
              description: The usage log's status and reason say how the upstream fails.

  - name: one dropped line fires, for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'usage_gateway_log_lines_dropped_total{job="g", instance="a"}', values: 0x4 1x30}
    alert_rule_test:
      - {alertname: UsageGatewayLogLinesDropped, eval_time: 4m}
      - alertname: UsageGatewayLogLinesDropped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: g, instance: a, severity: critical}
            exp_annotations:
              summary: a dropped usage log lines.
              description: Those requests can't be billed from the log. Fix whatever reads standard output.
      - {alertname: UsageGatewayLogLinesDropped, eval_time: 25m}
