# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Alerts about a channel other than PaymentChannelDegraded. They are routed to the channel's owner.
groups:
  - name: payrate-channels
    interval: 30s
    rules:
      - alert: PaymentUnrecognizedStatus
        expr: |
          ((
            max without (instance, pod, node) (last_over_time(payrate_unrecognized_status_total[30m]))
              - max without (instance, pod, node) (last_over_time(payrate_unrecognized_status_total[6h] offset 30m)) >= 0
            or max without (instance, pod, node) (last_over_time(payrate_unrecognized_status_total[30m]))
          ) > 0) * ignoring (owner, status) group_left (owner) channel:payrate_channel_info:max
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.channel }} sent a status that is not mapped: {{ $labels.status }}"
          description: >-
            Such orders count as unknown, never as failures. Map the code under `statuses` in the config.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentUnrecognizedStatus.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # Events over a day old, such as the end of a refund period, are routine and do not indicate lag.
      - record: channel:payrate_late_events:increase5m
        expr: |
          sum without (age) (
            max without (instance, pod, node) (increase(payrate_late_events_total[5m]))
              or -max without (instance, pod, node) (increase(payrate_events_total{age="older"}[5m]))
          )

      # Providers resend for a day, so a few late events are normal.
      - alert: PaymentEventsLate
        expr: |
          (
            channel:payrate_late_events:increase5m >= 5
              unless channel:payrate_late_events:increase5m
                < 0.1 * sum without (age) (max without (instance, pod, node) (increase(payrate_events_total{age!="older"}[5m])))
              # A backlog has its own alert.
              unless min without (instance, pod, node, window) (min_over_time(payrate_window_completeness_ratio{window="5m"}[5m])) < 0.9
              # So have events that are too old to count.
              unless (
                max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[5m]))
                  - max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[6h] offset 5m)) >= 0
                or max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[5m]))
              ) >= 0.5 * channel:payrate_late_events:increase5m
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 300" | first | value | printf "%.0f" }}'
          summary: "Events of {{ $labels.channel }} arrive over 10 minutes late"
          description: >-
            {{ $value | printf "%.0f" }} late events in 5 minutes. They miss the windows that page. Look for a backlog upstream, or a wrong time zone in `time`.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentEventsLate.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentEventsTooOld
        expr: |
          ((
            max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[30m]))
              - max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[6h] offset 30m)) >= 0
            or max without (instance, pod, node) (last_over_time(payrate_too_old_events_total[30m]))
          ) > 0) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Events of {{ $labels.channel }} are too old to count"
          description: >-
            Events in 30 minutes that were older than the order retention: {{ $value | printf "%.0f" }}. They are in no count. Look for a replay, a long backlog, or a wrong `time`.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentEventsTooOld.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

  - name: payrate-storm
    interval: 5s
    rules:
      # Prometheus runs a description's queries for each page at each evaluation. In an alert storm, this replaces most of them.
      # It has only pages that already fire, so each page is first sent with its full description.
      - record: channel:payrate_storm_failures:count1m
        expr: |
          max without (instance, pod, node, window, outcome) (payrate_orders{window="1m", outcome="fail"} > 0)
            and group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentChannelDegraded|PaymentSubchannelDegraded", alertstate="firing"})
            and on () count(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentChannelDegraded|PaymentSubchannelDegraded", alertstate="firing"})) > 100
