# Written by `payrate generate`. Change payrate's config and generate again; edits here are lost.
# Without `order_lookup` in the config, these metrics are absent and nothing here fires.
groups:
  - name: payrate-lookup
    interval: 30s
    rules:
      # A wrong URL or field path gives only 404s or unrecognized answers, and must not look like health.
      - alert: PayrateLookupsFailing
        expr: |
          (
            sum without (result) (max without (instance, pod, node) (increase(payrate_lookups_total{result=~"failed|not_found|unrecognized|expired"}[10m]))) >= 3
              > sum without (result) (max without (instance, pod, node) (increase(payrate_lookups_total{result=~"confirmed|corrected|inconclusive"}[10m])))
          ) or sum without (channel) (max without (instance, pod, node) (increase(payrate_lookups_dropped_total[10m]))) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          earliest_end: '{{ query "time()" | first | value | printf "%.0f" }}'
          summary: payrate cannot check orders with the order service
          description: >-
            Most lookups fail, or too many wait. Events still count, and in a conflict the strongest outcome stands.
          runbook_url: "http://127.0.0.1:9810/runbooks/PayrateLookupsFailing.md"
