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
  model: {python: "models.active:model", frame: polars}
  metric: mrr
  k: 3
