rule_files: [../../alert_rules/monitor.yml]
evaluation_interval: 15s
tests:
  - name: one replica down is no alert, and both down is one
    interval: 15s
    input_series:
      - {series: 'payrate_redis_up{job="pay", namespace="ns", instance="a"}', values: 1x8 stale}
      - {series: 'payrate_redis_up{job="pay", namespace="ns", instance="b"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: PayrateExporterDown}
      - eval_time: 20m
        alertname: PayrateExporterDown
        exp_alerts:
          - exp_labels: {severity: critical, job: pay, namespace: ns}
            exp_annotations:
              earliest_end: "1200"
              <<: &exporter_down
                summary: No payrate exporter answers
                description: Nobody is watching the payment channels. Check that `payrate serve` runs and that Prometheus reaches it.
                runbook_url: http://127.0.0.1:9810/runbooks/PayrateExporterDown.md

  - name: an exporter that was never scraped
    alert_rule_test:
      - eval_time: 1m
        alertname: PayrateExporterDown
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {<<: *exporter_down, earliest_end: "60"}}]

  - name: Redis down for one scrape, then permanently
    interval: 15s
    input_series:
      - {series: 'payrate_redis_up{job="payrate", instance="a"}', values: 1 1 0 1 1 0x10}
    alert_rule_test:
      - {eval_time: 30s, alertname: PayrateRedisDown}
      - {eval_time: 2m, alertname: PayrateExporterDown}
      - eval_time: 2m
        alertname: PayrateRedisDown
        exp_alerts:
          - exp_labels: {severity: critical, job: payrate}
            exp_annotations:
              earliest_end: "120"
              summary: payrate cannot read its Redis
              description: Nobody is watching the payment channels, and senders get 503. The exporter's log gives the cause.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateRedisDown.md

  - name: the warm-up does not alert
    interval: 1m
    input_series:
      - {series: 'payrate_window_completeness_ratio{channel="a", window="5m"}', values: 0+0.2x5 1x5}
      - {series: 'payrate_window_completeness_ratio{channel="a", window="1m"}', values: 0 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: PayrateWindowIncomplete}
      - {eval_time: 6m, alertname: PayrateWindowIncomplete}

  - name: persistent incompleteness is one alert for all channels and sources
    interval: 1m
    input_series:
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="5m"}', values: 0.5x10}
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="b", window="5m"}', values: 0.6x10}
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="1m"}', values: 0.5x10}
      - {series: 'payrate_source_coverage_ratio{job="payrate", source="orders", window="5m"}', values: 0.5x10}
      - {series: 'payrate_source_coverage_ratio{job="payrate", source="orders", window="1m"}', values: 0.5x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: PayrateWindowIncomplete
        exp_alerts:
          - exp_labels: {severity: critical, job: payrate}
            exp_annotations:
              earliest_end: "420"
              <<: &incomplete
                summary: payrate is missing events
                description: >-
                  The last 5 minutes are 50% complete: a sidecar is down or cannot write, or a queue is unread or behind.
                  Until that ends, only plain outages page and no page resolves.
                runbook_url: http://127.0.0.1:9810/runbooks/PayrateWindowIncomplete.md

  - name: a source that has no channels
    interval: 1m
    input_series:
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="5m"}', values: 1x10}
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="1m"}', values: 1x10}
      - {series: 'payrate_source_coverage_ratio{job="payrate", source="orders", window="5m"}', values: 0.5x10}
      - {series: 'payrate_source_coverage_ratio{job="payrate", source="orders", window="1m"}', values: 0.5x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: PayrateWindowIncomplete}
      - eval_time: 6m
        alertname: PayrateWindowIncomplete
        exp_alerts: [{exp_labels: {severity: critical, job: payrate}, exp_annotations: {<<: *incomplete, earliest_end: "420"}}]

  - name: rejected events, evictions and memory
    interval: 1m
    input_series:
      - {series: 'payrate_rejected_events_total{source="http", cause="future"}', values: 0x5 1x5 51x10}
      - {series: payrate_redis_evicted_keys_total, values: 7x10 9x10}
      - {series: 'payrate_redis_memory_bytes{job="limited"}', values: 50x8 90x10}
      - {series: 'payrate_redis_memory_limit_bytes{job="limited"}', values: 100x20}
      - {series: 'payrate_redis_memory_bytes{job="unlimited"}', values: 90x20}
      - {series: 'payrate_redis_memory_limit_bytes{job="unlimited"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: PayrateEventsRejected}
      - {eval_time: 10m, alertname: PayrateRedisEvicting}
      - {eval_time: 10m, alertname: PayrateRedisNearlyFull}
      - eval_time: 17m30s
        alertname: PayrateEventsRejected
        exp_alerts:
          - exp_labels: {severity: warning, source: http, cause: future}
            exp_annotations:
              earliest_end: "1050"
              summary: "payrate rejects events from http (cause: future)"
              description: 54 events in 10 minutes were not counted.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateEventsRejected.md
      - eval_time: 15m
        alertname: PayrateRedisEvicting
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              earliest_end: "900"
              summary: payrate's Redis has evicted keys
              description: The ratios may be wrong for up to an hour. Set maxmemory-policy to noeviction.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateRedisEvicting.md
      - eval_time: 15m
        alertname: PayrateRedisNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: limited}
            exp_annotations:
              earliest_end: "900"
              summary: payrate's Redis is 90% full
              description: Deleting old order records has not freed enough. At its limit Redis refuses events. Raise maxmemory, or shorten `hold`.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateRedisNearlyFull.md

  - name: a lost shard is one alert, and a quick promotion is none
    interval: 15s
    input_series:
      - {series: 'payrate_redis_shards_down{job="payrate", instance="a"}', values: 0 1 1 0 0 1x40}
      - {series: 'payrate_redis_unreadable_channels{job="payrate", instance="a"}', values: 0 3 3 0 0 3x40}
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="5m"}', values: 1x4 0x40}
      - {series: 'payrate_window_completeness_ratio{job="payrate", channel="a", window="1m"}', values: 1x4 0x40}
    alert_rule_test:
      - {eval_time: 45s, alertname: PayrateRedisShardDown}
      - {eval_time: 10m, alertname: PayrateWindowIncomplete}
      - eval_time: 2m
        alertname: PayrateRedisShardDown
        exp_alerts:
          - exp_labels: {severity: critical, job: payrate}
            exp_annotations:
              earliest_end: "120"
              summary: payrate cannot use a shard of its Redis
              description: "Channels that nobody is watching: 3. Until that ends, only plain outages page and no page resolves."
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateRedisShardDown.md

  - name: a job that fails on two sidecars is one alert, also if it failed before the first scrape
    interval: 1m
    input_series:
      - {series: 'payrate_job_failures_total{job="payrate", instance="a", job_name="learn"}', values: 0x4 1x40}
      - {series: 'payrate_job_failures_total{job="payrate", instance="b", job_name="learn"}', values: _x5 1x20 stale 1x20}
      - {series: 'payrate_job_failures_total{job="payrate", instance="a", job_name="trim"}', values: 0x44}
      - {series: 'payrate_job_failures_total{job="payrate", instance="c", job_name="zone"}', values: _x6 1x40}
    alert_rule_test:
      - {eval_time: 4m, alertname: PayrateJobFailing}
      - eval_time: 7m
        alertname: PayrateJobFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: payrate, job_name: learn}
            exp_annotations:
              earliest_end: "420"
              summary: payrate's background job learn has failed
              description: It runs again in its next period. payrate's log gives the cause.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateJobFailing.md
          - exp_labels: {severity: warning, job: payrate, job_name: zone}
            exp_annotations:
              earliest_end: "420"
              summary: payrate's background job zone has failed
              description: It runs again in its next period. payrate's log gives the cause.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateJobFailing.md
      - {eval_time: 17m, alertname: PayrateJobFailing}
      # Ten minutes after a failed scrape.
      - {eval_time: 36m30s, alertname: PayrateJobFailing}

  - name: a failed reload on one replica
    interval: 1m
    input_series:
      - {series: 'payrate_config_last_reload_successful{job="payrate", instance="a"}', values: 1 0x9 1x9}
      - {series: 'payrate_config_last_reload_successful{job="payrate", instance="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: PayrateConfigReloadFailed}
      - eval_time: 7m
        alertname: PayrateConfigReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: payrate}
            exp_annotations:
              earliest_end: "420"
              summary: payrate has refused a new config
              description: The old config stays in force, and a restart may fail. payrate's log gives the cause.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateConfigReloadFailed.md
      - {eval_time: 12m, alertname: PayrateConfigReloadFailed}

  - name: the retention is cut short, and grows back
    interval: 1m
    input_series:
      - {series: 'payrate_configured_order_retention_seconds{job="payrate", instance="a"}', values: 259200x30}
      - {series: 'payrate_order_retention_seconds{job="payrate", instance="a"}', values: 259200x4 90000x9 259200x15}
      - {series: 'payrate_configured_order_retention_seconds{job="payrate", instance="b"}', values: 7200x30}
      - {series: 'payrate_order_retention_seconds{job="payrate", instance="b"}', values: 7200x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: PayrateRetentionShort}
      - eval_time: 8m
        alertname: PayrateRetentionShort
        exp_alerts:
          - exp_labels: {severity: warning, job: payrate}
            exp_annotations:
              earliest_end: "780"
              summary: payrate keeps order records for less than `order_retention`
              description: >-
                The oldest records were deleted for lack of room, and the retention is 1d 1h 0m 0s.
                Older events are not counted. Raise `limits.order_records` or Redis's maxmemory.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateRetentionShort.md
      - {eval_time: 25m, alertname: PayrateRetentionShort}

  - name: rules are slow only if evaluations are missing beside scrapes
    interval: 5s
    input_series:
      - {series: 'payrate_redis_up{job="slow", instance="a"}', values: 1x80}
      - {series: 'payrate_channel_info{job="slow", instance="a", channel="a", owner="o"}', values: 1x80}
      - {series: 'channel:payrate_channel_info:max{job="slow", channel="a", owner="o"}', values: 1 _ 1 _ 1 _ 1 _x3 1 _x20 1 _x50}
      - {series: 'payrate_redis_up{job="restarted", instance="a"}', values: 1x4 _x50 1x25}
      - {series: 'payrate_channel_info{job="restarted", instance="a", channel="a", owner="o"}', values: 1x4 _x50 1x25}
      - {series: 'channel:payrate_channel_info:max{job="restarted", channel="a", owner="o"}', values: 1x4 _x51 1x24}
      - {series: 'payrate_redis_up{job="empty", instance="a"}', values: 1x80}
    alert_rule_test:
      - {eval_time: 2m, alertname: PayrateRulesSlow}
      - eval_time: 6m
        alertname: PayrateRulesSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations:
              earliest_end: "420"
              <<: &rules_slow
                summary: payrate's rules take longer than their interval
                description: Prometheus skips evaluations of payrate's rules, so pages are late. Give it more CPU.
                runbook_url: http://127.0.0.1:9810/runbooks/PayrateRulesSlow.md

  - name: Prometheus's own metrics show that one of payrate's groups is slow
    interval: 1m
    input_series:
      - {series: 'prometheus_rule_group_iterations_missed_total{rule_group="a.yml;other"}', values: 0+1x20}
      - {series: 'prometheus_rule_group_iterations_missed_total{rule_group="b.yml;payrate-channels"}', values: 0x9 1+1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: PayrateRulesSlow}
      - eval_time: 14m30s
        alertname: PayrateRulesSlow
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {<<: *rules_slow, earliest_end: "930"}}]

  - name: the watchdog fires without any series
    input_series: []
    alert_rule_test:
      - eval_time: 1m
        alertname: PayrateWatchdog
        exp_alerts:
          - exp_labels: {severity: none}
            exp_annotations:
              earliest_end: "60"
              summary: payrate's rules are evaluated, and their alerts are delivered
              description: This alert always fires. If it stops arriving, Prometheus or Alertmanager is down, and no page arrives.
              runbook_url: http://127.0.0.1:9810/runbooks/PayrateWatchdog.md
