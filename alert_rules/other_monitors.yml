# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Without `monitors` in the config, these metrics are absent and nothing here fires.
# The second half of each of the first three alerts keeps it firing, with the value 0, while there is no evidence of recovery.
groups:
  - name: payrate-other-monitors
    interval: 15s
    rules:
      # Persists while the exporters are down, but not after the monitor is removed from the config.
      - record: monitor:payrate_monitor_info:max
        expr: |
          topk without (kind, owner) (1,
            max without (instance, pod, node) (payrate_monitor_info) or (
              max without (instance, pod, node) (last_over_time(payrate_monitor_info[6h]))
                unless ignoring (monitor, kind, owner) max without (instance, pod, node) (payrate_redis_up)
            )
          )

      # Present only while the last minute and the last 5 are both complete.
      - record: monitor:payrate_monitor_complete:ratio
        expr: |
          max without (instance, pod, node, window) (payrate_monitor_completeness_ratio{window="5m"}) >= 0.9
            and max without (instance, pod, node, window) (payrate_monitor_completeness_ratio{window="1m"}) >= 0.9

      - alert: MonitorSlowRequests
        expr: |
          (
            max without (instance, pod, node, window) (payrate_monitor_slow_ratio{window="5m"})
              > ignoring (key) group_left () max without (instance, pod, node) (payrate_monitor_threshold)
            and max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="slow", window="5m"})
              >= ignoring (key) group_left () max without (instance, pod, node) (payrate_monitor_least_events)
          ) * ignoring (key, kind, owner) group_left (kind, owner) monitor:payrate_monitor_info:max
          or (
            0 * max without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname="MonitorSlowRequests", alertstate="firing"})
              and ignoring (key) monitor:payrate_monitor_info:max
            unless ignoring (key, kind, owner) monitor:payrate_monitor_complete:ratio
          ) or (
            0 * max without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname="MonitorSlowRequests", alertstate="firing"})
              and ignoring (key) monitor:payrate_monitor_info:max
            and ignoring (kind, owner) max without (instance, pod, node, outcome, window) (payrate_monitor_events{window="5m"}) == 0
          )
        for: 1m
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.monitor }}: too many slow requests to {{ $labels.key }}"
          description: >-
            {{ if $value }}{{ $value | humanizePercentage }} of the requests of the last 5 minutes were slow.
            {{- else }}There are no fresh counts. The page stays until there is evidence of recovery.{{ end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/MonitorSlowRequests.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-monitors?var-monitor={{ $labels.monitor | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"

      # A gap can only lower a count, so this fires on an incomplete window too.
      # A key that was displaced from the top keys has not recovered if the lowest of them is over the threshold.
      - alert: MonitorKeyHits
        expr: |
          (max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="hit", window="5m"}) > ignoring (key) group_left () max without (instance, pod, node) (payrate_monitor_threshold))
            * ignoring (key, kind, owner) group_left (kind, owner) monitor:payrate_monitor_info:max
          or (
            0 * max without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname="MonitorKeyHits", alertstate="firing"})
              and ignoring (key) monitor:payrate_monitor_info:max
            unless ignoring (key, kind, owner) (
              monitor:payrate_monitor_complete:ratio unless (
                min without (key) (max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="hit", window="5m"})) > max without (instance, pod, node) (payrate_monitor_threshold)
                and count without (key) (max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="hit", window="5m"})) < max without (instance, pod, node) (payrate_monitor_recent_keys)
              )
            )
          )
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.monitor }}: too many hits for {{ $labels.key }}"
          description: >-
            {{ if $value }}{{ $value | printf "%.0f" }} hits in the last 5 minutes.
            {{- else }}There are no fresh counts. The page stays until there is evidence of recovery.{{ end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/MonitorKeyHits.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-monitors?var-monitor={{ $labels.monitor | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"

      - record: monitor_key:payrate_monitor_active:bool
        expr: |
          (max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="1m"}) > bool 0)
            and ignoring (key) monitor:payrate_monitor_complete:ratio

      # The last hour without its last 5 minutes. Time that was not covered, or in which nothing was sent, is excluded:
      # otherwise the return of normal traffic would look like a spike.
      - record: monitor_key:payrate_monitor_usual:per_minute
        expr: |
          (
            max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="1h"})
              - max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="5m"}) > 0
          )
          / (avg_over_time(monitor_key:payrate_monitor_active:bool[55m] offset 5m) >= 0.1)
          / ignoring (key) group_left () (
            60 * (max without (instance, pod, node, window) (payrate_monitor_completeness_ratio{window="1h"}) >= 0.5)
              - 5 * max without (instance, pod, node, window) (payrate_monitor_completeness_ratio{window="5m"})
          )

      - record: monitor_key:payrate_monitor_rise:ratio1m
        expr: |
          max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="1m"}) / monitor_key:payrate_monitor_usual:per_minute
            and ignoring (key) monitor:payrate_monitor_complete:ratio

      # The last minute is over the factor, and the last 5 are over halfway to it.
      - alert: MonitorVolumeSpike
        expr: |
          (
            monitor_key:payrate_monitor_rise:ratio1m > ignoring (key) group_left () max without (instance, pod, node) (payrate_monitor_threshold)
            and max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="5m"}) / 5 / monitor_key:payrate_monitor_usual:per_minute
              > ignoring (key) group_left () (1 + max without (instance, pod, node) (payrate_monitor_threshold)) / 2
            and max without (instance, pod, node, outcome, window) (payrate_monitor_events{outcome="request", window="1m"})
              >= ignoring (key) group_left () max without (instance, pod, node) (payrate_monitor_least_events)
          ) * ignoring (key, kind, owner) group_left (kind, owner) monitor:payrate_monitor_info:max
          or (
            0 * max without (alertname, alertstate, alertgroup, severity) (ALERTS{alertname="MonitorVolumeSpike", alertstate="firing"})
              and ignoring (key) monitor:payrate_monitor_info:max
            unless ignoring (key, kind, owner) monitor:payrate_monitor_complete:ratio
          )
        for: 30s
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.monitor }}: a spike in requests to {{ $labels.key }}"
          description: >-
            {{ if $value }}The last minute had {{ $value | printf "%.1f" }} times the usual requests of the last hour.
            {{- else }}There are no fresh counts. The page stays until there is evidence of recovery.{{ end }}
          runbook_url: "http://127.0.0.1:9810/runbooks/MonitorVolumeSpike.md"
          dashboard_url: "http://127.0.0.1:3000/d/payrate-monitors?var-monitor={{ $labels.monitor | urlquery }}{{ with $labels.job }}\u0026var-job={{ . | urlquery }}{{ end }}"

      # A top monitor may legitimately have no hits.
      - alert: MonitorBlind
        expr: |
          label_replace(monitor:payrate_monitor_info:max unless ignoring (kind, owner) monitor:payrate_monitor_complete:ratio, "cause", "incomplete", "", "")
          or label_replace(
            monitor:payrate_monitor_info:max{kind!="top"} and ignoring (kind, owner) (
              max without (instance, pod, node) (payrate_monitor_recent_events) == 0 and monitor:payrate_monitor_complete:ratio
            ), "cause", "silent", "", ""
          ) or label_replace(
            monitor:payrate_monitor_info:max and ignoring (kind, owner)
              sum without (cause) (max without (instance, pod, node) (increase(payrate_monitor_rejected_events_total[5m]))) > 0,
            "cause", "rejected", "", ""
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "{{ $labels.monitor }} is missing events (cause: {{ $labels.cause }})"
          description: >-
            Until that ends, the lack of other alerts from this monitor is no sign of health.
          runbook_url: "http://127.0.0.1:9810/runbooks/MonitorBlind.md"
