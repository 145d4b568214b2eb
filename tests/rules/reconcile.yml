rule_files: [../../alert_rules/reconcile.yml]
evaluation_interval: 30s
tests:
  - name: drift that two exporters report is one alert, until it is repaired
    interval: 1m
    input_series:
      - {series: 'payrate_reconcile_drift_orders{namespace="ns", instance="a"}', values: 0x4 1200000x15 0x5}
      - {series: 'payrate_reconcile_drift_orders{namespace="ns", instance="b"}', values: 0x4 1200000x15 0x5}
      - series: 'payrate_reconcile_worst_drift_info{namespace="other", channel="x", day="2027-01-01", outcome="fail"}'
        values: 1x20
      - series: 'payrate_reconcile_worst_drift_info{namespace="ns", channel="c", day="2027-01-02", outcome="success"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 8m, alertname: PayrateLedgerDrift}
      - eval_time: 15m
        alertname: PayrateLedgerDrift
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns}
            exp_annotations:
              earliest_end: "900"
              summary: payrate's counts differ from the books
              description: >-
                The ledger is off by 1200000 orders. The largest gap is in c on 2027-01-02, outcome success.
                The monitor or the file is wrong, not the channel.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateLedgerDrift.md
      - {eval_time: 22m, alertname: PayrateLedgerDrift}

  - name: the last run passes 36 hours of age at minute 10, and another comes at minute 21
    interval: 1m
    input_series:
      - {series: 'payrate_reconcile_last_run_timestamp_seconds{instance="a"}', values: -129000x20 1260x5}
      - {series: 'payrate_reconcile_last_run_timestamp_seconds{instance="b"}', values: -129000x20 1260x5}
    alert_rule_test:
      - {eval_time: 9m, alertname: PayrateReconcileMissed}
      - eval_time: 11m
        alertname: PayrateReconcileMissed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              earliest_end: "660"
              summary: payrate has not been checked against the books
              description: No run of payrate reconcile has finished for over 36 hours, so wrong counts would go unnoticed.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateReconcileMissed.md
      - {eval_time: 22m, alertname: PayrateReconcileMissed}

  - name: never run
    interval: 1m
    input_series:
      - {series: payrate_redis_up, values: 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: PayrateReconcileMissed}
