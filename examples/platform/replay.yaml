serving:
  url: http://127.0.0.1:8000/features
  requests: requests.parquet
offline:
  - {feast: feature_repo/, service: delay}
  - {python: "training:build", tables: {schedule: schedule.parquet}}
key: flight_id
time: ts
impact:
  task: classification
  metric: log_loss
  model: "models:/delay@champion"
  label: late
  labels: arrivals.parquet
