extends: rules.yaml
serving:
  url: http://127.0.0.1:8000/features
  requests: requests.parquet
