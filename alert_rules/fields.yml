# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# A subchannel or a dimension that only failures carry. Its values have a ratio near 0% whatever their health.
groups:
  - name: payrate-fields
    interval: 15s
    rules:
      # The last hour's successes and failures that have each field.
      - record: channel_dimension_outcome:payrate_orders:with_field
        expr: |
          label_replace(sum without (subchannel) (max without (instance, pod, node, window) (payrate_orders{subchannel!="", window="1h", outcome=~"success|fail"})), "dimension", "subchannel", "", "")
          or sum without (value) (max without (instance, pod, node, window) (payrate_slice_orders{dimension!="subchannel", window="1h", outcome=~"success|fail"}))

      # Such a subchannel is judged against its own level only.
      - record: channel_dimension:payrate_field_scarce_on_successes:bool
        expr: |
          group without (outcome) (
            channel_dimension_outcome:payrate_orders:with_field{outcome="fail"} / ignoring (dimension, outcome) group_left () (max without (instance, pod, node, window, outcome) (payrate_orders{subchannel="", window="1h", outcome="fail"}) > 0) > 0
            unless ignoring (outcome) channel_dimension_outcome:payrate_orders:with_field{outcome="fail"} / ignoring (dimension, outcome) group_left () (max without (instance, pod, node, window, outcome) (payrate_orders{subchannel="", window="1h", outcome="fail"}) > 0)
              <= ignoring (outcome) 2 * channel_dimension_outcome:payrate_orders:with_field{outcome="success"} / ignoring (dimension, outcome) group_left () (max without (instance, pod, node, window, outcome) (payrate_orders{subchannel="", window="1h", outcome="success"}) > 0)
          )

  - name: payrate-field-warnings
    interval: 1m
    rules:
      # A paid retry inherits the field from its failure, and is a correction. Without an earlier sample, the counter's total counts.
      # A subchannel that pages had successes before its outage.
      - alert: PaymentFieldOnlyOnFailures
        expr: |
          (
            sum without (outcome) (channel_dimension_outcome:payrate_orders:with_field{outcome="fail"}) >= 5
            and channel_dimension:payrate_field_scarce_on_successes:bool
            and ignoring (dimension) max without (instance, pod, node, window, outcome) (payrate_orders{subchannel="", window="1h", outcome="success"}) >= 5
            unless ignoring (outcome) channel_dimension_outcome:payrate_orders:with_field{outcome="success"} > ignoring (dimension, outcome) group_left () 1 + 1.5 * (
              max without (instance, pod, node) (payrate_corrections_total) - max without (instance, pod, node) (payrate_corrections_total offset 62m) >= 0
              or max without (instance, pod, node) (payrate_corrections_total)
            )
            unless ignoring (dimension, subchannel) group without (alertname, alertstate, alertgroup, severity, owner) (ALERTS{alertname=~"PaymentSubchannelDegraded", alertstate="firing"})
          ) * ignoring (owner, dimension) group_left (owner) channel:payrate_channel_info:max
        for: 2m
        keep_firing_for: 30m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 1800" | first | value | printf "%.0f" }}'
          summary: "Only failures of {{ $labels.channel }} carry the field {{ $labels.dimension }}"
          description: >-
            {{ $value | printf "%.0f" }} failures of the last hour have {{ $labels.dimension }}, and successes do not. Its success ratios are too low, and cannot page. Send it with every result.
          runbook_url: "http://127.0.0.1:9810/runbooks/PaymentFieldOnlyOnFailures.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-channel?var-channel={{ $labels.channel | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"
          evidence_url: "http://127.0.0.1:9810/channel?name={{ $labels.channel | urlquery }}"
