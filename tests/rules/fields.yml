rule_files: [../../alert_rules/page.yml, ../../alert_rules/fields.yml]
evaluation_interval: 1m
tests:
  - name: only failures carry the issuer, and every order carries the method
    interval: 1m
    input_series:
      - &info {series: 'payrate_channel_info{channel="c", owner="o"}', values: 1x20}
      - &corrections {series: 'payrate_corrections_total{channel="c"}', values: 0x20}
      - {series: 'payrate_orders{channel="c", window="1h", outcome="success"}', values: 290x10}
      - {series: 'payrate_orders{channel="c", window="1h", outcome="fail"}', values: 10x10}
      - {series: 'payrate_slice_orders{channel="c", dimension="issuer", value="a", window="1h", outcome="fail"}', values: 6x10}
      - {series: 'payrate_slice_orders{channel="c", dimension="issuer", value="b", window="1h", outcome="fail"}', values: 4x10}
      - {series: 'payrate_slice_orders{channel="c", dimension="method", value="card", window="1h", outcome="success"}', values: 290x10}
      - {series: 'payrate_slice_orders{channel="c", dimension="method", value="upi", window="1h", outcome="fail"}', values: 10x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: PaymentFieldOnlyOnFailures}
      - eval_time: 5m
        alertname: PaymentFieldOnlyOnFailures
        exp_alerts:
          - exp_labels: {severity: warning, channel: c, owner: o, dimension: issuer}
            exp_annotations:
              earliest_end: "2100"
              summary: Only failures of c carry the field issuer
              description: >-
                10 failures of the last hour have issuer, and successes do not.
                Its success ratios are too low, and cannot page. Send it with every result.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentFieldOnlyOnFailures.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=c
              evidence_url: http://127.0.0.1:9810/channel?name=c

  - name: the only named bank pages, and has had no success in the 1h window
    interval: 1m
    input_series:
      - *info
      - *corrections
      - {series: 'payrate_orders{channel="c", window="1h", outcome="success"}', values: 1000x20}
      - {series: 'payrate_orders{channel="c", window="1h", outcome="fail"}', values: 50x20}
      - {series: 'payrate_orders{channel="c", subchannel="bank", window="1h", outcome="fail"}', values: 50x20}
      - {series: 'payrate_orders{channel="c", subchannel="bank", window="1h", outcome="success"}', values: 3x5 0x15}
      - series: 'ALERTS{alertname="PaymentSubchannelDegraded", alertstate="firing", severity="earlier", channel="c", subchannel="bank", owner="o"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 20m, alertname: PaymentFieldOnlyOnFailures}
