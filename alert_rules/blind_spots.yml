# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Outages that the realtime ratio cannot detect. docs/design/blind-spots.md explains them.
groups:
  # page.yml has the test, and its recordings.
  - name: payrate-surges
    interval: 5s
    rules:
      - alert: PaymentUnknownSurge
        expr: |
          group without (outcome) (
            outcome:payrate_page:trigger{outcome=~"unknown"}
            or last_over_time(outcome:payrate_page:trigger{outcome=~"unknown"}[14s])
            or outcome:payrate_page:state{outcome=~"unknown"} == 1
          ) * ignoring (owner, subchannel) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentUnknownSurge", alertstate="firing"})
            and ignoring (owner, outcome) outcome:payrate_page:state{outcome=~"unknown"} == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Orders of {{ with $labels.subchannel }}{{ . }} on {{ end }}{{ $labels.channel }} end with an unknown status"
          description: >-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $count_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome=~"unknown"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (1 / (1 / payrate_expected_ratio{%s,window="5m",outcome=~"unknown"} - 1))) * 300 * max by (subchannel) (payrate_recent_paid_orders_per_second{%[1]s})` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_paid_5m := "?" }}{{- range printf `300 * payrate_recent_paid_orders_per_second{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $count_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome=~"unknown"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            Orders unknown in the last 5 minutes: {{ $count_5m }}, usually {{ $expected_5m }}. Paid: {{ $paid_5m }}, usually {{ $expected_paid_5m }}. In the last hour: {{ $count_1h }} unknown, {{ $paid_1h }} paid.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentUnknownSurge.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentOrdersStuck
        expr: |
          group without (outcome) (
            outcome:payrate_page:trigger{outcome=~"pending"}
            or last_over_time(outcome:payrate_page:trigger{outcome=~"pending"}[14s])
            or outcome:payrate_page:state{outcome=~"pending"} == 1
          ) * ignoring (owner, subchannel) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentOrdersStuck", alertstate="firing"})
            and ignoring (owner, outcome) outcome:payrate_page:state{outcome=~"pending"} == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Orders of {{ with $labels.subchannel }}{{ . }} on {{ end }}{{ $labels.channel }} are stuck pending"
          description: >-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $count_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome=~"pending"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (1 / (1 / payrate_expected_ratio{%s,window="5m",outcome=~"pending"} - 1))) * 300 * max by (subchannel) (payrate_recent_paid_orders_per_second{%[1]s})` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_paid_5m := "?" }}{{- range printf `300 * payrate_recent_paid_orders_per_second{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $count_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome=~"pending"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            Orders pending in the last 5 minutes: {{ $count_5m }}, usually {{ $expected_5m }}. Paid: {{ $paid_5m }}, usually {{ $expected_paid_5m }}. In the last hour: {{ $count_1h }} pending, {{ $paid_1h }} paid.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentOrdersStuck.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentDeclineSurge
        expr: |
          group without (outcome) (
            outcome:payrate_page:trigger{outcome=~"declined|closed"}
            or last_over_time(outcome:payrate_page:trigger{outcome=~"declined|closed"}[14s])
            or outcome:payrate_page:state{outcome=~"declined|closed"} == 1
          ) * ignoring (owner, subchannel) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentDeclineSurge", alertstate="firing"})
            and ignoring (owner, outcome) outcome:payrate_page:state{outcome=~"declined|closed"} == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Orders of {{ with $labels.subchannel }}{{ . }} on {{ end }}{{ $labels.channel }} are declined or closed instead of paid"
          description: |-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $count_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome=~"declined|closed"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (1 / (1 / payrate_expected_ratio{%s,window="5m",outcome=~"declined|closed"} - 1))) * 300 * max by (subchannel) (payrate_recent_paid_orders_per_second{%[1]s})` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_5m := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_paid_5m := "?" }}{{- range printf `300 * payrate_recent_paid_orders_per_second{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_paid_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $count_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome=~"declined|closed"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $paid_1h := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="1h",outcome="success"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $paid_1h = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            Orders declined or closed in the last 5 minutes: {{ $count_5m }}, usually {{ $expected_5m }}. Paid: {{ $paid_5m }}, usually {{ $expected_paid_5m }}. In the last hour: {{ $count_1h }} declined or closed, {{ $paid_1h }} paid.
            {{- with printf `sort_desc(topk(3, max by (reason) (payrate_declines_total{%s} - (payrate_declines_total{%[1]s} offset 5m or 0 * payrate_declines_total{%[1]s} and ignoring (reason, owner) payrate_channel_info{%[1]s} offset 5m or min_over_time(payrate_declines_total{%[1]s}[5m]))) > 0))` $channel | query }}
              {{- $list := "" }}{{ $separator := "" }}
              {{- range . }}{{ $list = printf "%s%s%s (%s)" $list $separator .Labels.reason (printf "%.0f" .Value) }}{{ $separator = ", " }}{{ end }}
            Top decline reasons in 5m, including orders paid since: {{ $list }}.
            {{- end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentDeclineSurge.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

  - name: payrate-blind-spots
    interval: 15s
    rules:
      # 1. Traffic.

      # A window is excluded if it is incomplete, or overlaps the channel's maintenance or a time below its full weight.
      - record: window:payrate_traffic:orders
        expr: |
          sum without (outcome) (max without (instance, pod, node) (last_over_time(payrate_orders{subchannel="", window=~"1m|5m|1h"}[40s])))
          and max without (instance, pod, node) (last_over_time(payrate_window_completeness_ratio[40s])) >= 0.9
          unless max without (instance, pod, node) (last_over_time(payrate_maintenance_ratio{subchannel=""}[40s]))
          unless ignoring (window) max without (instance, pod, node) (last_over_time(payrate_failover_weight_ratio[6m]))
          unless label_replace(max without (instance, pod, node) (last_over_time(payrate_failover_weight_ratio[1h])), "window", "1h", "", "")

      # The learned volume for this time of day, or else the recent one, less the fraction of the subchannels in maintenance.
      - record: window:payrate_traffic:expected
        expr: |
          (
            label_replace(60 * max without (instance, pod, node) (min_over_time(payrate_usual_orders_per_second[5m])), "window", "1m", "", "")
            or label_replace(300 * max without (instance, pod, node) (min_over_time(payrate_usual_orders_per_second[5m])), "window", "5m", "", "")
            or label_replace(3600 * max without (instance, pod, node) (min_over_time(payrate_usual_orders_per_second[1h])), "window", "1h", "", "")
            or label_replace(60 * max without (instance, pod, node) (last_over_time(payrate_recent_orders_per_second{subchannel=""}[40s])), "window", "1m", "", "")
            or label_replace(300 * max without (instance, pod, node) (last_over_time(payrate_recent_orders_per_second{subchannel=""}[40s])), "window", "5m", "", "")
          ) * clamp_min(1 - (
            sum without (subchannel) (
              max without (instance, pod, node) (last_over_time(payrate_maintenance_ratio{subchannel!=""}[40s])) ^ 0 * ignoring (window) group_left () max without (instance, pod, node) (last_over_time(payrate_recent_orders_per_second{subchannel!=""}[40s]))
            ) / ignoring (window) group_left () (max without (instance, pod, node) (last_over_time(payrate_recent_orders_per_second{subchannel=""}[40s])) > 0)
            or group without (subchannel) (max without (instance, pod, node) (last_over_time(payrate_maintenance_ratio{subchannel!=""}[40s])))
            or 0 * window:payrate_traffic:orders
          ), 0)

      # Events that arrive too old for the window count as traffic. Duplicates do not.
      - record: window:payrate_traffic:low
        expr: |
          window:payrate_traffic:orders + 1e-06 < 0.4 * window:payrate_traffic:expected
          unless (
            label_replace(sum without (age) (max without (instance, pod, node) (increase(payrate_events_total{age=~"1m|10m|1d"}[1m]))) - max without (instance, pod, node) (increase(payrate_duplicate_events_total[1m])), "window", "1m", "", "")
            or label_replace(sum without (age) (max without (instance, pod, node) (increase(payrate_events_total{age=~"10m|1d"}[5m]))) - max without (instance, pod, node) (increase(payrate_duplicate_events_total[5m])), "window", "5m", "", "")
            or label_replace(sum without (age) (max without (instance, pod, node) (increase(payrate_events_total{age=~"1d"}[1h]))) - max without (instance, pod, node) (increase(payrate_duplicate_events_total[1h])), "window", "1h", "", "")
          ) >= 0.3 * window:payrate_traffic:expected

      # The Poisson form of the test.
      - record: channel:payrate_traffic:lost
        expr: |
          group without (window) (
            (window:payrate_traffic:low * ln(window:payrate_traffic:low / window:payrate_traffic:expected) - window:payrate_traffic:low + window:payrate_traffic:expected)
              / (2 + window:payrate_traffic:expected * 0.1 ^ 2) > 12
            and (
              window:payrate_traffic:low <= 0.1 * window:payrate_traffic:expected
              or window:payrate_traffic:low <= 0.25 * window:payrate_traffic:expected and ignoring (window) max without (instance, pod, node) (last_over_time(payrate_usual_orders_per_second[40s]))
            )
            # The last hour counts only while the last 5 minutes are low, and only if it had no page.
            unless (window:payrate_traffic:low{window="1h"} unless ignoring (window) (window:payrate_traffic:low{window="5m"} unless ignoring (window) group without (alertname, alertstate, alertgroup, severity, owner) (last_over_time(ALERTS{alertname=~"PaymentChannelDegraded|PaymentUnknownSurge|PaymentOrdersStuck|PaymentDeclineSurge|PaymentTrafficLow", alertstate="firing"}[1h]))))
          )
          # The recent volume of a backup is too high after a failback.
          unless (group without (instance, pod, node, backup) (label_replace(group without (channel) (last_over_time(payrate_failover_diverted_orders_per_second[1h])), "channel", "$1", "backup", "(.*)"))
            unless group without (instance, pod, node, backup) (label_replace(group without (channel) (payrate_failover_diverted_orders_per_second), "channel", "$1", "backup", "(.*)")) unless max without (instance, pod, node) (last_over_time(payrate_usual_orders_per_second[40s])))
          # History was loaded, but no sender is connected yet.
          unless sum without (instance, pod, node, age) (payrate_events_total) == 0

      - alert: PaymentTrafficLow
        expr: |
          (
            channel:payrate_traffic:lost
            unless group without (alertname, alertstate, alertgroup, severity, owner) (last_over_time(ALERTS{alertname=~"PaymentChannelDegraded|PaymentUnknownSurge|PaymentOrdersStuck|PaymentDeclineSurge", alertstate="firing"}[5m]))
            or group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentTrafficLow", alertstate="firing"})
              unless ignoring (window) (window:payrate_traffic:orders{window="5m"} >= 3 and window:payrate_traffic:expected unless window:payrate_traffic:low
                unless ignoring (window) (window:payrate_traffic:low{window="1m"} and window:payrate_traffic:expected >= 10))
              unless max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[45s] offset 15s)) == 0
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) (
            group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentTrafficLow", alertstate="firing"})
            unless ignoring (channel, owner, window) max without (instance, pod, node) (payrate_window_completeness_ratio{window="1h"}) >= 0.9
            unless ignoring (owner) channel:payrate_channel_info:max
          )
        for: 1m
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "Traffic of {{ $labels.channel }} is gone or far under the usual"
          description: >-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $count_1m := "?" }}{{- range printf `window:payrate_traffic:orders{%s,window="1m"}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_1m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_1m := "?" }}{{- range printf `window:payrate_traffic:expected{%s,window="1m"}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_1m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $count_5m := "?" }}{{- range printf `window:payrate_traffic:orders{%s,window="5m"}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $count_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $expected_5m := "?" }}{{- range printf `window:payrate_traffic:expected{%s,window="5m"}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $expected_5m = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            Orders in the last minute: {{ $count_1m }}, usually {{ $expected_1m }} or more. In 5 minutes: {{ $count_5m }}, usually {{ $expected_5m }} or more.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentTrafficLow.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

  - name: payrate-blind-spot-warnings
    interval: 30s
    rules:
      # 2. The paid ratio. PaymentChannelDegraded covers failures, and pending orders may yet be paid.

      - record: channel:payrate_paid:ratio5m
        expr: |
          sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome="success"} or payrate_orders{subchannel="", window="5m", outcome="success"})) / (sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome!~"fail|pending"} or payrate_orders{subchannel="", window="5m", outcome!~"fail|pending"})) > 0)
          and ignoring (window) max without (instance, pod, node) (payrate_window_completeness_ratio{window="5m"}) >= 0.9
          unless ignoring (window) max without (instance, pod, node) (payrate_maintenance_ratio{subchannel="", window="5m"})

      # The learned threshold, or else one under the channel's level so far.
      - record: channel:payrate_paid:threshold
        expr: |
          max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="overall", statistic="mean"}[40s])) - clamp_min(
            2 * (max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="overall", statistic="mean"}[40s])) - max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="overall", statistic="p5"}[40s]))), 0.1
          ) and max without (instance, pod, node) (last_over_time(payrate_baseline_observations{subchannel=""}[40s])) >= 24
          or 1 / (1 + sum without (window, outcome) (
            1 / (1 / max without (instance, pod, node) (last_over_time(payrate_expected_ratio{subchannel="", window="5m", outcome=~"declined|closed|unknown"}[40s])) - 1)
          )) - 0.15

      - alert: PaymentOverallRatioLow
        expr: |
          (
            (channel:payrate_paid:threshold - channel:payrate_paid:ratio5m) * sqrt(sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome!~"fail|pending"} or payrate_orders{subchannel="", window="5m", outcome!~"fail|pending"}))) > 2
            unless group without (alertname, alertstate, alertgroup, severity, owner) (last_over_time(ALERTS{alertname=~"PaymentChannelDegraded|PaymentUnknownSurge|PaymentOrdersStuck|PaymentDeclineSurge|PaymentTrafficLow", alertstate="firing"}[5m]))
            or group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentOverallRatioLow", alertstate="firing"})
              unless ignoring (window) (channel:payrate_paid:ratio5m > (channel:payrate_paid:threshold or 0 * channel:payrate_paid:ratio5m) and sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome!~"fail|pending"} or payrate_orders{subchannel="", window="5m", outcome!~"fail|pending"})) >= 10)
              unless max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[45s] offset 15s)) == 0
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) (
            group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentOverallRatioLow", alertstate="firing"})
            unless ignoring (channel, owner, window) max without (instance, pod, node) (payrate_window_completeness_ratio{window="1h"}) >= 0.9
            unless ignoring (owner) channel:payrate_channel_info:max
          )
        for: 3m
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 120" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.channel }} gets fewer of its orders paid than usual"
          description: |-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $ratio := "?" }}{{- range printf `channel:payrate_paid:ratio5m{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $ratio = .Value | humanizePercentage }}{{ end }}{{ end -}}
            {{- $total := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome!~"fail|pending"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $total = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $threshold := "?" }}{{- range printf `channel:payrate_paid:threshold{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $threshold = .Value | humanizePercentage }}{{ end }}{{ end -}}
            {{ $ratio }} of the {{ $total }} orders that were paid, declined, closed or unknown in 5 minutes were paid. Usually it is over {{ $threshold }}.
            {{- with printf `sort_desc(topk(3, max by (reason) (payrate_declines_total{%s} - (payrate_declines_total{%[1]s} offset 5m or 0 * payrate_declines_total{%[1]s} and ignoring (reason, owner) payrate_channel_info{%[1]s} offset 5m or min_over_time(payrate_declines_total{%[1]s}[5m]))) > 0))` $channel | query }}
              {{- $list := "" }}{{ $separator := "" }}
              {{- range . }}{{ $list = printf "%s%s%s (%s)" $list $separator .Labels.reason (printf "%.0f" .Value) }}{{ $separator = ", " }}{{ end }}
            Top decline reasons in 5m, including orders paid since: {{ $list }}.
            {{- end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentOverallRatioLow.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      # 3. Old events.

      # Those that were 1 to 10 minutes old on arrival. PaymentEventsLate has the older ones.
      - record: channel:payrate_old_events:increase5m
        expr: sum without (age) (max without (instance, pod, node) (increase(payrate_events_total{age=~"10m"}[5m]))) - max without (instance, pod, node) (increase(payrate_duplicate_events_total[5m]))

      # A source that is lagging, or recently was, explains them.
      - alert: PaymentEventsOld
        expr: |
          (
            channel:payrate_old_events:increase5m >= 10
              > 2 * sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome!="pending"} or payrate_orders{subchannel="", window="5m", outcome!="pending"}))
              > 50 * sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="1m", outcome!="pending"} or payrate_orders{subchannel="", window="1m", outcome!="pending"}))
            unless min without (instance, pod, node, window) (min_over_time(payrate_window_completeness_ratio{window="5m"}[5m])) < 0.9
            unless ignoring (window) max without (instance, pod, node) (payrate_maintenance_ratio{subchannel="", window="5m"})
            or group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentEventsOld", alertstate="firing"})
              unless ignoring (window) (sum without (window, outcome) (max without (instance, pod, node) (payrate_orders_outside_maintenance{subchannel="", window="5m", outcome!="pending"} or payrate_orders{subchannel="", window="5m", outcome!="pending"})) >= 3 > channel:payrate_old_events:increase5m)
              unless max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[45s] offset 15s)) == 0
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) (
            group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentEventsOld", alertstate="firing"})
            unless ignoring (channel, owner, window) max without (instance, pod, node) (payrate_window_completeness_ratio{window="1h"}) >= 0.9
            unless ignoring (owner) channel:payrate_channel_info:max
          )
        for: 1m
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "Events of {{ $labels.channel }} arrive minutes old, so an outage would not page"
          description: >-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $event_count := "?" }}{{- range printf `channel:payrate_old_events:increase5m{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $event_count = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{- $result_count := "?" }}{{- range printf `sum by (subchannel) (max by (subchannel, outcome) (payrate_orders{%s,window="5m",outcome!="pending"}))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $result_count = .Value | printf "%.0f" }}{{ end }}{{ end -}}
            {{ $event_count }} new events in 5 minutes were 1 to 10 minutes old on arrival, and the 5m window holds {{ $result_count }} results. The clock that sets their `time` is slow, or they wait in a queue before they reach payrate.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentEventsOld.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"
