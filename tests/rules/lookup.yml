rule_files: [../../alert_rules/lookup.yml]
evaluation_interval: 30s
tests:
  - name: occasional failures do not alert, and an outage on two exporters alerts once
    interval: 1m
    input_series:
      - {series: 'payrate_lookups_total{namespace="ns", instance="a", result="confirmed"}', values: 0+10x20 200x30}
      - {series: 'payrate_lookups_total{namespace="ns", instance="a", result="failed"}', values: 0+2x50}
      - {series: 'payrate_lookups_total{namespace="ns", instance="b", result="failed"}', values: 0+2x50}
    alert_rule_test:
      - {eval_time: 25m, alertname: PayrateLookupsFailing}
      - eval_time: 40m
        alertname: PayrateLookupsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns}
            exp_annotations:
              earliest_end: "2400"
              <<: &failing
                summary: payrate cannot check orders with the order service
                description: Most lookups fail, or too many wait. Events still count, and in a conflict the strongest outcome stands.
                runbook_url: http://127.0.0.1:9810/runbooks/PayrateLookupsFailing.md

  - name: one order that the service does not know
    interval: 1m
    input_series:
      - {series: 'payrate_lookups_total{result="confirmed"}', values: 0x20}
      - {series: 'payrate_lookups_total{result="not_found"}', values: 0x5 1x15}
    alert_rule_test:
      - {eval_time: 13m, alertname: PayrateLookupsFailing}

  - name: full queues on two channels are one alert
    interval: 1m
    input_series:
      - {series: 'payrate_lookups_dropped_total{namespace="ns", channel="a"}', values: 0+5x20}
      - {series: 'payrate_lookups_dropped_total{namespace="ns", channel="b"}', values: 0+5x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: PayrateLookupsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns}
            exp_annotations: {<<: *failing, earliest_end: "600"}
