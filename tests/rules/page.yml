rule_files: [../../alert_rules/page.yml]
evaluation_interval: 5s
tests:
  - name: a channel under its configured threshold, next to one at its own level and one with no traffic
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="o"}', values: 1x60}
      - {series: 'payrate_channel_info{channel="b", owner="o"}', values: 1x60}
      - {series: 'payrate_channel_info{channel="idle", owner="o"}', values: 1x60}
      - {series: 'payrate_configured_threshold_ratio{channel="a"}', values: 0.95x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="success"}', values: 2730x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="fail"}', values: 270x60}
      - {series: 'payrate_orders{channel="b", window="1m", outcome="success"}', values: 2730x60}
      - {series: 'payrate_orders{channel="b", window="1m", outcome="fail"}', values: 270x60}
      - {series: 'payrate_orders{channel="idle", window="1m", outcome="success"}', values: 0x60}
      - {series: 'payrate_orders{channel="idle", window="1m", outcome="fail"}', values: 0x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1m"}', values: 0.09x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.09x60}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 0.1x60}
      - {series: 'payrate_expected_ratio{channel="b", outcome="fail", window="1m"}', values: 0.09x60}
      - {series: 'payrate_expected_ratio{channel="b", outcome="fail", window="1h"}', values: 0.09x60}
      - {series: 'payrate_dispersion{channel="b", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="b", outcome="fail"}', values: 0.1x60}
    alert_rule_test:
      - {eval_time: 0s, alertname: PaymentChannelDegraded}
      - eval_time: 1m
        alertname: PaymentChannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, owner: o}
            exp_annotations:
              earliest_end: "60"
              summary: Payments through a are failing
              description: |-
                Last 1m: 270 of 3000 orders failed, a success rate of 91.0%.
                The threshold is 95%, set in the config.
              runbook_url: &runbook http://127.0.0.1:9810/runbooks/PaymentChannelDegraded.md
              dashboard_url: &dashboard http://127.0.0.1:3000/d/payrate-channel?var-channel=a
              evidence_url: &evidence http://127.0.0.1:9810/channel?name=a

  - name: a channel that is down from its first order, and then no data
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="o"}', values: 1x24 stale}
      - {series: 'payrate_orders{channel="a", window="5m", outcome="success"}', values: 0x24 stale}
      - {series: 'payrate_orders{channel="a", window="5m", outcome="fail"}', values: 80x24 stale}
      - {series: 'payrate_window_completeness_ratio{channel="a", window="5m"}', values: 0.5x24 stale}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="5m"}', values: 0.99x24 stale}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.99x24 stale}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x24 stale}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 1x24 stale}
    alert_rule_test:
      - eval_time: 1m
        alertname: PaymentChannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, owner: o}
            exp_annotations:
              earliest_end: "60"
              summary: Payments through a are failing
              runbook_url: *runbook
              dashboard_url: *dashboard
              evidence_url: *evidence
              description: |-
                Last 5m: 80 of 80 orders failed, a success rate of 0.0%.
                Nothing is learned yet, and a success rate under 20% counts as down.
                Events are missing: the last 5m are only 50% complete.
      - eval_time: 30m
        alertname: PaymentChannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, owner: o}
            exp_annotations:
              earliest_end: "1800"
              summary: Payments through a are failing
              runbook_url: *runbook
              dashboard_url: *dashboard
              evidence_url: *evidence
              description: "There are no fresh counts. The page stays until there is evidence of recovery.\n"

  - name: the description includes a learned threshold, the reasons and the subchannels, for any names and replicas
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{namespace="n", instance="1", channel="\"%s`\\", owner="o"}', values: 1x90}
      - {series: 'payrate_baseline_observations{namespace="n", instance="1", channel="\"%s`\\"}', values: 24x90}
      - {series: 'payrate_baseline_ratio{namespace="n", instance="1", channel="\"%s`\\", caliber="realtime", statistic="mean"}', values: 0.8x90}
      - {series: 'payrate_baseline_ratio{namespace="n", instance="1", channel="\"%s`\\", caliber="realtime", statistic="p5"}', values: 0.75x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", window="1m", outcome="success"}', values: 300x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", window="1m", outcome="fail"}', values: 300x90}
      - {series: 'payrate_orders{namespace="n", instance="2", channel="\"%s`\\", window="1m", outcome="fail"}', values: 300x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", window="5m", outcome="success"}', values: 2220x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", window="5m", outcome="fail"}', values: 780x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", window="1m", outcome="success"}', values: 25x90}
      - {series: 'payrate_orders{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", window="1m", outcome="fail"}', values: 100x90}
      - {series: 'payrate_failures_total{namespace="n", instance="1", channel="\"%s`\\", reason="OLD"}', values: 9000x90}
      - {series: 'payrate_failures_total{namespace="n", instance="1", channel="\"%s`\\", reason="USUAL"}', values: 5000+10x90}
      - {series: 'payrate_failures_total{namespace="n", instance="1", channel="\"%s`\\", reason="NEW"}', values: _x70 180x20}
      - {series: 'payrate_expected_ratio{namespace="n", instance="1", channel="\"%s`\\", outcome="fail", window="1m"}', values: 0.2x90}
      - {series: 'payrate_expected_ratio{namespace="n", instance="1", channel="\"%s`\\", outcome="fail", window="5m"}', values: 0.2x90}
      - {series: 'payrate_expected_ratio{namespace="n", instance="1", channel="\"%s`\\", outcome="fail", window="1h"}', values: 0.2x90}
      - {series: 'payrate_dispersion{namespace="n", instance="1", channel="\"%s`\\", outcome="fail"}', values: 1x90}
      - {series: 'payrate_drift{namespace="n", instance="1", channel="\"%s`\\", outcome="fail"}', values: 0.1x90}
      - {series: 'payrate_expected_ratio{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", outcome="fail", window="1m"}', values: 0.4x90}
      - {series: 'payrate_expected_ratio{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", outcome="fail", window="1h"}', values: 0.4x90}
      - {series: 'payrate_dispersion{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", outcome="fail"}', values: 1x90}
      - {series: 'payrate_drift{namespace="n", instance="1", channel="\"%s`\\", subchannel="icbc", outcome="fail"}', values: 0.1x90}
    alert_rule_test:
      - {eval_time: 7m, alertname: PaymentSubchannelDegraded}
      - eval_time: 7m
        alertname: PaymentChannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, namespace: n, channel: '"%s`\', owner: o}
            exp_annotations:
              earliest_end: "420"
              runbook_url: *runbook
              summary: Payments through "%s`\ are failing
              description: |-
                Last 1m: 300 of 600 orders failed, a success rate of 50.0%.
                Last 5m: 780 of 3000 orders failed, a success rate of 74.0%.
                The threshold is 70%, learned from a mean of 80%.
                Top reasons in 5m, including orders paid since: USUAL (600), NEW (180).
                Worst subchannels: icbc (20%).
              dashboard_url: http://127.0.0.1:3000/d/payrate-channel?var-channel=%22%25s%60%5C
              evidence_url: http://127.0.0.1:9810/channel?name=%22%25s%60%5C

  - name: one bank inside a healthy channel
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="o"}', values: 1x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="success"}', values: 2850x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="fail"}', values: 150x60}
      - {series: 'payrate_orders{channel="a", subchannel="icbc", window="1m", outcome="success"}', values: 30x60}
      - {series: 'payrate_orders{channel="a", subchannel="icbc", window="1m", outcome="fail"}', values: 90x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1m"}', values: 0.04x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.04x60}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 0.1x60}
      - {series: 'payrate_expected_ratio{channel="a", subchannel="icbc", outcome="fail", window="1m"}', values: 0.1x60}
      - {series: 'payrate_expected_ratio{channel="a", subchannel="icbc", outcome="fail", window="1h"}', values: 0.1x60}
      - {series: 'payrate_dispersion{channel="a", subchannel="icbc", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="a", subchannel="icbc", outcome="fail"}', values: 0.1x60}
    alert_rule_test:
      - {eval_time: 2m, alertname: PaymentChannelDegraded}
      - eval_time: 2m
        alertname: PaymentSubchannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, subchannel: icbc, owner: o}
            exp_annotations:
              earliest_end: "120"
              dashboard_url: *dashboard
              evidence_url: *evidence
              summary: Payments through icbc on a are failing
              description: |-
                Last 1m: 90 of 120 orders failed, a success rate of 25.0%.
                The threshold is 84%, learned from a mean of 90%.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentSubchannelDegraded.md

  - name: thresholds
    interval: 5s
    input_series:
      - {series: 'payrate_configured_threshold_ratio{channel="set"}', values: 0.75x9}
      - {series: 'payrate_expected_ratio{channel="formula", window="1h", outcome="fail"}', values: 0.04x9}
      - {series: 'payrate_baseline_observations{channel="formula"}', values: 24x9}
      - {series: 'payrate_baseline_ratio{channel="formula", caliber="realtime", statistic="mean"}', values: 0.96x9}
      - {series: 'payrate_baseline_ratio{channel="formula", caliber="realtime", statistic="p5"}', values: 0.94x9}
      - {series: 'payrate_expected_ratio{channel="at night", window="1h", outcome="fail"}', values: 0.14x9}
      - {series: 'payrate_baseline_observations{channel="at night"}', values: 700x9}
      - {series: 'payrate_baseline_ratio{channel="at night", caliber="realtime", statistic="mean"}', values: 0.96x9}
      - {series: 'payrate_baseline_ratio{channel="at night", caliber="realtime", statistic="p5"}', values: 0.94x9}
      - {series: 'payrate_expected_ratio{channel="margin", window="1h", outcome="fail"}', values: 0.002x9}
      - {series: 'payrate_baseline_observations{channel="margin"}', values: 700x9}
      - {series: 'payrate_baseline_ratio{channel="margin", caliber="realtime", statistic="mean"}', values: 0.998x9}
      - {series: 'payrate_baseline_ratio{channel="margin", caliber="realtime", statistic="p5"}', values: 0.998x9}
      - {series: 'payrate_expected_ratio{channel="floor", window="1h", outcome="fail"}', values: 0.65x9}
      - {series: 'payrate_baseline_observations{channel="floor"}', values: 700x9}
      - {series: 'payrate_baseline_ratio{channel="floor", caliber="realtime", statistic="mean"}', values: 0.35x9}
      - {series: 'payrate_baseline_ratio{channel="floor", caliber="realtime", statistic="p5"}', values: 0.15x9}
      - {series: 'payrate_expected_ratio{channel="young", window="1h", outcome="fail"}', values: 0.25x9}
      - {series: 'payrate_baseline_observations{channel="young"}', values: 23x9}
      - {series: 'payrate_baseline_ratio{channel="young", caliber="realtime", statistic="mean"}', values: 0.9x9}
      - {series: 'payrate_baseline_ratio{channel="young", caliber="realtime", statistic="p5"}', values: 0.6x9}
      - {series: 'payrate_expected_ratio{channel="down", window="1h", outcome="fail"}', values: 0.99x9}
      - {series: 'payrate_expected_ratio{channel="set", subchannel="strong", window="1h", outcome="fail"}', values: 0.01x9}
      - {series: 'payrate_baseline_observations{channel="set", subchannel="strong"}', values: 700x9}
      - {series: 'payrate_baseline_ratio{channel="set", subchannel="strong", caliber="realtime", statistic="mean"}', values: 0.99x9}
      - {series: 'payrate_baseline_ratio{channel="set", subchannel="strong", caliber="realtime", statistic="p5"}', values: 0.99x9}
      - {series: 'payrate_expected_ratio{channel="set", subchannel="weak", window="1h", outcome="fail"}', values: 0.2x9}
      - {series: 'payrate_baseline_observations{channel="set", subchannel="weak"}', values: 700x9}
      - {series: 'payrate_baseline_ratio{channel="set", subchannel="weak", caliber="realtime", statistic="mean"}', values: 0.8x9}
      - {series: 'payrate_baseline_ratio{channel="set", subchannel="weak", caliber="realtime", statistic="p5"}', values: 0.8x9}
      - {series: 'payrate_expected_ratio{channel="set", subchannel="young", window="1h", outcome="fail"}', values: 0.5x9}
    promql_expr_test:
      - expr: round(100 * channel:payrate_threshold:ratio)
        eval_time: 30s
        exp_samples:
          - {labels: '{channel="set"}', value: 75}
          - {labels: '{channel="formula"}', value: 92}
          - {labels: '{channel="at night"}', value: 79}
          - {labels: '{channel="margin"}', value: 97}
          - {labels: '{channel="floor"}', value: 23}
          - {labels: '{channel="young"}', value: 66}
          - {labels: '{channel="down"}', value: 20}
          - {labels: '{channel="set", subchannel="strong"}', value: 75}
          - {labels: '{channel="set", subchannel="weak"}', value: 72}
          - {labels: '{channel="set", subchannel="young"}', value: 75}

  - name: a subchannel with special characters in a reason, on a partly restored channel
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="o"}', values: 1x60}
      - {series: 'payrate_baseline_observations{channel="a"}', values: 24x60}
      - {series: 'payrate_baseline_ratio{channel="a", caliber="realtime", statistic="mean"}', values: 0.96x60}
      - {series: 'payrate_baseline_ratio{channel="a", caliber="realtime", statistic="p5"}', values: 0.94x60}
      - {series: 'payrate_failover_weight_ratio{channel="a"}', values: 0.25x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="success"}', values: 28500000x60}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="fail"}', values: 1500000x60}
      - {series: 'payrate_orders{channel="a", subchannel="icbc", window="1m", outcome="success"}', values: 400000x60}
      - {series: 'payrate_orders{channel="a", subchannel="icbc", window="1m", outcome="fail"}', values: 1200000x60}
      - {series: 'payrate_failures_total{channel="a", reason="超时 a&b=1+\"c\"?5%"}', values: 0+1x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1m"}', values: 0.04x60}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.04x60}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 0.1x60}
      - {series: 'payrate_expected_ratio{channel="a", subchannel="icbc", outcome="fail", window="1m"}', values: 0.1x60}
      - {series: 'payrate_expected_ratio{channel="a", subchannel="icbc", outcome="fail", window="1h"}', values: 0.1x60}
      - {series: 'payrate_dispersion{channel="a", subchannel="icbc", outcome="fail"}', values: 1x60}
      - {series: 'payrate_drift{channel="a", subchannel="icbc", outcome="fail"}', values: 0.1x60}
    alert_rule_test:
      - eval_time: 2m
        alertname: PaymentSubchannelDegraded
        exp_alerts:
          - exp_labels: {severity: critical, channel: a, subchannel: icbc, owner: o}
            exp_annotations:
              earliest_end: "120"
              dashboard_url: *dashboard
              evidence_url: *evidence
              summary: Payments through icbc on a are failing
              description: |-
                Last 1m: 1200000 of 1600000 orders failed, a success rate of 25.0%.
                The threshold is 84%, learned from a mean of 90%.
                Top reasons in 5m, over the whole channel, including orders paid since: 超时 a&b=1+"c"?5% (24).
                The channel is on its way back, at 25% of its weight. It can be drained again.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentSubchannelDegraded.md

  - name: the evidence is the divergence over the variance of sampling and of drift
    interval: 5s
    input_series:
      - {series: 'payrate_orders{channel="a", window="1h", outcome="success"}', values: 60x9}
      - {series: 'payrate_orders{channel="a", window="1h", outcome="fail"}', values: 140x9}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.37x9}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x9}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 0.2x9}
    promql_expr_test:
      # (0.7 * ln(0.7 / 0.37) + 0.3 * ln(0.3 / 0.63)) / (1 / 200 + 0.37 * 0.63 * 0.2 ^ 2) = 15.62
      - expr: round(100 * window:payrate_ratio:evidence)
        eval_time: 30s
        exp_samples: [{labels: '{channel="a", window="1h", outcome="fail"}', value: 1562}]

  - name: a steady 75% channel with no threshold, next to one that has a threshold
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="o"}', values: 1x60}
      - {series: 'payrate_orders{channel="a", window="1h", outcome="fail"}', values: 250x60}
      - {series: 'payrate_expected_ratio{channel="a", window="1h", outcome="fail"}', values: 0.25x60}
      - {series: 'payrate_channel_info{channel="b", owner="o"}', values: 1x60}
      - {series: 'payrate_orders{channel="b", window="1h", outcome="fail"}', values: 250x60}
      - {series: 'payrate_expected_ratio{channel="b", window="1h", outcome="fail"}', values: 0.25x60}
      - {series: 'payrate_configured_threshold_ratio{channel="b"}', values: 0.6x60}
    alert_rule_test:
      - {eval_time: 2m, alertname: PaymentThresholdUnset}
      - eval_time: 4m
        alertname: PaymentThresholdUnset
        exp_alerts:
          - exp_labels: {severity: warning, channel: a, owner: o}
            exp_annotations:
              earliest_end: "840"
              summary: a has a low success rate, and no threshold yet
              description: >-
                Its success rate so far is 75%, and only a fall from that pages. If that is too low, the channel is failing now.
                Otherwise set its `threshold`, or wait for a day of history.
              runbook_url: http://127.0.0.1:9810/runbooks/PaymentThresholdUnset.md
              dashboard_url: *dashboard
              evidence_url: *evidence

  - name: a page moves to a new owner, although its trigger has ended
    interval: 5s
    input_series:
      - {series: 'payrate_channel_info{channel="a", owner="old"}', values: 1x24}
      - {series: 'payrate_channel_info{channel="a", owner="new"}', values: _x25 1x20}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="success"}', values: 100x12 0x33}
      - {series: 'payrate_orders{channel="a", window="1m", outcome="fail"}', values: 200x12 0x33}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1m"}', values: 0.04x45}
      - {series: 'payrate_expected_ratio{channel="a", outcome="fail", window="1h"}', values: 0.04x45}
      - {series: 'payrate_dispersion{channel="a", outcome="fail"}', values: 1x45}
      - {series: 'payrate_drift{channel="a", outcome="fail"}', values: 0.1x45}
    promql_expr_test:
      - expr: count by (owner) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{owner="old"}', value: 1}]
      - expr: count by (owner) (ALERTS{alertstate="firing"})
        eval_time: 2m15s
        exp_samples: [{labels: '{owner="new"}', value: 1}]
