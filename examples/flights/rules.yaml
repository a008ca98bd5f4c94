# Will this flight arrive 15 minutes late or more? run.py writes data/, then checks these rules.
name: flights
date: 2013-07-14
reports: reports

serving: data/log.parquet
offline:
  sql: features.sql
  tables:
    schedule: data/schedule.parquet
    departures: data/departures.parquet
    weather: data/weather.parquet
    planes: data/planes.parquet

key: flight_id
time: ts
segments: [origin, carrier]

impact:
  task: classification
  label: late
  labels: data/arrivals.parquet
  model: data/model.txt
  metric: auc
