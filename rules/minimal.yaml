# The least that pairs two tables. Paths are relative to this file; these are the demo's:
#   skewcheck demo && skewcheck check rules/minimal.yaml
serving: ../skewcheck-demo/serving.parquet    # what production logged: a file, folder, glob or URL
offline: ../skewcheck-demo/offline.parquet    # what training sees
key: [request_id, offer_id]                   # every other column that both sides have is compared
