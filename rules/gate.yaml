# A release decision. The demo's candidate wins offline and is refused:
#   skewcheck demo && skewcheck gate rules/gate.yaml
# Add --promote to replace the active file after a yes.
name: ranker-release
reports: ../reports

serving: ../skewcheck-demo/serving.parquet
offline: ../skewcheck-demo/offline.parquet
key: [request_id, offer_id]
time: ts
entities: [member_id, offer_id]
segments: [platform, country]
fallback: source <> 'model'

impact:                                   # the labels and the main metric
  task: ranking
  group: request_id
  label: purchased
  labels: {path: ../skewcheck-demo/raw/purchases.parquet, absent: negative}
  metric: mrr
  k: 3

gate:
  candidate: {path: ../skewcheck-demo/models/candidate.py, frame: polars}    # or --candidate
  active: {path: ../skewcheck-demo/models/active.py, frame: polars}          # or --active
  metrics: [recall_at_k, ndcg_at_k]       # it may lose on none of these, nor on the main one
  margin: {recall_at_k: 0.005}            # except by this much
  baseline: discount                      # a column of scores to beat: the deepest discount first
  constraints:
    - {metric: hit_rate_at_k, min: 0.5}
    - {metric: mrr, min: 0.45, in_every: [platform, country]}
  max_scoring_time: 100ms                 # for one request
  last_days: 3
  training_cutoff: 2026-02-23             # or --training-cutoff; earlier rows are left out
