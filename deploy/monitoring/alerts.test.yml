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
              description: Its responses pass unmarked until the route is measured again. Run `usage-gateway shapes`.
      - {alertname: UsageGatewayShapeWithdrawn, eval_time: 4m}

  - name: the marked share falls by half, or to nothing on replicas that never marked
    interval: 1m
    input_series:
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="normalized"}'
        values: 0+60x120 7230+30x40
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="upstream_changed"}'
        values: _x120 0+10x41
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="unmeasured_request"}'
        values: _x120 0+10x41
      - series: 'usage_gateway_requests_total{job="half", endpoint="/v1/messages", status="200", outcome="doubted"}'
        values: _x120 0+10x41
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
              description: The log lacks those requests, though the ledger has them. Fix whatever reads standard output.
      - {alertname: UsageGatewayLogLinesDropped, eval_time: 25m}

  - name: an unwritable ledger fires, and so does a failure between two scrapes
    interval: 1m
    input_series:
      - {series: 'usage_gateway_ledger_writable{instance="full"}', values: 1 1 0 0 1x10}
      - {series: 'usage_gateway_ledger_writable{instance="brief"}', values: 1x14}
      - {series: 'usage_gateway_ledger_write_failures_total{instance="brief"}', values: 0 0 1x12}
    alert_rule_test:
      - {alertname: UsageGatewayLedgerUnwritable, eval_time: 1m}
      - alertname: UsageGatewayLedgerUnwritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: full, severity: critical}
            exp_annotations:
              summary: full could not write its ledger.
              description: &unwritable Requests get a 503 meanwhile. Its standard error names the cause, which is often a full disk.
          - exp_labels: {instance: brief, severity: critical}
            exp_annotations: {summary: brief could not write its ledger., description: *unwritable}
      - {alertname: UsageGatewayLedgerUnwritable, eval_time: 10m}

  - name: a few rows that can't be shipped fire, and so do many, but a busy replica's usual few do not
    interval: 1m
    input_series:
      - {series: 'usage_gateway_ledger_unshipped_rows{instance="down"}', values: 3x10 0x5}
      - {series: 'usage_gateway_ledger_shipping_failures_total{instance="down"}', values: 0+60x10 600x5}
      - {series: 'usage_gateway_ledger_unshipped_rows{instance="slow"}', values: 9000x10 0x5}
      - {series: 'usage_gateway_ledger_unshipped_rows{instance="busy"}', values: 800x15}
      - {series: 'usage_gateway_ledger_shipping_failures_total{instance="busy"}', values: 0 1x14}
    alert_rule_test:
      - {alertname: UsageGatewayShippingLags, eval_time: 4m}
      - alertname: UsageGatewayShippingLags
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: down, severity: warning}
            exp_annotations:
              summary: down has 3 rows waiting for PostgreSQL.
              description: &lags Reports lack them until they are shipped. Keep this replica and its volume until then.
          - exp_labels: {instance: slow, severity: warning}
            exp_annotations: {summary: slow has 9k rows waiting for PostgreSQL., description: *lags}
      - {alertname: UsageGatewayShippingLags, eval_time: 12m}

  - name: a low exact share fires, also with no exact record at all, and free requests don't count
    interval: 1m
    input_series:
      - {series: 'usage_gateway_records_total{job="half", certainty="exact"}', values: 0+50x60}
      - {series: 'usage_gateway_records_total{job="half", certainty="unverified"}', values: 0+50x60}
      - {series: 'usage_gateway_records_total{job="half", certainty="free"}', values: 0+900x60}
      - {series: 'usage_gateway_records_total{job="none", certainty="unknown"}', values: 0+50x60}
      - {series: 'usage_gateway_records_total{job="good", certainty="exact"}', values: 0+95x60}
      - {series: 'usage_gateway_records_total{job="good", certainty="partial"}', values: 0+5x60}
      - {series: 'usage_gateway_records_total{job="good", certainty="free"}', values: 0+900x60}
      - {series: 'usage_gateway_records_total{job="idle", certainty="unknown"}', values: 7x60}
    alert_rule_test:
      - {alertname: UsageGatewayExactShareLow, eval_time: 25m}
      - alertname: UsageGatewayExactShareLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: half, severity: warning}
            exp_annotations:
              summary: Only 50% of the last hour's records are exact.
              description: &inexact Run `usage-gateway report`, which says what is not exact and why.
          - exp_labels: {job: none, severity: warning}
            exp_annotations: {summary: Only 0% of the last hour's records are exact., description: *inexact}

  - name: descriptors fire when few are left or none was, and only for a gateway
    interval: 1m
    input_series:
      - {series: 'usage_gateway_shapes{instance="near"}', values: 0x4}
      - {series: 'process_open_fds{instance="near"}', values: 700 700 900x2}
      - {series: 'process_max_fds{instance="near"}', values: 1000x4}
      - {series: 'usage_gateway_accept_failures_total{instance="out"}', values: 0 0 4x2}
      - {series: 'process_open_fds{instance="other"}', values: 900x4}
      - {series: 'process_max_fds{instance="other"}', values: 1000x4}
    alert_rule_test:
      - {alertname: UsageGatewayDescriptorsRunningOut, eval_time: 1m}
      - alertname: UsageGatewayDescriptorsRunningOut
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: near, severity: warning}
            exp_annotations:
              summary: near is running out of file descriptors.
              description: &descriptors New connections must wait when none is left. Raise the hard limit on open files, or add replicas.
          - exp_labels: {instance: out, severity: warning}
            exp_annotations: {summary: out is running out of file descriptors., description: *descriptors}

  - name: a budget that is nearly spent fires once for all replicas, and never without a key
    interval: 1m
    input_series:
      - {series: 'usage_gateway_measure_budget_tokens{job="g", instance="a"}', values: 1000x2}
      - {series: 'usage_gateway_measure_budget_used_tokens{job="g", instance="a"}', values: 0 700 850}
      - {series: 'usage_gateway_measure_budget_dollars{job="g", instance="b"}', values: 5x2}
      - {series: 'usage_gateway_measure_budget_used_dollars{job="g", instance="b"}', values: 0 3.5 4.5}
      - {series: 'usage_gateway_measure_budget_tokens{job="keyless"}', values: 0x2}
      - {series: 'usage_gateway_measure_budget_used_tokens{job="keyless"}', values: 900x2}
    alert_rule_test:
      - {alertname: UsageGatewayMeasureBudgetNearlySpent, eval_time: 1m}
      - alertname: UsageGatewayMeasureBudgetNearlySpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: g, severity: warning}
            exp_annotations:
              summary: Measuring has spent 90% of its budget for 24 hours.
              description: New routes stay unmarked once it is spent. Run `usage-gateway shapes`, or raise UGW_MEASURE_DOLLARS or UGW_MEASURE_BUDGET.

  - name: routes that stay unmarked fire, and routes that get measured do not
    interval: 1m
    input_series:
      - {series: 'usage_gateway_unmarked_routes{job="stuck"}', values: 2x40}
      - {series: 'usage_gateway_unmarked_routes{job="measured"}', values: 2x5 0x25 1x10}
    alert_rule_test:
      - {alertname: UsageGatewayRoutesUnmarked, eval_time: 25m}
      - alertname: UsageGatewayRoutesUnmarked
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: stuck, severity: warning}
            exp_annotations:
              summary: "Routes left unmarked: 2."
              description: Their requests are not exact. Run `usage-gateway shapes`, which says why and what to do.

  - name: spend jumps, but not at the start of a working day, by a few dollars, or with no history
    interval: 10m
    input_series:
      # $6 an hour for two days, and then $60.
      - series: 'usage_gateway_cost_dollars_total{job="g", tenant="runaway", model="m"}'
        values: 0+1x288 298+10x12
      - series: 'usage_gateway_cost_dollars_total{job="g", tenant="new", model="m"}'
        values: _x288 0+5x13
      # $60 an hour on the first day, nothing on the second, and $90 an hour on the third.
      - series: 'usage_gateway_cost_dollars_total{job="g", tenant="weekdays", model="m"}'
        values: 0+10x48 480x239 495+15x12
      - series: 'usage_gateway_cost_dollars_total{job="g", tenant="small", model="m"}'
        values: 0x288 1+1x12
      - series: 'usage_gateway_cost_dollars_total{job="installed today", tenant="a", model="m"}'
        values: _x288 0+10x13
    alert_rule_test:
      - {alertname: UsageGatewaySpendJump, eval_time: 48h}
      - alertname: UsageGatewaySpendJump
        eval_time: 49h30m
        exp_alerts:
          - exp_labels: {job: g, tenant: runaway, severity: warning}
            exp_annotations:
              summary: runaway spent $60.00 in an hour, over twice its dearest hour of the week.
              description: &drill Run `usage-gateway report --where tenant=NAME --by session --top 10`.
          - exp_labels: {job: g, tenant: new, severity: warning}
            exp_annotations:
              summary: new spent $30.00 in an hour, over twice its dearest hour of the week.
              description: *drill

  - name: the hit rate falls from 90% to 10%, but a quiet model and one that never cached do not count
    interval: 5m
    input_series:
      - series: 'usage_gateway_tokens_total{job="g", model="broken", bucket="cache_read"}'
        values: 0+900000x48 43300000+100000x24
      - series: 'usage_gateway_tokens_total{job="g", model="broken", bucket="cache_creation"}'
        values: 0+100000x48 5700000+900000x24
      - series: 'usage_gateway_tokens_total{job="g", model="broken", bucket="output"}'
        values: 0+500000x73
      - {series: 'usage_gateway_tokens_total{job="g", model="quiet", bucket="cache_read"}', values: 0+900x48 43200x24}
      - {series: 'usage_gateway_tokens_total{job="g", model="quiet", bucket="input"}', values: 0+100x73}
      - {series: 'usage_gateway_tokens_total{job="g", model="uncached", bucket="cache_read"}', values: 0x73}
      - {series: 'usage_gateway_tokens_total{job="g", model="uncached", bucket="input"}', values: 0+900000x73}
    alert_rule_test:
      - {alertname: UsageGatewayCacheHitRateFalling, eval_time: 4h}
      - alertname: UsageGatewayCacheHitRateFalling
        eval_time: 5h10m
        exp_alerts:
          - exp_labels: {job: g, model: broken, severity: warning}
            exp_annotations:
              summary: The cache hit rate of broken fell to 10%.
              description: Run `usage-gateway cache`, which says what the misses cost and why.
