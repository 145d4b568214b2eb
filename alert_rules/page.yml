# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# One statistical test, for channels and subchannels, and for each outcome but success.
# An outcome's *ratio* is outcome / (outcome + success). docs/design/degradation-alerts.md explains each step.
# A recording's level is `channel` for a channel or subchannel, `outcome` for each of its outcomes, and `window` for each window of those.
# Exporters that share a Redis export the same values, so their series are deduplicated, never summed.
groups:
  # What changes slowly, for every series.
  - name: payrate-thresholds
    interval: 30s
    rules:
      # The level, less the larger of two margins. The level is learned for this hour of the day, or else the series' own so far.
      - record: channel:payrate_learned_threshold:ratio
        expr: |
          clamp_min(min without (margin) (
            label_replace((1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{window="1h", outcome="fail"}[40s]))) - clamp_min(0.2 * sqrt(
              (1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{window="1h", outcome="fail"}[40s])))
              * (1 - (1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{window="1h", outcome="fail"}[40s]))))
            ), 0.03), "margin", "minimum", "", "")
            or (1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{window="1h", outcome="fail"}[40s]))) - max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="realtime", statistic="mean"}[40s])) * clamp_max(2 * (
              1 - max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="realtime", statistic="p5"}[40s]))
              / max without (instance, pod, node, caliber, statistic) (last_over_time(payrate_baseline_ratio{caliber="realtime", statistic="mean"}[40s]))
            ), 0.33)
              and max without (instance, pod, node) (last_over_time(payrate_baseline_observations[40s])) >= 24
          ), 0)

      # The configured threshold applies to the channel, to a subchannel with no baseline, and to one that has learned a higher one.
      # A series with no baseline is also down under 0.2. A subchannel that only failures name has just its own level.
      - record: channel:payrate_threshold:ratio
        expr: |
          max without (instance, pod, node) (last_over_time(payrate_configured_threshold_ratio[40s]))
          or (
            channel:payrate_learned_threshold:ratio and max without (instance, pod, node) (last_over_time(payrate_baseline_observations[40s])) >= 24
            or channel:payrate_learned_threshold:ratio{subchannel!=""} and ignoring (subchannel, dimension) channel_dimension:payrate_field_scarce_on_successes:bool{dimension="subchannel"}
          ) unless channel:payrate_learned_threshold:ratio > ignoring (subchannel) group_left () max without (instance, pod, node) (last_over_time(payrate_configured_threshold_ratio[40s]))
          or 0 * channel:payrate_learned_threshold:ratio + ignoring (subchannel) group_left () max without (instance, pod, node) (last_over_time(payrate_configured_threshold_ratio[40s]))
          or clamp_min(channel:payrate_learned_threshold:ratio, 0.2)

      # How far each outcome's ratio may rise. It is negative if the threshold is over the series' level.
      - record: outcome:payrate_ratio:margin
        expr: |
          label_replace((1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{window="1h", outcome="fail"}[40s]))) - channel:payrate_threshold:ratio, "outcome", "fail", "", "")
          or (1 - max without (instance, pod, node, window) (last_over_time(payrate_expected_ratio{window="1h", outcome!="fail"}[40s]))) * on (outcome) group_left () (label_replace(vector(0.3), "outcome", "declined", "", "") or label_replace(vector(0.3), "outcome", "closed", "", "") or label_replace(vector(0.15), "outcome", "unknown", "", "") or label_replace(vector(0.25), "outcome", "pending", "", ""))

      # A short window's limit includes its bias from delivery lag and retries.
      - record: window:payrate_ratio:limit
        expr: max without (instance, pod, node) (last_over_time(payrate_expected_ratio[40s])) + ignoring (window) group_left () outcome:payrate_ratio:margin

      # What is under a configured threshold is not drift.
      - record: outcome:payrate_drift:limited
        expr: |
          clamp_min(outcome:payrate_ratio:margin{outcome="fail"}, 0) / ignoring (outcome) group_left () (
            3 * (1 - channel:payrate_threshold:ratio) * (
              channel:payrate_threshold:ratio == ignoring (subchannel) group_left () max without (instance, pod, node) (last_over_time(payrate_configured_threshold_ratio[40s]))
            )
          ) < max without (instance, pod, node) (last_over_time(payrate_drift{outcome="fail"}[40s]))
          or max without (instance, pod, node) (last_over_time(payrate_drift[40s])) * (outcome:payrate_ratio:margin > bool 0)

      # The standard deviation of a count's square root is 1/2. Results that arrive too old for the window are not missing.
      - record: channel:payrate_paid_orders:low
        expr: |
          (
            (sqrt(max without (instance, pod, node, window, outcome) (last_over_time(payrate_orders{window="5m", outcome="success"}[40s]))) + 1.0) ^ 2
              < 0.85 * 300 * max without (instance, pod, node) (last_over_time(payrate_recent_paid_orders_per_second[40s]))
            or (sqrt(max without (instance, pod, node, window, outcome) (last_over_time(payrate_orders{window="1h", outcome="success"}[40s]))) + 1.0) ^ 2
              < 0.85 * 3600 * max without (instance, pod, node) (last_over_time(payrate_recent_paid_orders_per_second[40s]))
          )
          and max without (instance, pod, node, window, outcome) (last_over_time(payrate_orders{window="5m", outcome="success"}[40s]))
            < 0.85 * 300 * max without (instance, pod, node) (last_over_time(payrate_recent_paid_orders_per_second[40s]))
          unless ignoring (subchannel) channel:payrate_old_events:increase5m
            > sum without (outcome) (max without (instance, pod, node, window) (payrate_orders{subchannel="", window="5m", outcome!="pending"}))

      # The pages with evidence of recovery: enough successes in complete windows that are within their limits. Missing data is not evidence,
      # so the series must have been tested since the previous evaluation.
      - record: outcome:payrate_page:recovered
        expr: |
          (
            outcome:payrate_page:open and ignoring (outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="5m", outcome="success"}) >= 50
            or outcome:payrate_page:open and ignoring (outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="5m", outcome="success"}) >= 10
              unless 9 * max without (instance, pod, node, window) (payrate_orders{window="5m", outcome!="success"})
                > ignoring (outcome) group_left () max without (instance, pod, node, window, outcome) (payrate_orders{window="5m", outcome="success"})
            or outcome:payrate_page:open and ignoring (outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="1h", outcome="success"}) >= 5
              unless ignoring (window) (max without (instance, pod, node) (payrate_orders{window="1h", outcome!="success"}) + 1.5 * sqrt(max without (instance, pod, node) (payrate_orders{window="1h", outcome!="success"})))
                * (1 / window:payrate_ratio:limit{window="1h"} - 1) > ignoring (window, outcome) group_left () max without (instance, pod, node, window, outcome) (payrate_orders{window="1h", outcome="success"})
          )
          and ignoring (outcome) (outcome:payrate_ratio:margin{outcome="fail"} and outcome:payrate_ratio:margin{outcome="fail"} offset 30s and ignoring (outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="1m", outcome="success"}) > 0)
          and ignoring (subchannel, window, outcome) max without (instance, pod, node) (payrate_window_completeness_ratio{window="5m"}) >= 0.9
          unless ignoring (subchannel, window, outcome) max without (instance, pod, node) (payrate_maintenance_ratio{subchannel="", window="5m"})
          unless ignoring (window, outcome) max without (instance, pod, node) (payrate_maintenance_ratio{window="5m"})
          unless ignoring (window) last_over_time(window:payrate_ratio:high{window=~"1m|5m"}[14s])

  - name: payrate-page
    interval: 5s
    rules:
      # The newest owner. It tolerates a failed scrape.
      - record: channel:payrate_channel_info:max
        expr: |
          topk without (owner) (1,
            max without (instance, pod, node) (last_over_time(payrate_channel_info[9s]))
            or ignoring (owner) max without (instance, pod, node) (payrate_channel_info)
            or ignoring (owner) max without (instance, pod, node) (last_over_time(payrate_channel_info[40s]))
          )

      # 1. The candidates. Only they reach the later steps.

      # A streak is a window with no success. A window that overlaps maintenance is excluded.
      - record: window:payrate_ratio:high
        expr: |
          (
            max without (instance, pod, node) (1 / (1 + ((payrate_orders_outside_maintenance{window=~"1m|5m|1h", outcome="success"} or payrate_orders{window=~"1m|5m|1h", outcome="success"}) + 1e-06)
              / ignoring (outcome) group_right () (payrate_orders_outside_maintenance{window=~"1m|5m|1h", outcome!="success"} or payrate_orders{window=~"1m|5m|1h", outcome!="success"})
            ) > ignoring (instance, pod, node) group_left () window:payrate_ratio:limit)
            or label_replace(max without (instance, pod, node) (payrate_streak_orders{outcome="fail"}), "window", "streak", "", "") ^ 0 - 1e-06
              > ignoring (window) group_left () window:payrate_ratio:limit{window="1h", outcome="fail"}
              unless ignoring (window, outcome) max without (instance, pod, node) (payrate_maintenance_ratio{window="1h"})
              unless ignoring (window, outcome, subchannel) max without (instance, pod, node) (payrate_maintenance_ratio{subchannel="", window="1h"})
          )
          unless ignoring (outcome) max without (instance, pod, node) (payrate_maintenance_ratio)
          unless ignoring (outcome, subchannel) max without (instance, pod, node) (payrate_maintenance_ratio{subchannel=""})

      # The first minute of a series is an increase, but no spike.
      - record: outcome:payrate_orders:rise20s
        expr: |
          max without (instance, pod, node, window) (payrate_orders{window="1m", outcome!="success"} - min_over_time(payrate_orders{window="1m", outcome!="success"}[24s])) >= 3
          and ignoring (window) window:payrate_ratio:high{window="1m"}
          and outcome:payrate_ratio:margin offset 1m

      # The outcome's orders and the successes. A subchannel is left out unless it is much worse than its channel, or pages already.
      # So is a new series, whose successes may be late.
      - record: window:payrate_orders:tested
        expr: |
          (
            (max without (instance, pod, node) (payrate_orders_outside_maintenance{window=~"1m|5m|1h", outcome="success"} or payrate_orders{window=~"1m|5m|1h", outcome="success"}) + 1e-06)
              / ignoring (outcome) group_right () (1 - window:payrate_ratio:high)
            or label_replace(max without (instance, pod, node) (payrate_streak_orders{outcome="fail"}), "window", "streak", "", "") and window:payrate_ratio:high{window="streak"}
          )
          and ignoring (window, outcome) channel:payrate_learned_threshold:ratio offset 20s
          unless (
            0.65 * (window:payrate_ratio:high{subchannel!=""} - max without (instance, pod, node) (payrate_expected_ratio{subchannel!=""})
              - ignoring (window) group_left () clamp_max(outcome:payrate_ratio:margin{subchannel!=""}, 0))
              <= ignoring (subchannel) group_left () (window:payrate_ratio:high{subchannel=""} - max without (instance, pod, node) (payrate_expected_ratio{subchannel=""})
                - ignoring (window) group_left () clamp_max(outcome:payrate_ratio:margin{subchannel=""}, 0))
            unless ignoring (window, outcome) group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{subchannel!=""})
          )

      # 2. The test.

      # The limit, less what remains of the margin. Drift is slow, so a short window is also compared with the last hour.
      - record: window:payrate_ratio:expected
        expr: |
          (window:payrate_ratio:limit{window!="1h"} and window:payrate_orders:tested) - ignoring (window) group_left () clamp_min(
            outcome:payrate_ratio:margin - max without (instance, pod, node) (payrate_recent_excess_ratio)
            or outcome:payrate_ratio:margin, 0
          )
          or (0 * window:payrate_orders:tested + ignoring (window) group_left () (
            window:payrate_ratio:limit{window="1h"} - ignoring (window) clamp_min(outcome:payrate_ratio:margin, 0)
          ))

      # At most 1.35 times the excess that remains without the steepest recent increase counts, so one transient spike never pages.
      - record: window:payrate_ratio:tested
        expr: |
          (
            (window:payrate_ratio:high and window:payrate_orders:tested) - clamp_min(1.35 * (
              max_over_time(outcome:payrate_orders:rise20s[64s]) / ignoring (window) group_right () window:payrate_orders:tested{window="1m"}
              or max_over_time(outcome:payrate_orders:rise20s[304s]) / ignoring (window) group_right () window:payrate_orders:tested{window!="1m"}
              or 0 * window:payrate_orders:tested
            ) - (1.35 - 1) * (window:payrate_ratio:high - window:payrate_ratio:expected), 0)
          ) > window:payrate_ratio:expected

      # The divergence of the ratio from the expected one, over the variance of sampling and of drift.
      - record: window:payrate_ratio:evidence
        expr: |
          (
            window:payrate_ratio:tested * ln(window:payrate_ratio:tested / window:payrate_ratio:expected)
            + (1 - window:payrate_ratio:tested) * ln((1 - window:payrate_ratio:tested) / (1 - window:payrate_ratio:expected))
          ) / (
            (max without (instance, pod, node) (payrate_dispersion) ^ ignoring (window) group_right () (
              0 * window:payrate_ratio:tested + on (window) group_left () (label_replace(vector(1), "window", "1m", "", "") or label_replace(vector(1.6), "window", "5m", "", "") or label_replace(vector(1.6), "window", "1h", "", "") or label_replace(vector(1.6), "window", "streak", "", ""))
            )) / window:payrate_orders:tested
            + window:payrate_ratio:expected * (1 - window:payrate_ratio:expected) * ignoring (window) group_left () outcome:payrate_drift:limited ^ 2
              * on (window) group_left () (label_replace(vector(0.8), "window", "1m", "", "") or label_replace(vector(0.8), "window", "5m", "", "") or label_replace(vector(1), "window", "1h", "", "") or label_replace(vector(0.4), "window", "streak", "", ""))
          )

      # The value is the number of orders over the expected one. An hour that has lost many successes needs less evidence.
      # In the order of the conditions, a window is not significant:
      # - if the outage is ending, as the last 15 s, a busy last minute or, for the longest windows, the last 5 minutes show;
      # - for card testing or a rush of new orders, which one minute cannot distinguish from an outage;
      # - if it is incomplete, unless the outage is severe.
      - record: window:payrate_excess:significant
        expr: |
          (window:payrate_ratio:tested - window:payrate_ratio:expected) * window:payrate_orders:tested >= 3.5 and (
            window:payrate_ratio:evidence > on (window) group_left () (label_replace(vector(11), "window", "1m", "", "") or label_replace(vector(13), "window", "5m", "", "") or label_replace(vector(12), "window", "1h", "", "") or label_replace(vector(13.5), "window", "streak", "", ""))
            or window:payrate_ratio:evidence{window="1h", outcome="fail"} > 4.5 + 1.5 * ln((window:payrate_orders:tested >= 150) / 150)
              and 1 - window:payrate_ratio:tested < (1 - 0.42) * (1 - window:payrate_ratio:expected)
          )
          unless ignoring (window) max without (instance, pod, node) (payrate_orders{window="15s", outcome="fail"} + 3
            < 0.7 * max_over_time(payrate_orders{window="15s", outcome="fail"}[64s]))
          unless ignoring (window) (window:payrate_ratio:evidence{outcome!="pending"} and ignoring (window, outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="1m", outcome="success"}) >= 10
            unless ignoring (window) window:payrate_ratio:evidence{window="1m"} > 1.5)
          unless (window:payrate_ratio:evidence{window=~"1h|streak"} unless ignoring (window) window:payrate_ratio:tested{window="5m"})
          unless (window:payrate_ratio:evidence{outcome=~"declined|closed|pending"} unless ignoring (window, outcome) channel:payrate_paid_orders:low)
          unless window:payrate_ratio:evidence{outcome=~"declined|closed|pending", window="1m"}
          unless (window:payrate_ratio:evidence and ignoring (subchannel, outcome) max without (instance, pod, node) (payrate_window_completeness_ratio{window=~"1m|5m|1h"}) < 0.9
            unless 1 - window:payrate_ratio:high{outcome!="pending"} < (1 - 0.33) * (1 - window:payrate_ratio:expected))

      # 3. The pages.

      # These have no owner, and outlast a restart of Prometheus.
      - record: outcome:payrate_page:open
        expr: |
          label_replace(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentChannelDegraded|PaymentSubchannelDegraded", alertstate="firing"}), "outcome", "fail", "", "")
          or label_replace(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentDeclineSurge", alertstate="firing"}), "outcome", "declined", "", "")
          or label_replace(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentDeclineSurge", alertstate="firing"}), "outcome", "closed", "", "")
          or label_replace(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentUnknownSurge", alertstate="firing"}), "outcome", "unknown", "", "")
          or label_replace(group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentOrdersStuck", alertstate="firing"}), "outcome", "pending", "", "")
          or last_over_time(outcome:payrate_page:state[1h]) == 1

      # 1 while a page lasts, and 0 as it ends: by a recovery after a quiet period, by a drain, or because complete data no longer has the series.
      - record: outcome:payrate_page:state
        expr: |
          0 * (
            outcome:payrate_page:open and outcome:payrate_page:recovered
              unless ignoring (window) last_over_time(window:payrate_excess:significant[3m])
              unless ignoring (window) (last_over_time(window:payrate_excess:significant[20m])
                and ignoring (window) outcome:payrate_page:open offset 20m)
            or outcome:payrate_page:open and ignoring (subchannel, outcome) max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[45s] offset 15s)) == 0
            or (outcome:payrate_page:open unless ignoring (outcome) max without (instance, pod, node, window, outcome) (payrate_orders{window="1m", outcome="success"}))
              and ignoring (channel, subchannel, window, outcome) max without (instance, pod, node) (payrate_window_completeness_ratio{window="1h"}) >= 0.9
              unless ignoring (subchannel, window, outcome) max without (instance, pod, node) (payrate_window_completeness_ratio{window="1h"}) < 0.9
          ) or outcome:payrate_page:open

      # One page for each cause. In the order of the conditions, none is triggered for:
      # - a channel that its subchannels explain, or a subchannel of a channel that pages;
      # - a window that still has the outage of a page that ended, or of a drained channel;
      # - another outcome of a series that pages, unless it is failures, and they outnumber that page's outcome.
      # Of a series' remaining outcomes, the one with the most excess orders is the cause.
      - record: outcome:payrate_page:trigger
        expr: |
          group without (window) (topk without (window, outcome) (1, window:payrate_excess:significant
            unless 0.5 * window:payrate_excess:significant{subchannel=""} <= sum without (subchannel) (last_over_time(window:payrate_excess:significant{subchannel!="", window="1m"}[64s]) or last_over_time(window:payrate_excess:significant{subchannel!="", window!="1m"}[20m]))
            unless (window:payrate_excess:significant{subchannel!=""} and ignoring (subchannel, window, outcome) (
              last_over_time(outcome:payrate_page:state{subchannel=""}[5m])
              or window:payrate_excess:significant{subchannel=""} unless 0.5 * window:payrate_excess:significant{subchannel=""} <= sum without (subchannel) (last_over_time(window:payrate_excess:significant{subchannel!="", window="1m"}[64s]) or last_over_time(window:payrate_excess:significant{subchannel!="", window!="1m"}[20m]))))
            unless ((window:payrate_excess:significant{window="1h"} or window:payrate_excess:significant{window="streak", subchannel!=""})
              and ignoring (subchannel, window, outcome) min_over_time(outcome:payrate_page:state{outcome!~"declined|closed"}[1h]) == 0)
            unless ignoring (subchannel, window, outcome) max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[45s] offset 15s)) == 0
            unless (window:payrate_excess:significant{window!="1m"} and ignoring (subchannel, window, outcome)
              max without (instance, pod, node) (min_over_time(payrate_failover_weight_ratio[5m] offset 15s)) == 0)
            unless (window:payrate_excess:significant{outcome!="fail"} and ignoring (window, outcome) (last_over_time(outcome:payrate_page:state[5m])
              or group without (alertname, alertstate, alertgroup, severity, owner) (last_over_time(ALERTS{alertname=~"PaymentTrafficLow", alertstate="firing"}[5m]))))
            unless window:payrate_orders:tested{outcome="fail"} < ignoring (outcome) group_left () max without (outcome) (window:payrate_orders:tested{outcome!="fail"} and ignoring (window) outcome:payrate_page:open)
            unless (window:payrate_excess:significant{window="streak"} and ignoring (window, outcome) outcome:payrate_page:open{outcome!="fail"})
          ))

      - alert: PaymentChannelDegraded
        expr: |
          group without (outcome) (
            outcome:payrate_page:trigger{subchannel="", outcome="fail"}
            or outcome:payrate_page:state{subchannel="", outcome="fail"} == 1
          ) * ignoring (owner, subchannel) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentChannelDegraded", alertstate="firing"})
            and ignoring (owner, outcome) outcome:payrate_page:state{subchannel="", outcome="fail"} == 1
        for: 5s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Payments through {{ $labels.channel }} are failing"
          description: |-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $is_abridged := false }}
            {{- range printf `channel:payrate_storm_failures:count1m{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $is_abridged = true }}Failed orders in the last minute: {{ printf "%.0f" .Value }}. Many pages are firing, so the details are on the status page.{{ end }}{{ end -}}
            {{- if not $is_abridged }}
            {{- $total := 0.0 }}{{ $has_counts := false }}
            {{- range $window := args "1m" "5m" "1h" }}{{ if or (ne $window "1h") (lt $total 20.0) }}
              {{- $failed := 0.0 }}{{ $paid := 0.0 }}
              {{- range printf `max by (outcome) (payrate_orders{%s,window=%q,outcome=~"success|fail"})` $series $window | query }}
                {{- if eq .Labels.outcome "fail" }}{{ $failed = .Value }}{{ else }}{{ $paid = .Value }}{{ end }}
              {{- end }}
              {{- $total = 0.0 }}
              {{- range printf "%g + %g" $failed $paid | query }}{{ $total = .Value }}{{ end }}
              {{- if gt $total 0.0 }}{{ $has_counts = true }}
                {{- range printf "100 * %g / %g" $paid $total | query -}}
            Last {{ $window }}: {{ printf "%.0f" $failed }} of {{ printf "%.0f" $total }} orders failed, a success rate of {{ printf "%.1f%%" .Value }}.
            {{ end }}
              {{- end }}
            {{- end }}{{ end }}
            {{- if not $has_counts }}There are no fresh counts. The page stays until there is evidence of recovery.
            {{ end }}
            {{- range printf `last_over_time(channel:payrate_threshold:ratio{%s}[5m])` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}  {{- $threshold := .Value | humanizePercentage }}
              {{- if printf `last_over_time(payrate_configured_threshold_ratio{%s}[5m]) == %g` $channel .Value | query -}}
                The threshold is {{ $threshold }}, set in the config.
              {{- else if eq .Value 0.2 -}}
                Nothing is learned yet, and a success rate under {{ $threshold }} counts as down.
              {{- else }}
                {{- range printf `1 - max by (subchannel) (last_over_time(payrate_expected_ratio{%s,window="1h",outcome="fail"}[5m]))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}The threshold is {{ $threshold }}, learned from a mean of {{ .Value | humanizePercentage }}.{{ end }}{{ end -}}
              {{- end }}{{ end }}{{ end -}}
            {{- with printf `sort_desc(topk(3, max by (reason) (payrate_failures_total{%s} - (payrate_failures_total{%[1]s} offset 5m or 0 * payrate_failures_total{%[1]s} and ignoring (reason, owner) payrate_channel_info{%[1]s} offset 5m or min_over_time(payrate_failures_total{%[1]s}[5m]))) > 0))` $channel | query }}
              {{- $list := "" }}{{ $separator := "" }}
              {{- range . }}{{ $list = printf "%s%s%s (%s)" $list $separator .Labels.reason (printf "%.0f" .Value) }}{{ $separator = ", " }}{{ end }}
            Top reasons in 5m, including orders paid since: {{ $list }}.
            {{- end }}
            {{- with printf `sort(bottomk(3, 1 - max by (subchannel) (window:payrate_ratio:high{%s,outcome="fail",window=~"1m|5m"}) unless on (subchannel) vector(1)))` $channel | query }}
              {{- $list := "" }}{{ $separator := "" }}
              {{- range . }}{{ $list = printf "%s%s%s (%s)" $list $separator .Labels.subchannel (.Value | humanizePercentage) }}{{ $separator = ", " }}{{ end }}
            Worst subchannels: {{ $list }}.
            {{- end }}
            {{- range printf `max(payrate_window_completeness_ratio{%s,window="5m"}) < 0.9` $channel | query }}
            Events are missing: the last 5m are only {{ .Value | humanizePercentage }} complete.
            {{- end }}
            {{- end }}
            {{- range printf `min(payrate_failover_weight_ratio{%s})` $channel | query }}
            {{ if eq .Value 0.0 }}The channel is drained. That ends this page, and is no sign of recovery.
            {{- else }}The channel is on its way back, at {{ .Value | humanizePercentage }} of its weight. It can be drained again.{{ end }}
            {{- end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentChannelDegraded.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

      - alert: PaymentSubchannelDegraded
        expr: |
          group without (outcome) (
            outcome:payrate_page:trigger{subchannel!="", outcome="fail"}
            or last_over_time(outcome:payrate_page:trigger{subchannel!="", outcome="fail"}[14s])
            or outcome:payrate_page:state{subchannel!="", outcome="fail"} == 1
          ) * ignoring (owner, subchannel) group_left (owner) channel:payrate_channel_info:max
          or ignoring (owner) group without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname=~"PaymentSubchannelDegraded", alertstate="firing"})
            and ignoring (owner, outcome) outcome:payrate_page:state{subchannel!="", outcome="fail"} == 1
        for: 15s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "Payments through {{ $labels.subchannel }} on {{ $labels.channel }} are failing"
          description: |-
            {{ $channel := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "channel" "subchannel" "__name__" "alertname" "alertgroup" "severity") }}{{ $channel = printf "%s%s=%q," $channel $name $label_value }}{{ end }}{{ end }}
            {{- $channel = printf "%schannel=%q" $channel $labels.channel }}{{ $series := $channel }}
            {{- with $labels.subchannel }}{{ $series = printf "%s,subchannel=%q" $channel . }}{{ end }}
            {{- $is_abridged := false }}
            {{- range printf `channel:payrate_storm_failures:count1m{%s}` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}{{ $is_abridged = true }}Failed orders in the last minute: {{ printf "%.0f" .Value }}. Many pages are firing, so the details are on the status page.{{ end }}{{ end -}}
            {{- if not $is_abridged }}
            {{- $total := 0.0 }}{{ $has_counts := false }}
            {{- range $window := args "1m" "5m" "1h" }}{{ if or (ne $window "1h") (lt $total 20.0) }}
              {{- $failed := 0.0 }}{{ $paid := 0.0 }}
              {{- range printf `max by (outcome) (payrate_orders{%s,window=%q,outcome=~"success|fail"})` $series $window | query }}
                {{- if eq .Labels.outcome "fail" }}{{ $failed = .Value }}{{ else }}{{ $paid = .Value }}{{ end }}
              {{- end }}
              {{- $total = 0.0 }}
              {{- range printf "%g + %g" $failed $paid | query }}{{ $total = .Value }}{{ end }}
              {{- if gt $total 0.0 }}{{ $has_counts = true }}
                {{- range printf "100 * %g / %g" $paid $total | query -}}
            Last {{ $window }}: {{ printf "%.0f" $failed }} of {{ printf "%.0f" $total }} orders failed, a success rate of {{ printf "%.1f%%" .Value }}.
            {{ end }}
              {{- end }}
            {{- end }}{{ end }}
            {{- if not $has_counts }}There are no fresh counts. The page stays until there is evidence of recovery.
            {{ end }}
            {{- range printf `last_over_time(channel:payrate_threshold:ratio{%s}[5m])` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}  {{- $threshold := .Value | humanizePercentage }}
              {{- if printf `last_over_time(payrate_configured_threshold_ratio{%s}[5m]) == %g` $channel .Value | query -}}
                The threshold is {{ $threshold }}, set in the config.
              {{- else if eq .Value 0.2 -}}
                Nothing is learned yet, and a success rate under {{ $threshold }} counts as down.
              {{- else }}
                {{- range printf `1 - max by (subchannel) (last_over_time(payrate_expected_ratio{%s,window="1h",outcome="fail"}[5m]))` $series | query }}{{ if eq .Labels.subchannel $labels.subchannel -}}The threshold is {{ $threshold }}, learned from a mean of {{ .Value | humanizePercentage }}.{{ end }}{{ end -}}
              {{- end }}{{ end }}{{ end -}}
            {{- with printf `sort_desc(topk(3, max by (reason) (payrate_failures_total{%s} - (payrate_failures_total{%[1]s} offset 5m or 0 * payrate_failures_total{%[1]s} and ignoring (reason, owner) payrate_channel_info{%[1]s} offset 5m or min_over_time(payrate_failures_total{%[1]s}[5m]))) > 0))` $channel | query }}
              {{- $list := "" }}{{ $separator := "" }}
              {{- range . }}{{ $list = printf "%s%s%s (%s)" $list $separator .Labels.reason (printf "%.0f" .Value) }}{{ $separator = ", " }}{{ end }}
            Top reasons in 5m, over the whole channel, including orders paid since: {{ $list }}.
            {{- end }}
            {{- range printf `max(payrate_window_completeness_ratio{%s,window="5m"}) < 0.9` $channel | query }}
            Events are missing: the last 5m are only {{ .Value | humanizePercentage }} complete.
            {{- end }}
            {{- end }}
            {{- range printf `min(payrate_failover_weight_ratio{%s})` $channel | query }}
            {{ if eq .Value 0.0 }}The channel is drained. That ends this page, and is no sign of recovery.
            {{- else }}The channel is on its way back, at {{ .Value | humanizePercentage }} of its weight. It can be drained again.{{ end }}
            {{- end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentSubchannelDegraded.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"

  - name: payrate-threshold-warnings
    interval: 1m
    rules:
      - alert: PaymentThresholdUnset
        expr: |
          (
            1 - max without (instance, pod, node, window, outcome) (last_over_time(payrate_expected_ratio{subchannel="", window="1h", outcome="fail"}[40s])) < 0.9 >= 0.2
            and max without (instance, pod, node, window, outcome) (payrate_orders{subchannel="", window="1h", outcome="fail"}) >= 20
            unless max without (instance, pod, node) (last_over_time(payrate_configured_threshold_ratio[40s]))
            unless max without (instance, pod, node) (last_over_time(payrate_baseline_observations[40s])) >= 24
            unless group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentChannelDegraded", alertstate="firing"})
          ) * ignoring (owner) group_left (owner) channel:payrate_channel_info:max
        for: 3m
        keep_firing_for: 10m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 600" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.channel }} has a low success rate, and no threshold yet"
          description: >-
            Its success rate so far is {{ $value | humanizePercentage }}, and only a fall from that pages. If that is too low, the channel is failing now. Otherwise set its `threshold`, or wait for a day of history.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentThresholdUnset.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"
