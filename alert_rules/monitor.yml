# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Alerts about payrate itself. Each fires once, not once per channel, and is routed to the default owner.
groups:
  - name: payrate-monitor
    interval: 15s
    rules:
      - record: job:payrate_redis_up:max
        expr: max without (instance, pod, node) (payrate_redis_up)

      # An exporter is expected if it was scraped in the last 6h or is a target. Otherwise at least one must exist.
      - alert: PayrateExporterDown
        expr: |
          (
            group without (instance, pod, node) (last_over_time(payrate_redis_up[6h]) or up{job="payrate"})
              unless job:payrate_redis_up:max
          ) or on () absent(payrate_redis_up)
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: No payrate exporter answers
          description: >-
            Nobody is watching the payment channels. Check that `payrate serve` runs and that Prometheus reaches it.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateExporterDown.md"

      - alert: PayrateRedisDown
        expr: job:payrate_redis_up:max == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate cannot read its Redis
          description: >-
            Nobody is watching the payment channels, and senders get 503. The exporter's log gives the cause.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRedisDown.md"

      - alert: PayrateRedisShardDown
        expr: |
          min without (instance, pod, node) (payrate_redis_unreadable_channels)
            and min without (instance, pod, node) (payrate_redis_unreadable_channels + payrate_redis_shards_down) > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate cannot use a shard of its Redis
          description: >-
            Channels that nobody is watching: {{ $value }}.
            Until that ends, only plain outages page and no page resolves.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRedisShardDown.md"

      # The 1m window resolves this once the gap is over, though the 5m window still contains it.
      # Sources count too: one that was down from the start has no channels, so it lowers no channel's completeness.
      - alert: PayrateWindowIncomplete
        expr: |
          min without (instance, pod, node, channel, source, window) (
            payrate_window_completeness_ratio{window="5m"} or payrate_source_coverage_ratio{window="5m"}
          ) < 0.9
            and min without (instance, pod, node, channel, source, window) (
              avg_over_time(payrate_window_completeness_ratio{window="1m"}[2m])
                or avg_over_time(payrate_source_coverage_ratio{window="1m"}[2m])
            ) < 0.95
            unless (min without (instance, pod, node) (payrate_redis_unreadable_channels)
              and min without (instance, pod, node) (payrate_redis_unreadable_channels + payrate_redis_shards_down) > 0)
        for: 5m
        keep_firing_for: 1m
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: payrate is missing events
          description: >-
            The last 5 minutes are {{ $value | humanizePercentage }} complete: a sidecar is down or cannot write, or a queue is unread or behind.
            Until that ends, only plain outages page and no page resolves.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateWindowIncomplete.md"

      - alert: PayrateEventsRejected
        expr: max without (instance, pod, node) (increase(payrate_rejected_events_total[10m])) >= 10
        for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: "payrate rejects events from {{ $labels.source }} (cause: {{ $labels.cause }})"
          description: >-
            {{ $value | printf "%.0f" }} events in 10 minutes were not counted.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateEventsRejected.md"

      # A job can fail before the first scrape, which increase() would miss.
      - alert: PayrateJobFailing
        expr: |
          group without (instance, pod, node) (
            increase(payrate_job_failures_total[10m]) > 0
              or payrate_job_failures_total > 0 unless last_over_time(payrate_job_failures_total[1h] offset 10m)
          )
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate's background job {{ $labels.job_name }} has failed
          description: >-
            It runs again in its next period. payrate's log gives the cause.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateJobFailing.md"

      - alert: PayrateConfigReloadFailed
        expr: min without (instance, pod, node) (payrate_config_last_reload_successful) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate has refused a new config
          description: >-
            The old config stays in force, and a restart may fail. payrate's log gives the cause.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateConfigReloadFailed.md"

      - alert: PayrateRedisEvicting
        expr: max without (instance, pod, node) (increase(payrate_redis_evicted_keys_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate's Redis has evicted keys
          description: >-
            The ratios may be wrong for up to an hour. Set maxmemory-policy to noeviction.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRedisEvicting.md"

      - alert: PayrateRetentionShort
        expr: min without (instance, pod, node) (payrate_order_retention_seconds < payrate_configured_order_retention_seconds)
        for: 1m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 300" | first | value | printf "%.0f" }}'
          summary: payrate keeps order records for less than `order_retention`
          description: >-
            The oldest records were deleted for lack of room, and the retention is {{ $value | humanizeDuration }}. Older events are not counted. Raise `limits.order_records` or Redis's maxmemory.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRetentionShort.md"

      # Records are deleted from 75%, so this means that deleting them has not freed enough.
      - alert: PayrateRedisNearlyFull
        expr: max without (instance, pod, node) (payrate_redis_memory_bytes / (payrate_redis_memory_limit_bytes > 0)) > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate's Redis is {{ $value | humanizePercentage }} full
          description: >-
            Deleting old order records has not freed enough. At its limit Redis refuses events. Raise maxmemory, or shorten `hold`.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRedisNearlyFull.md"

      # A skipped evaluation writes no sample. Scrapes are the reference, so downtime and new channels do not count.
      # The other groups are covered only where Prometheus scrapes itself.
      - alert: PayrateRulesSlow
        expr: |
          clamp_max(max without (channel, owner, instance, pod, node) (count_over_time(payrate_channel_info[120s])), 24)
            * 0.8
            > (max without (channel, owner) (count_over_time(channel:payrate_channel_info:max[120s])) or 0 * job:payrate_redis_up:max)
          or on () group(rate(prometheus_rule_group_iterations_missed_total{rule_group=~".*;payrate-.+"}[120s]) > 0)
        for: 3m
        keep_firing_for: 1m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time() + 60" | first | value | printf "%.0f" }}'
          summary: payrate's rules take longer than their interval
          description: >-
            Prometheus skips evaluations of payrate's rules, so pages are late. Give it more CPU.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateRulesSlow.md"

      # For a dead man's switch. It is routed only to an owner with `watchdog: true`.
      - alert: PayrateWatchdog
        expr: vector(1)
        labels:
          severity: none
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate's rules are evaluated, and their alerts are delivered
          description: >-
            This alert always fires. If it stops arriving, Prometheus or Alertmanager is down, and no page arrives.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateWatchdog.md"
