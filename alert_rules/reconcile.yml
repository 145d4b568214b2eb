# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Until `payrate reconcile` has run, these metrics are absent and nothing here fires.
groups:
  - name: payrate-reconcile
    interval: 30s
    rules:
      - alert: PayrateLedgerDrift
        expr: max without (instance, pod, node) (payrate_reconcile_drift_orders) > 0
        # Allows time for a repair that directly follows the run.
        for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate's counts differ from the books
          description: >-
            {{ $series := "" }}{{ range $name, $label_value := $labels }}{{ if not (eq $name "owner" "__name__" "alertname" "alertgroup" "severity") }}{{ $series = printf "%s%s=%q," $series $name $label_value }}{{ end }}{{ end }}The ledger is off by {{ $value | printf "%.0f" }} orders.{{ with printf `payrate_reconcile_worst_drift_info{%s}` $series | query }}{{ with first . }}
            The largest gap is in {{ .Labels.channel }} on {{ .Labels.day }}, outcome {{ .Labels.outcome }}.{{ end }}{{ end }}
            The monitor or the file is wrong, not the channel.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateLedgerDrift.md"

      # A daily job may run half a day late.
      - alert: PayrateReconcileMissed
        expr: time() - max without (instance, pod, node) (payrate_reconcile_last_run_timestamp_seconds) > 36 * 3600
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate has not been checked against the books
          description: >-
            No run of payrate reconcile has finished for over {{ 36 }} hours, so wrong counts would go unnoticed.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateReconcileMissed.md"
