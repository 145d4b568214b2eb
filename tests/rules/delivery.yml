rule_files: [../../alert_rules/delivery.yml]
evaluation_interval: 15s
tests:
  - name: a transient failure does not alert, and persistent failures on two replicas alert once
    interval: 15s
    input_series:
      - {series: 'payrate_chat_notifications_total{namespace="ns", instance="a", robot="o/wecom", result="failed"}', values: 0x4 1x20 2+1x20}
      - {series: 'payrate_chat_notifications_total{namespace="ns", instance="b", robot="o/wecom", result="failed"}', values: 0x25 1+1x20}
      - {series: 'payrate_chat_notifications_total{namespace="ns", instance="a", robot="o/wecom", result="delivered"}', values: 0+1x46}
    alert_rule_test:
      - {eval_time: 2m, alertname: PayrateChatFailing}
      - {eval_time: 2m15s, alertname: PayrateChatFailing}
      - {eval_time: 2m30s, alertname: PayrateChatFailing}
      - eval_time: 8m
        alertname: PayrateChatFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, robot: o/wecom}
            exp_annotations:
              earliest_end: "480"
              <<: &failing
                summary: payrate cannot deliver to the robot o/wecom
                description: Pages to this group do not arrive. payrate's log gives the robot's answer.
                runbook_url: http://127.0.0.1:9810/runbooks/PayrateChatFailing.md

  - name: one permanent failure alerts
    interval: 15s
    input_series:
      - {series: 'payrate_chat_notifications_total{namespace="ns", robot="o/wecom", result="refused"}', values: 0x4 1x60}
    alert_rule_test:
      - eval_time: 3m
        alertname: PayrateChatFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, robot: o/wecom}
            exp_annotations: {<<: *failing, earliest_end: "180"}
      - {eval_time: 13m, alertname: PayrateChatFailing}

  - name: of three exporters, only the one that relays matters
    interval: 15s
    input_series:
      - {series: 'payrate_chat_relay_info{job="payrate", instance="c:1", relay="a:1"}', values: 1x30}
      - {series: 'up{job="payrate", instance="a:1"}', values: 1x12 0x18}
      - {series: 'up{job="payrate", instance="b:1"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: PayrateChatRelayDown}
      - eval_time: 5m
        alertname: PayrateChatRelayDown
        exp_alerts:
          - exp_labels: {severity: critical, job: payrate, relay: "a:1"}
            exp_annotations:
              earliest_end: "300"
              summary: The payrate that relays to group robots, a:1, does not answer
              description: Group robots get no pages until it is back.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateChatRelayDown.md
