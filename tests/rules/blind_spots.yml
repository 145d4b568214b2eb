# Labels, annotations, and cases that need exact series. tests/integration/test_blind_spots.py has the scenarios.
rule_files: [../../alert_rules/page.yml, ../../alert_rules/blind_spots.yml]
evaluation_interval: 15s
tests:
  - name: most orders become unknown
    interval: 15s
    input_series:
      - &info {series: 'payrate_channel_info{channel="a", cluster="eu", instance="x", owner="o"}', values: 1x80}
      - &complete1m {series: 'payrate_window_completeness_ratio{channel="a", cluster="eu", instance="x", window="1m"}', values: 1x80}
      - &complete5m {series: 'payrate_window_completeness_ratio{channel="a", cluster="eu", instance="x", window="5m"}', values: 1x80}
      - &paid5m {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="success"}', values: 290x39 50x40}
      - &paid_rate {series: 'payrate_recent_paid_orders_per_second{channel="a", cluster="eu", instance="x"}', values: 0.9667x80}
      - &level {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", window="1h", outcome="fail"}', values: 0.01x80}
      - &paid1h {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1h", outcome="success"}', values: 3000x80}
      - &unknown {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="unknown"}', values: 10x39 250x40}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="y", window="5m", outcome="unknown"}', values: 10x39 250x40}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1h", outcome="unknown"}', values: 360x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="unknown", window="5m"}', values: 0.0333x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="unknown", window="1h"}', values: 0.0333x80}
      - {series: 'payrate_dispersion{channel="a", cluster="eu", instance="x", outcome="unknown"}', values: 1x80}
      - {series: 'payrate_drift{channel="a", cluster="eu", instance="x", outcome="unknown"}', values: 0.1x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentUnknownSurge}
      - eval_time: 12m
        alertname: PaymentUnknownSurge
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "720"
              summary: Orders of a end with an unknown status
              description: >-
                Orders unknown in the last 5 minutes: 250, usually 10. Paid: 50, usually 290.
                In the last hour: 360 unknown, 3000 paid.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentUnknownSurge.md
              dashboard_url: &dashboard http://127.0.0.1:3000/d/payrate-channel?var-channel=a
              evidence_url: &evidence http://127.0.0.1:9810/channel?name=a

  - name: most orders become pending
    interval: 15s
    input_series:
      - *info
      - *complete1m
      - *complete5m
      - *paid5m
      - *paid_rate
      - *level
      - *paid1h
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="pending"}', values: 10x39 250x40}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1h", outcome="pending"}', values: 360x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="pending", window="5m"}', values: 0.0333x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="pending", window="1h"}', values: 0.0333x80}
      - {series: 'payrate_dispersion{channel="a", cluster="eu", instance="x", outcome="pending"}', values: 1x80}
      - {series: 'payrate_drift{channel="a", cluster="eu", instance="x", outcome="pending"}', values: 0.1x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentOrdersStuck}
      - eval_time: 12m
        alertname: PaymentOrdersStuck
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "720"
              summary: Orders of a are stuck pending
              description: >-
                Orders pending in the last 5 minutes: 250, usually 10. Paid: 50, usually 290.
                In the last hour: 360 pending, 3000 paid.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentOrdersStuck.md
              dashboard_url: *dashboard
              evidence_url: *evidence

  - name: most orders become closed
    interval: 15s
    input_series:
      - *info
      - *complete1m
      - *complete5m
      - *paid5m
      - *paid_rate
      - *level
      - *paid1h
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="closed"}', values: 10x39 250x40}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1h", outcome="closed"}', values: 360x80}
      - {series: 'payrate_declines_total{channel="a", cluster="eu", instance="x", reason="05"}', values: _x40 12x40}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="closed", window="5m"}', values: 0.0333x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="closed", window="1h"}', values: 0.0333x80}
      - {series: 'payrate_dispersion{channel="a", cluster="eu", instance="x", outcome="closed"}', values: 1x80}
      - {series: 'payrate_drift{channel="a", cluster="eu", instance="x", outcome="closed"}', values: 0.1x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentDeclineSurge}
      - eval_time: 12m
        alertname: PaymentDeclineSurge
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "720"
              summary: Orders of a are declined or closed instead of paid
              description: |-
                Orders declined or closed in the last 5 minutes: 250, usually 10. Paid: 50, usually 290. In the last hour: 360 declined or closed, 3000 paid.
                Top decline reasons in 5m, including orders paid since: 05 (12).
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentDeclineSurge.md
              dashboard_url: *dashboard
              evidence_url: *evidence

  - name: no second critical alert during PaymentChannelDegraded
    interval: 15s
    input_series:
      - *info
      - *complete1m
      - *complete5m
      - *paid5m
      - *paid_rate
      - *level
      - *unknown
      - series: 'ALERTS{alertname="PaymentChannelDegraded", alertstate="firing", severity="critical", channel="a", cluster="eu", owner="o"}'
        values: _x40 1x40
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="unknown", window="5m"}', values: 0.0333x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="unknown", window="1h"}', values: 0.0333x80}
      - {series: 'payrate_dispersion{channel="a", cluster="eu", instance="x", outcome="unknown"}', values: 1x80}
      - {series: 'payrate_drift{channel="a", cluster="eu", instance="x", outcome="unknown"}', values: 0.1x80}
    alert_rule_test:
      - {eval_time: 15m, alertname: PaymentUnknownSurge}
      - {eval_time: 15m, alertname: PaymentOverallRatioLow}

  - name: card testing is a warning, as no fewer orders are paid
    interval: 15s
    input_series:
      - *info
      - *complete1m
      - *complete5m
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="success"}', values: 270x80}
      - *level
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="declined"}', values: 30x39 730x40}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="declined", window="5m"}', values: 0.1x80}
      - {series: 'payrate_expected_ratio{channel="a", cluster="eu", instance="x", outcome="declined", window="1h"}', values: 0.1x80}
      - {series: 'payrate_dispersion{channel="a", cluster="eu", instance="x", outcome="declined"}', values: 1x80}
      - {series: 'payrate_drift{channel="a", cluster="eu", instance="x", outcome="declined"}', values: 0.1x80}
      - {series: 'payrate_recent_paid_orders_per_second{channel="a", cluster="eu", instance="x"}', values: 0.9x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentOverallRatioLow}
      - {eval_time: 14m, alertname: PaymentDeclineSurge}
      - eval_time: 14m
        alertname: PaymentOverallRatioLow
        exp_alerts:
          - exp_labels: {severity: warning, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "960"
              summary: a gets fewer of its orders paid than usual
              description: >-
                27% of the 1000 orders that were paid, declined, closed or unknown in 5 minutes were paid.
                Usually it is over 75%.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentOverallRatioLow.md
              dashboard_url: *dashboard
              evidence_url: *evidence

  - name: traffic stops, and later the channel is removed
    interval: 15s
    input_series:
      - {series: 'payrate_channel_info{channel="a", cluster="eu", instance="x", owner="o"}', values: 1x55 stale}
      - {series: 'payrate_window_completeness_ratio{channel="a", cluster="eu", instance="x", window="1m"}', values: 1x55 stale}
      - {series: 'payrate_window_completeness_ratio{channel="a", cluster="eu", instance="x", window="5m"}', values: 1x55 stale}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1m", outcome="success"}', values: 60x39 0x15 stale}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="success"}', values: 300x39 180x15 stale}
      - {series: 'payrate_window_completeness_ratio{channel="b", cluster="eu", instance="x", window="1h"}', values: 0.5x71 1x20}
      - {series: 'payrate_recent_orders_per_second{channel="a", cluster="eu", instance="x"}', values: 1x55 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentTrafficLow}
      - eval_time: 12m
        alertname: PaymentTrafficLow
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "780"
              summary: Traffic of a is gone or far under the usual
              description: >-
                Orders in the last minute: 0, usually 60 or more. In 5 minutes: 180, usually 300 or more.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentTrafficLow.md
              dashboard_url: *dashboard
              evidence_url: *evidence
      - {eval_time: 20m, alertname: PaymentTrafficLow}
    promql_expr_test:
      - expr: count(ALERTS{alertname="PaymentTrafficLow", alertstate="firing"})
        eval_time: 17m45s
        exp_samples: [{labels: "{}", value: 1}]

  - name: the sender's clock is 6 minutes slow
    interval: 15s
    input_series:
      - *info
      - *complete1m
      - *complete5m
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="1m", outcome="success"}', values: 60x39 0x40}
      - {series: 'payrate_orders{channel="a", cluster="eu", instance="x", window="5m", outcome="success"}', values: 300x39 285-15x19 0x20}
      - {series: 'payrate_events_total{channel="a", cluster="eu", instance="x", age="10m"}', values: 0x39 15+15x40}
      - {series: 'payrate_duplicate_events_total{channel="a", cluster="eu", instance="x"}', values: 0x80}
      - {series: 'payrate_recent_orders_per_second{channel="a", cluster="eu", instance="x"}', values: 1x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: PaymentEventsOld}
      - {eval_time: 18m, alertname: PaymentTrafficLow}
      - eval_time: 18m
        alertname: PaymentEventsOld
        exp_alerts:
          - exp_labels: {severity: warning, channel: a, cluster: eu, owner: o}
            exp_annotations:
              earliest_end: "1140"
              summary: Events of a arrive minutes old, so an outage would not page
              description: >-
                300 new events in 5 minutes were 1 to 10 minutes old on arrival, and the 5m window holds 0 results.
                The clock that sets their `time` is slow, or they wait in a queue before they reach payrate.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentEventsOld.md
              dashboard_url: *dashboard
              evidence_url: *evidence
