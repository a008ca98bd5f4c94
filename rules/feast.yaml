# Feast's feature log against a training set made by get_historical_features at the logged moments.
name: feast
serving:
  path: feast-logs/
  layout: feast                    # stats__clicks becomes clicks; statuses and times explain its mismatches
  rename: {__log_timestamp: event_timestamp}
offline: training.parquet
key: [user_id, event_timestamp]    # __request_id is shared by a request's rows, and offline never sees it
time: event_timestamp
expect: serving                    # the log may be a sample
