# A nightly job for a ranking model: yesterday's log, what the skew costs, serving health, and Slack.
# From cron it is `skewcheck check rules/ranker.yaml`. On the demo's day:
#   skewcheck demo && skewcheck check rules/ranker.yaml --date 2026-03-01 --no-alert
name: homepage-ranker                     # names the reports and the history
reports: ../reports

serving: ../skewcheck-demo/logs/{date}.parquet    # {date} is yesterday, UTC
offline:
  path: ../skewcheck-demo/offline.parquet
  timezone: UTC                           # of timestamps that name no zone
key: [request_id, offer_id]
expect: both                              # `serving` if the log is only a sample
time: ts
fallback: source <> 'model'               # rows that no model scored are counted apart
entities: [member_id, offer_id]
segments: [platform, country]             # alerts name the values of these columns only

features:                                 # later entries override earlier ones
  "*": {max_mismatch_rate: 1%}
  price: {abs_tol: 0.005, owners: [pricing]}
  member_avg_basket: {sensitive: true}    # its values appear in no output

impact:
  task: ranking
  group: request_id
  label: purchased
  labels: {path: ../skewcheck-demo/raw/purchases.parquet, absent: negative}
  value: turnover
  score: score                            # the logged scores
  model: {path: ../skewcheck-demo/models/active.py, frame: polars}    # or a LightGBM, XGBoost or ONNX file, or a URL
  metric: mrr
  k: 3

health:
  latency: {column: latency_ms, objective: 100ms, percentile: 95}
  freshness: {column: features_at, max_lag: 10m}

alerts:
  slack: {webhook_env: SLACK_WEBHOOK_URL} # the variable's name; the address stays out of this file
