# With no key, rows cannot be paired, so distributions decide. Use this for a training set against a day of logs.
#   skewcheck demo && skewcheck check rules/keyless.yaml
# It is the weaker test: a stale counter can be wrong on most rows and keep its distribution.
serving: ../skewcheck-demo/serving.parquet
offline: ../skewcheck-demo/offline.parquet

time: ts
entities: [member_id, offer_id]     # the rows of one member, or one offer, are not independent evidence
ignore: [request_id]

features:                           # a feature fails on a shift that is large and significant, or on a limit here
  price: {max_psi: 0.2}
  category: {max_unseen_rate: 1%}   # values that training never saw
  "member_*": {max_missing_rate: 5%}
