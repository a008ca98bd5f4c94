# Prometheus alerting rules for the gauges that `alerts.prometheus` exports. List this file under `rule_files`.
# The gauges change once a run, so the rules need no `for`. Scrape a Pushgateway with `honor_labels: true`.
groups:
  - name: skewcheck
    rules:
      # An incident stays open through nights that could not check it, so this does not resolve by accident.
      - alert: SkewcheckIncident
        expr: skewcheck_incident_open{status="fail", muted="false"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.check }}: {{ $labels.incident }} fails"

      - alert: SkewcheckCouldNotRun
        expr: skewcheck_status == 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.check }}: the check could not run or decide"

      # A job that never starts, or is killed, sends nothing. Only this rule hears of that.
      - alert: SkewcheckSilent
        expr: time() - skewcheck_last_success_timestamp_seconds > 30 * 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.check }}: no verdict for over 30 hours"

      # A Pushgateway forgets its gauges when it restarts, until the next run.
      - alert: SkewcheckMissing
        expr: absent(skewcheck_status)
        for: 30h
        labels:
          severity: warning
        annotations:
          summary: No skewcheck gauges have been scraped for 30 hours

      # Change the metric and the limit to your own.
      - alert: SkewcheckMetricLoss
        expr: skewcheck_metric_gap{metric="mrr"} < -0.02
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.check }}: serving moves MRR by {{ $value | printf "%.3f" }}'

      - alert: SkewcheckAlertNotDelivered
        expr: skewcheck_undelivered_alerts > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.check }}: Slack or the webhook could not be reached"
