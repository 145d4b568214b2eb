# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Alerts about failovers. None of these becomes an incident or inhibits another alert.
# Each tolerates a few failed scrapes.
groups:
  - name: payrate-failover
    interval: 5s
    rules:
      - alert: PaymentFailoverProposed
        expr: |
          max without (instance, pod, node, state, backup) (payrate_failover_info{state="proposed"})
            * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        keep_firing_for: 15s
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "A failover of {{ $labels.channel }} waits for approval"
          description: >-
            {{ $series := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "__name__" "alertname" "alertgroup" "severity") }}{{ $series = printf "%s%s=%q," $series $name $label_value }}{{ end }}{{ end }}{{ $backup := "A backup" -}}
            {{ with printf `payrate_failover_info{%sstate="proposed"}` $series | query }}{{ $backup = . | first | label "backup" }}{{ end -}}
            {{ $backup }} can take its traffic. Nothing moves until a person approves.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverProposed.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentFailoverBlocked
        expr: |
          max without (instance, pod, node, state, backup) (payrate_failover_info{state="blocked"})
            * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        keep_firing_for: 15s
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "No backup can take the traffic of {{ $labels.channel }}"
          description: >-
            {{ $series := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "__name__" "alertname" "alertgroup" "severity") }}{{ $series = printf "%s%s=%q," $series $name $label_value }}{{ end }}{{ end }}{{ range printf `max by (backup, cause) (payrate_failover_obstacle_info{%s})` $series | query | sortByLabel "backup" }}
            {{- if eq .Labels.cause "sick" }}{{ .Labels.backup }} is failing too.
            {{- else if eq .Labels.cause "paging" }}{{ .Labels.backup }} is paging.
            {{- else if eq .Labels.cause "full" }}{{ .Labels.backup }} has no room.
            {{- else if eq .Labels.cause "drained" }}{{ .Labels.backup }} is drained or only partly restored.
            {{- else if eq .Labels.cause "maintenance" }}{{ .Labels.backup }} is in maintenance.
            {{- else if eq .Labels.cause "idle" }}{{ .Labels.backup }} is idle, and so unverified.
            {{- else if eq .Labels.cause "unsure" }}{{ .Labels.backup }} has too few orders to be sure.
            {{- else if eq .Labels.cause "incomplete" }}{{ .Labels.backup }} has gaps in its data.
            {{- else }}{{ .Labels.backup }} does not qualify.{{ end }}
            {{ end }}A failover is proposed as soon as a backup qualifies.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverBlocked.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # A push that is still pending counts too: the process that held its lease may have exited.
      - alert: PaymentFailoverPushFailing
        expr: |
          max without (instance, pod, node, request, state) (payrate_failover_request_info{request="push"})
            * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        for: 15s
        keep_firing_for: 15s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "The approved weight of {{ $labels.channel }} has not reached the routing system"
          description: >-
            Its traffic has not moved. payrate keeps trying; if it is urgent, set the weight by hand.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverPushFailing.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentFailoverTicketFailing
        expr: |
          max without (instance, pod, node, request, state) (payrate_failover_request_info{request="ticket"})
            * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        for: 1m
        keep_firing_for: 15s
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "The ticket for the failover of {{ $labels.channel }} could not be filed"
          description: >-
            payrate keeps trying. Approval does not wait for the ticket.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverTicketFailing.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # Replaces PaymentChannelDegraded. Alertmanager's repeat_interval provides the reminders.
      - alert: PaymentFailoverDrained
        expr: max without (instance, pod, node) (payrate_failover_weight_ratio) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        keep_firing_for: 15s
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.channel }} is drained, or not yet fully restored"
          description: >-
            It has {{ $value | humanizePercentage }} of its weight, and does not page for low traffic. Draining ends its page, which is no sign of recovery. It comes back only in approved steps.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverDrained.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # A drained channel cannot fire PaymentChannelDegraded, so one that still gets orders needs this alert.
      - alert: PaymentFailoverIneffective
        expr: |
          (
            sum without (window, outcome) (max without (instance, pod, node) (payrate_orders{subchannel="", window="1m", outcome=~"success|fail|pending"} and ignoring (window, outcome) payrate_failover_weight_ratio == 0))
              >= clamp_min(0.2 * 60 * sum without (backup) (max without (instance, pod, node) (payrate_failover_diverted_orders_per_second)), 5)
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        for: 3m
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.channel }} is drained, but still gets orders"
          description: >-
            {{ $value | printf "%.0f" }} in the last minute. The routing system does not act on its weight of 0.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverIneffective.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # The backup's own alert reaches its owner. This one is for the other owner, if there is one.
      - alert: PaymentFailoverBackupDegraded
        expr: |
          max without (instance, pod, node) (payrate_failover_diverted_orders_per_second) * ignoring (owner, backup) group_left (owner) channel:payrate_channel_info:max
            and ignoring (channel, owner) group without (alertname, alertstate, alertgroup, severity, channel) (label_replace(
              ALERTS{alertname=~"Payment.+", alertname!~"PaymentFailover.+", severity="critical", alertstate="firing", subchannel=""},
              "backup", "$1", "channel", "(.*)"
            ))
            unless ignoring (channel) group without (alertname, alertstate, alertgroup, severity, channel) (label_replace(
              ALERTS{alertname=~"Payment.+", alertname!~"PaymentFailover.+", severity="critical", alertstate="firing", subchannel=""},
              "backup", "$1", "channel", "(.*)"
            ))
        keep_firing_for: 15s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time() + 15" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.backup }} is failing while it carries the traffic of {{ $labels.channel }}"
          description: >-
            Its owner is paged too. Decide together where the traffic goes.
          failover_url: "http://127.0.0.1:9810/failover?channel={{ $labels.channel | urlquery }}"
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFailoverBackupDegraded.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"
