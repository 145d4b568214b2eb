# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Without a chat bot in the config, these metrics are absent and nothing here fires.
groups:
  - name: payrate-delivery
    interval: 15s
    rules:
      # Counters are per process, hence the sum. A single failure leaves its range before `for` elapses.
      - alert: PayrateChatFailing
        expr: |
          sum without (instance, pod, node, result) (
            increase(payrate_chat_notifications_total{result="failed"}[1m])
            or increase(payrate_chat_notifications_total{result="refused"}[10m])
          ) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate cannot deliver to the robot {{ $labels.robot }}
          description: >-
            Pages to this group do not arrive. payrate's log gives the robot's answer.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateChatFailing.md"

      # The other exporters keep PayrateExporterDown from firing, but only this one relays.
      - alert: PayrateChatRelayDown
        expr: |
          group without (instance, pod, node) (payrate_chat_relay_info)
          and on (job, relay) label_replace(up == 0, "relay", "$1", "instance", "(.*)")
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: The payrate that relays to group robots, {{ $labels.relay }}, does not answer
          description: >-
            Group robots get no pages until it is back.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateChatRelayDown.md"
