rule_files: [../../alert_rules/other_monitors.yml]
evaluation_interval: 15s
tests:
  - name: slow requests alert once, keep firing through a gap and zero traffic, and resolve on evidence
    interval: 1m
    input_series:
      - {series: 'payrate_monitor_info{namespace="ns", monitor="api", kind="slow", owner="o"}', values: 1x30}
      - {series: 'payrate_monitor_threshold{namespace="ns", monitor="api"}', values: 0.05x30}
      - {series: 'payrate_monitor_least_events{namespace="ns", monitor="api"}', values: 10x30}
      - {series: 'payrate_monitor_completeness_ratio{namespace="ns", monitor="api", window="1m"}', values: 1x30}
      - {series: 'payrate_monitor_completeness_ratio{namespace="ns", monitor="api", window="5m"}', values: 1x9 0.5x4 1x15}
      - {series: 'payrate_monitor_slow_ratio{namespace="ns", monitor="api", key="bank", window="5m"}', values: 0.05x4 0.2x4 0.01x4 stale _x3 0.01x10}
      - {series: 'payrate_monitor_events{namespace="ns", monitor="api", key="bank", window="5m", outcome="slow"}', values: 10x4 40x4 2x4 0x4 2x10}
      - {series: 'payrate_monitor_slow_ratio{namespace="ns", monitor="api", key="rare", window="5m"}', values: 0.5x30}
      - {series: 'payrate_monitor_events{namespace="ns", monitor="api", key="rare", window="5m", outcome="slow"}', values: 2x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: MonitorSlowRequests}
      - eval_time: 8m
        alertname: MonitorSlowRequests
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, monitor: api, kind: slow, owner: o, key: bank}
            exp_annotations:
              earliest_end: "540"
              summary: "api: too many slow requests to bank"
              description: 20% of the requests of the last 5 minutes were slow.
              runbook_url: http://127.0.0.1:9810/runbooks/MonitorSlowRequests.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-monitors?var-monitor=api
      - eval_time: 19m
        alertname: MonitorSlowRequests
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, monitor: api, kind: slow, owner: o, key: bank}
            exp_annotations:
              earliest_end: "1200"
              summary: "api: too many slow requests to bank"
              description: There are no fresh counts. The page stays until there is evidence of recovery.
              runbook_url: http://127.0.0.1:9810/runbooks/MonitorSlowRequests.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-monitors?var-monitor=api
      - {eval_time: 23m, alertname: MonitorSlowRequests}

  - name: a key that is displaced from the top keys has not recovered
    interval: 1m
    input_series:
      - {series: 'payrate_monitor_info{monitor="risk", kind="top", owner="o"}', values: 1x20}
      - {series: 'payrate_monitor_threshold{monitor="risk"}', values: 50x20}
      - {series: 'payrate_monitor_recent_keys{monitor="risk"}', values: 900x20}
      - {series: 'payrate_monitor_completeness_ratio{monitor="risk", window="1m"}', values: 1x20}
      - {series: 'payrate_monitor_completeness_ratio{monitor="risk", window="5m"}', values: 1x20}
      - {series: 'payrate_monitor_events{monitor="risk", key="a", window="5m", outcome="hit"}', values: 50x4 51x4 stale}
      - {series: 'payrate_monitor_events{monitor="risk", key="b", window="5m", outcome="hit"}', values: _x10 80x4 20x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: MonitorKeyHits}
      - eval_time: 6m
        alertname: MonitorKeyHits
        exp_alerts:
          - exp_labels: {severity: warning, monitor: risk, kind: top, owner: o, key: a}
            exp_annotations:
              earliest_end: "420"
              summary: "risk: too many hits for a"
              description: 51 hits in the last 5 minutes.
              runbook_url: http://127.0.0.1:9810/runbooks/MonitorKeyHits.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-monitors?var-monitor=risk
      - {eval_time: 18m, alertname: MonitorKeyHits}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 14m, exp_samples: [{labels: "{}", value: 2}]}

  - name: a spike alerts, and a burst of one minute does not
    interval: 1m
    input_series:
      - {series: 'payrate_monitor_info{monitor="web", kind="spike", owner="o"}', values: 1x20}
      - {series: 'payrate_monitor_threshold{monitor="web"}', values: 3x20}
      - {series: 'payrate_monitor_least_events{monitor="web"}', values: 100x20}
      - {series: 'payrate_monitor_completeness_ratio{monitor="web", window="1m"}', values: 1x20}
      - {series: 'payrate_monitor_completeness_ratio{monitor="web", window="5m"}', values: 1x20}
      - {series: 'payrate_monitor_completeness_ratio{monitor="web", window="1h"}', values: 1x20}
      - {series: 'payrate_monitor_events{monitor="web", key="web", window="1m", outcome="request"}', values: 100x9 400x10}
      - {series: 'payrate_monitor_events{monitor="web", key="web", window="5m", outcome="request"}', values: 500x9 800+300x4}
      - {series: 'payrate_monitor_events{monitor="web", key="web", window="1h", outcome="request"}', values: 6000x9 6300+300x4}
    alert_rule_test:
      - {eval_time: 10m45s, alertname: MonitorVolumeSpike}
      - eval_time: 12m
        alertname: MonitorVolumeSpike
        exp_alerts:
          - exp_labels: {severity: warning, monitor: web, kind: spike, owner: o, key: web}
            exp_annotations:
              earliest_end: "780"
              summary: "web: a spike in requests to web"
              description: The last minute had 4.0 times the usual requests of the last hour.
              runbook_url: http://127.0.0.1:9810/runbooks/MonitorVolumeSpike.md
              dashboard_url: http://127.0.0.1:3000/d/payrate-monitors?var-monitor=web

  - name: MonitorBlind fires for a monitor whose exporter is down, and not for a removed one
    interval: 1m
    input_series:
      - {series: 'payrate_monitor_info{cluster="gone", monitor="api", kind="slow", owner="o"}', values: 1x2 stale}
      - {series: 'payrate_monitor_info{cluster="removed", monitor="api", kind="slow", owner="o"}', values: 1x2 stale}
      - {series: 'payrate_redis_up{cluster="removed"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: MonitorBlind}
      - eval_time: 15m
        alertname: MonitorBlind
        exp_alerts:
          - exp_labels: {severity: warning, cluster: gone, monitor: api, kind: slow, owner: o, cause: incomplete}
            exp_annotations:
              earliest_end: "900"
              summary: "api is missing events (cause: incomplete)"
              description: Until that ends, the lack of other alerts from this monitor is no sign of health.
              runbook_url: http://127.0.0.1:9810/runbooks/MonitorBlind.md
