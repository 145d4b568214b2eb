rule_files: [../../alert_rules/page.yml, ../../alert_rules/channels.yml]
evaluation_interval: 30s
tests:
  - name: one unmapped status, once, on two replicas
    interval: 15s
    input_series:
      - &info {series: 'payrate_channel_info{channel="a b", owner="o", instance="a"}', values: 1x240}
      - {series: 'payrate_unrecognized_status_total{channel="a b", status="NEW", instance="a"}', values: _x8 1x232}
      - {series: 'payrate_unrecognized_status_total{channel="a b", status="NEW", instance="b"}', values: _x8 1x232}
    alert_rule_test:
      - {eval_time: 1m, alertname: PaymentUnrecognizedStatus}
      - eval_time: 3m
        alertname: PaymentUnrecognizedStatus
        exp_alerts:
          - exp_labels: {severity: warning, channel: a b, owner: o, status: NEW}
            exp_annotations:
              earliest_end: "180"
              summary: "a b sent a status that is not mapped: NEW"
              description: Such orders count as unknown, never as failures. Map the code under `statuses` in the config.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentUnrecognizedStatus.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=a+b
              evidence_url: http://127.0.0.1:9810/channel?name=a+b
      - {eval_time: 40m, alertname: PaymentUnrecognizedStatus}

  - name: a fifth of the events become late
    interval: 15s
    input_series:
      - *info
      - {series: 'payrate_events_total{channel="a b", age="15s"}', values: 0+40x80}
      - {series: 'payrate_events_total{channel="a b", age="1d"}', values: 0x20 10+10x60}
      - {series: 'payrate_events_total{channel="a b", age="older"}', values: 0x80}
      - {series: 'payrate_late_events_total{channel="a b"}', values: 0x20 10+10x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: PaymentEventsLate}
      - eval_time: 15m
        alertname: PaymentEventsLate
        exp_alerts:
          - exp_labels: {severity: warning, channel: a b, owner: o}
            exp_annotations:
              earliest_end: "1200"
              summary: Events of a b arrive over 10 minutes late
              description: >-
                200 late events in 5 minutes. They miss the windows that page.
                Look for a backlog upstream, or a wrong time zone in `time`.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentEventsLate.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=a+b
              evidence_url: http://127.0.0.1:9810/channel?name=a+b

  - name: events that are 90 days old do not count as lag
    interval: 15s
    input_series:
      - *info
      - {series: 'payrate_events_total{channel="a b", age="15s"}', values: 0+4x80}
      - {series: 'payrate_events_total{channel="a b", age="older"}', values: 0+40x80}
      - {series: 'payrate_late_events_total{channel="a b"}', values: 0+40x80}
    alert_rule_test:
      - {eval_time: 15m, alertname: PaymentEventsLate}

  - name: the first too-old event, and later ones, on two replicas
    interval: 1m
    input_series:
      - {series: 'payrate_channel_info{channel="a b", owner="o", instance="a"}', values: 1x80}
      - {series: 'payrate_too_old_events_total{channel="a b", instance="a"}', values: _x2 1x37 4x39}
      - {series: 'payrate_too_old_events_total{channel="a b", instance="b"}', values: _x2 1x37 4x39}
    alert_rule_test:
      - {eval_time: 1m, alertname: PaymentEventsTooOld}
      - eval_time: 3m
        alertname: PaymentEventsTooOld
        exp_alerts:
          - exp_labels: {severity: warning, channel: a b, owner: o}
            exp_annotations:
              earliest_end: "180"
              summary: Events of a b are too old to count
              description: >-
                Events in 30 minutes that were older than the order retention: 1. They are in no count.
                Look for a replay, a long backlog, or a wrong `time`.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentEventsTooOld.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=a+b
              evidence_url: http://127.0.0.1:9810/channel?name=a+b
      - {eval_time: 35m, alertname: PaymentEventsTooOld}
      - eval_time: 42m
        alertname: PaymentEventsTooOld
        exp_alerts:
          - exp_labels: {severity: warning, channel: a b, owner: o}
            exp_annotations:
              earliest_end: "2520"
              summary: Events of a b are too old to count
              description: >-
                Events in 30 minutes that were older than the order retention: 3. They are in no count.
                Look for a replay, a long backlog, or a wrong `time`.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentEventsTooOld.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=a+b
              evidence_url: http://127.0.0.1:9810/channel?name=a+b
      - {eval_time: 75m, alertname: PaymentEventsTooOld}

  - name: events that are 3 hours old, under a retention of 2 hours, raise one alert
    interval: 15s
    input_series:
      - *info
      - {series: 'payrate_events_total{channel="a b", age="15s"}', values: 0+4x80}
      - {series: 'payrate_events_total{channel="a b", age="1d"}', values: 0x19 1000x60}
      - {series: 'payrate_late_events_total{channel="a b"}', values: 0x19 1000x60}
      - {series: 'payrate_too_old_events_total{channel="a b"}', values: _x20 1000x60}
    alert_rule_test:
      - {eval_time: 8m, alertname: PaymentEventsLate}
      - {eval_time: 12m, alertname: PaymentEventsLate}
      - eval_time: 8m
        alertname: PaymentEventsTooOld
        exp_alerts:
          - exp_labels: {severity: warning, channel: a b, owner: o}
            exp_annotations:
              earliest_end: "480"
              summary: Events of a b are too old to count
              description: >-
                Events in 30 minutes that were older than the order retention: 1000. They are in no count.
                Look for a replay, a long backlog, or a wrong `time`.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentEventsTooOld.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=a+b
              evidence_url: http://127.0.0.1:9810/channel?name=a+b
