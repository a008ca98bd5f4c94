# A flash-sales shop ranks offers for its members. Change anything here, then: skewcheck check rules.yaml
name: shop
date: 2026-03-01                  # the simulated day; real rules leave this out and get yesterday
reports: reports

serving: logs/{date}.parquet      # what the ranking service logged
offline:                          # the training features, recomputed at the logged moments
  sql: features.sql
  tables:
    members: raw/members.parquet
    offers: raw/offers.parquet
    orders: raw/orders.parquet
    views: raw/views.parquet

key: [request_id, offer_id]
time: ts
entities: [member_id, offer_id]
segments: [platform, country]
fallback: source <> 'model'       # the model timed out, and bestsellers were shown

impact:
  task: ranking
  group: request_id
  label: purchased
  labels: {path: raw/purchases.parquet, absent: negative}
  value: turnover
  score: score
  model: {path: models/active.py, frame: polars}
  metric: mrr
  k: 3

health:
  latency: {column: latency_ms, objective: 100ms, percentile: 95}
  freshness: {column: features_at, max_lag: 10m}

gate:                             # skewcheck gate rules.yaml; the active model is the one above
  candidate: {path: models/candidate.py, frame: polars}
  training_cutoff: 2026-02-23
