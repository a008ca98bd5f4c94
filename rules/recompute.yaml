# No offline table: the training SQL runs over the raw events, at the moments in the log.
#   skewcheck demo && skewcheck check rules/recompute.yaml
# It can also be run at earlier moments, which is how a stale feature's lag is found.
serving: ../skewcheck-demo/serving.parquet
offline:
  sql: ../skewcheck-demo/features.sql     # reads `requests` and the tables below; returns the key and the features
  tables:
    members: ../skewcheck-demo/raw/members.parquet
    offers: ../skewcheck-demo/raw/offers.parquet
    orders: ../skewcheck-demo/raw/orders.parquet
    views: ../skewcheck-demo/raw/views.parquet

key: [request_id, offer_id]               # `requests` holds the key, the entities and the time
entities: [member_id, offer_id]
time: ts

features:
  "offer_*": {max_lag: 30s}               # a stream this far behind is not skew
