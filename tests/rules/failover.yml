rule_files: [../../alert_rules/page.yml, ../../alert_rules/blind_spots.yml, ../../alert_rules/failover.yml]
evaluation_interval: 5s
tests:
  - name: blocked, then proposed; the ticket and the push fail
    interval: 5s
    input_series:
      - &a {series: 'payrate_channel_info{channel="a&b", instance="x", owner="o"}', values: 1x300}
      - {series: 'payrate_failover_info{channel="a&b", instance="x", state="blocked"}', values: _x2 1x3 stale}
      - {series: 'payrate_failover_obstacle_info{channel="a&b", instance="x", backup="b", cause="sick"}', values: _x2 1x3 stale}
      - {series: 'payrate_failover_obstacle_info{channel="a&b", instance="x", backup="c", cause="full"}', values: _x2 1x3 stale}
      - {series: 'payrate_failover_info{channel="a&b", instance="x", backup="b", state="proposed"}', values: _x6 1x5 stale}
      - {series: 'payrate_failover_info{channel="a&b", instance="y", backup="b", state="proposed"}', values: _x6 1x5 stale}
      - {series: 'payrate_failover_request_info{channel="a&b", instance="x", request="ticket", state="failed"}', values: _x6 1x30}
      - {series: 'payrate_failover_request_info{channel="a&b", instance="x", request="push", state="failed"}', values: _x12 1x30}
    alert_rule_test:
      - {eval_time: 5s, alertname: PaymentFailoverBlocked}
      - eval_time: 10s
        alertname: PaymentFailoverBlocked
        exp_alerts:
          - exp_labels: &warning {severity: warning, channel: a&b, owner: o}
            exp_annotations:
              earliest_end: "25"
              <<: &links
                failover_url: http://127.0.0.1:9810/failover?channel=a%26b
                dashboard_url: &dashboard http://127.0.0.1:3000/d/payrate-channel?var-channel=a%26b
                evidence_url: &evidence http://127.0.0.1:9810/channel?name=a%26b
              summary: No backup can take the traffic of a&b
              description: b is failing too. c has no room. A failover is proposed as soon as a backup qualifies.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverBlocked.md
      - {eval_time: 25s, alertname: PaymentFailoverProposed}
      - eval_time: 30s
        alertname: PaymentFailoverProposed
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              earliest_end: "45"
              <<: *links
              summary: A failover of a&b waits for approval
              description: b can take its traffic. Nothing moves until a person approves.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverProposed.md
      - {eval_time: 70s, alertname: PaymentFailoverPushFailing}
      - eval_time: 75s
        alertname: PaymentFailoverPushFailing
        exp_alerts:
          - exp_labels: &critical {severity: critical, channel: a&b, owner: o}
            exp_annotations:
              earliest_end: "90"
              <<: *links
              summary: The approved weight of a&b has not reached the routing system
              description: Its traffic has not moved. payrate keeps trying; if it is urgent, set the weight by hand.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverPushFailing.md
      - {eval_time: 85s, alertname: PaymentFailoverTicketFailing}
      - eval_time: 90s
        alertname: PaymentFailoverTicketFailing
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              earliest_end: "105"
              <<: *links
              summary: The ticket for the failover of a&b could not be filed
              description: payrate keeps trying. Approval does not wait for the ticket.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverTicketFailing.md

  - name: PaymentChannelDegraded reports a drain, does not fire at the first failback step, and fires on new failures
    interval: 5s
    input_series:
      - *a
      - {series: 'payrate_failover_weight_ratio{channel="a&b", instance="x"}', values: _x12 0x17 0.05x60}
      - {series: 'payrate_orders{channel="a&b", instance="x", window="1m", outcome="success"}', values: 0x80}
      - {series: 'payrate_orders{channel="a&b", instance="x", window="1m", outcome="fail"}', values: 600x23 0x29 2+2x26}
      - {series: 'payrate_orders{channel="a&b", instance="x", window="5m", outcome="success"}', values: 0x80}
      - {series: 'payrate_orders{channel="a&b", instance="x", window="5m", outcome="fail"}', values: 3000x80}
      - {series: 'payrate_expected_ratio{channel="a&b", instance="x", outcome="fail", window="1m"}', values: 0.04x80}
      - {series: 'payrate_expected_ratio{channel="a&b", instance="x", outcome="fail", window="5m"}', values: 0.04x80}
      - {series: 'payrate_expected_ratio{channel="a&b", instance="x", outcome="fail", window="1h"}', values: 0.04x80}
      - {series: 'payrate_dispersion{channel="a&b", instance="x", outcome="fail"}', values: 1x80}
      - {series: 'payrate_drift{channel="a&b", instance="x", outcome="fail"}', values: 0.1x80}
    promql_expr_test:
      - expr: count(last_over_time(ALERTS{alertname="PaymentChannelDegraded"}[3m]))
        eval_time: 4m20s
        exp_samples: []
      - expr: count(ALERTS{alertname="PaymentChannelDegraded", alertstate="firing"})
        eval_time: 6m20s
        exp_samples: [{labels: "{}", value: 1}]
    alert_rule_test:
      - {eval_time: 55s, alertname: PaymentFailoverDrained}
      - eval_time: 1m
        alertname: PaymentFailoverDrained
        exp_alerts:
          - exp_labels: *warning
            exp_annotations:
              earliest_end: "75"
              <<: *links
              summary: a&b is drained, or not yet fully restored
              description: >-
                It has 0% of its weight, and does not page for low traffic.
                Draining ends its page, which is no sign of recovery. It comes back only in approved steps.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverDrained.md
      - eval_time: 70s
        alertname: PaymentChannelDegraded
        exp_alerts:
          - exp_labels: *critical
            exp_annotations:
              earliest_end: "70"
              summary: Payments through a&b are failing
              description: |-
                Last 1m: 600 of 600 orders failed, a success rate of 0.0%.
                Last 5m: 3000 of 3000 orders failed, a success rate of 0.0%.
                The threshold is 92.08%, learned from a mean of 96%.
                The channel is drained. That ends this page, and is no sign of recovery.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentChannelDegraded.md
              dashboard_url: *dashboard
              evidence_url: *evidence

  - name: a drained channel still gets orders; its backup fails, and a channel with the backup's owner is not alerted twice
    interval: 5s
    input_series:
      - *a
      - {series: 'payrate_channel_info{channel="b", instance="x", owner="p"}', values: 1x60}
      - {series: 'payrate_channel_info{channel="c", instance="x", owner="p"}', values: 1x60}
      - {series: 'payrate_failover_weight_ratio{channel="a&b", instance="x"}', values: 0x60}
      - {series: 'payrate_failover_weight_ratio{channel="c", instance="x"}', values: 0x60}
      - {series: 'payrate_failover_diverted_orders_per_second{channel="a&b", backup="b", instance="x"}', values: 10x60}
      - {series: 'payrate_failover_diverted_orders_per_second{channel="c", backup="b", instance="x"}', values: 10x60}
      - {series: 'payrate_orders{channel="a&b", instance="x", window="1m", outcome="pending"}', values: 300x60}
      - {series: 'payrate_orders{channel="c", instance="x", window="1m", outcome="pending"}', values: 100x60}
      - {series: 'payrate_orders{channel="b", instance="x", window="1m", outcome="success"}', values: 0x60}
      - {series: 'payrate_orders{channel="b", instance="x", window="1m", outcome="fail"}', values: 600x60}
      - {series: 'payrate_expected_ratio{channel="b", instance="x", outcome="fail", window="1m"}', values: 0.04x80}
      - {series: 'payrate_expected_ratio{channel="b", instance="x", outcome="fail", window="1h"}', values: 0.04x80}
      - {series: 'payrate_dispersion{channel="b", instance="x", outcome="fail"}', values: 1x80}
      - {series: 'payrate_drift{channel="b", instance="x", outcome="fail"}', values: 0.1x80}
    alert_rule_test:
      - {eval_time: 0s, alertname: PaymentFailoverBackupDegraded}
      - eval_time: 1m
        alertname: PaymentFailoverBackupDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a&b, backup: b, owner: o}
            exp_annotations:
              earliest_end: "75"
              <<: *links
              summary: b is failing while it carries the traffic of a&b
              description: Its owner is paged too. Decide together where the traffic goes.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverBackupDegraded.md
      - {eval_time: 2m55s, alertname: PaymentFailoverIneffective}
      - eval_time: 3m10s
        alertname: PaymentFailoverIneffective
        exp_alerts:
          - exp_labels: *critical
            exp_annotations:
              earliest_end: "250"
              <<: *links
              summary: a&b is drained, but still gets orders
              description: 300 in the last minute. The routing system does not act on its weight of 0.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFailoverIneffective.md

  - name: of four channels whose traffic stops, the drained and the partly restored one do not alert, nor one drained later
    interval: 30s
    input_series:
      - {series: 'payrate_channel_info{channel="drained", owner="o"}', values: 1x20}
      - {series: 'payrate_usual_orders_per_second{channel="drained"}', values: 10x20}
      - {series: 'payrate_window_completeness_ratio{channel="drained", window="5m"}', values: 1x20}
      - {series: 'payrate_orders{channel="drained", window="5m", outcome="success"}', values: 0x20}
      - {series: 'payrate_channel_info{channel="later", owner="o"}', values: 1x20}
      - {series: 'payrate_usual_orders_per_second{channel="later"}', values: 10x20}
      - {series: 'payrate_window_completeness_ratio{channel="later", window="5m"}', values: 1x20}
      - {series: 'payrate_orders{channel="later", window="5m", outcome="success"}', values: 0x20}
      - {series: 'payrate_channel_info{channel="partly", owner="o"}', values: 1x20}
      - {series: 'payrate_usual_orders_per_second{channel="partly"}', values: 10x20}
      - {series: 'payrate_window_completeness_ratio{channel="partly", window="5m"}', values: 1x20}
      - {series: 'payrate_orders{channel="partly", window="5m", outcome="success"}', values: 0x20}
      - {series: 'payrate_channel_info{channel="plain", owner="o"}', values: 1x20}
      - {series: 'payrate_usual_orders_per_second{channel="plain"}', values: 10x20}
      - {series: 'payrate_window_completeness_ratio{channel="plain", window="5m"}', values: 1x20}
      - {series: 'payrate_orders{channel="plain", window="5m", outcome="success"}', values: 0x20}
      - {series: 'payrate_failover_weight_ratio{channel="drained"}', values: 0x20}
      - {series: 'payrate_failover_weight_ratio{channel="later"}', values: _x6 0x14}
      - {series: 'payrate_failover_weight_ratio{channel="partly"}', values: 0.05x20}
    promql_expr_test:
      - expr: count by (channel) (ALERTS{alertname="PaymentTrafficLow"})
        eval_time: 2m30s
        exp_samples: [{labels: '{channel="later"}', value: 1}, {labels: '{channel="plain"}', value: 1}]
      - expr: count by (channel) (ALERTS{alertname="PaymentTrafficLow"})
        eval_time: 6m
        exp_samples: [{labels: '{channel="plain"}', value: 1}]
