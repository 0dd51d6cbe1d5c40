groups:
  - name: usage-gateway
    rules:
      - alert: UsageGatewayShapeWithdrawn
        expr: usage_gateway_withdrawn_shapes > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} withdrew a shape that the upstream contradicted."
          description: Its responses pass unmarked until the route is measured again. Run `usage-gateway shapes`.

      # This compares with the last day, since some models may be left unmeasured on purpose.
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

      # This counts the upstream's own 5xx, and the 502 or 504 that the gateway sends when the upstream fails.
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
          description: The log lacks those requests, though the ledger has them. Fix whatever reads standard output.

      # The counter catches a failure that came and went between two scrapes.
      - alert: UsageGatewayLedgerUnwritable
        expr: usage_gateway_ledger_writable == 0 or increase(usage_gateway_ledger_write_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not write its ledger."
          description: Requests get a 503 meanwhile. Its standard error names the cause, which is often a full disk.

      # A busy gateway always has a few rows on their way, so a small backlog counts only if shipping fails.
      - alert: UsageGatewayShippingLags
        expr: |
          usage_gateway_ledger_unshipped_rows > 5000
          or (usage_gateway_ledger_unshipped_rows > 0 and increase(usage_gateway_ledger_shipping_failures_total[2m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize }} rows waiting for PostgreSQL."
          description: Reports lack them until they are shipped. Keep this replica and its volume until then.

      # Free requests, such as errors and token counts, are on no bill.
      - alert: UsageGatewayExactShareLow
        expr: |
          1 - sum by (job) (rate(usage_gateway_records_total{certainty!~"exact|free"}[1h]))
          / sum by (job) (rate(usage_gateway_records_total{certainty!="free"}[1h]))
          < 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the last hour's records are exact."
          description: Run `usage-gateway report`, which says what is not exact and why.

      - alert: UsageGatewayDescriptorsRunningOut
        expr: |
          (process_open_fds / process_max_fds > 0.8 and usage_gateway_shapes)
          or increase(usage_gateway_accept_failures_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of file descriptors."
          description: New connections must wait when none is left. Raise the hard limit on open files, or add replicas.

      # With no measuring key the budget is 0. Replicas on one ledger report the same figures, and alert once.
      - alert: UsageGatewayMeasureBudgetNearlySpent
        expr: >-
          max by (job) (
            usage_gateway_measure_budget_used_dollars / (usage_gateway_measure_budget_dollars > 0) > 0.8
            or usage_gateway_measure_budget_used_tokens / (usage_gateway_measure_budget_tokens > 0) > 0.8
          )
        labels: {severity: warning}
        annotations:
          summary: "Measuring has spent {{ $value | humanizePercentage }} of its budget for 24 hours."
          description: New routes stay unmarked once it is spent. Run `usage-gateway shapes`, or raise UGW_MEASURE_DOLLARS or UGW_MEASURE_BUDGET.

      # The gauge counts the routes used in the last hour. The wait leaves time to measure a new one.
      - alert: UsageGatewayRoutesUnmarked
        expr: max by (job) (usage_gateway_unmarked_routes) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Routes left unmarked: {{ $value }}."
          description: Their requests are not exact. Run `usage-gateway shapes`, which says why and what to do.

      # This compares with the most expensive hour of the week before, so that a normal morning or Monday does not alert.
      # A new tenant is compared with zero, once the metric has a day of history.
      - alert: UsageGatewaySpendJump
        expr: |
          sum by (job, tenant) (increase(usage_gateway_cost_dollars_total[1h])) > 10
          and on (job) last_over_time(usage_gateway_cost_dollars_total[6d] offset 1d)
          unless
          sum by (job, tenant) (increase(usage_gateway_cost_dollars_total[1h]))
          <= 2 * max_over_time(sum by (job, tenant) (increase(usage_gateway_cost_dollars_total[1h]))[7d:1h] offset 3h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} spent ${{ $value | printf \"%.2f\" }} in an hour, over twice its dearest hour of the week."
          description: Run `usage-gateway report --where tenant=NAME --by session --top 10`.

      # The hit rate is the share of prompt tokens that were read from the cache.
      # A few cold prompts in a quiet hour say nothing, nor does a model that hardly uses the cache.
      - alert: UsageGatewayCacheHitRateFalling
        expr: |
          sum by (job, model) (rate(usage_gateway_tokens_total{bucket="cache_read"}[1h]))
          / sum by (job, model) (rate(usage_gateway_tokens_total{bucket!="output"}[1h]))
          <
          sum by (job, model) (rate(usage_gateway_tokens_total{bucket="cache_read"}[1d] offset 1h))
          / sum by (job, model) (rate(usage_gateway_tokens_total{bucket!="output"}[1d] offset 1h))
          - 0.2
          and sum by (job, model) (increase(usage_gateway_tokens_total{bucket!="output"}[1h])) > 1e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cache hit rate of {{ $labels.model }} fell to {{ $value | humanizePercentage }}."
          description: Run `usage-gateway cache`, which says what the misses cost and why.
