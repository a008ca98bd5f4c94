# A check to put in cron: skewcheck check rules/nightly.yaml
# docs/alerts.md and docs/health.md describe every key of `history`, `alerts` and `health`.
name: ranker                        # runs of one name share a history
reports: ../reports                 # relative to this file, so the history is found from any working folder

serving: ../data/serving/{date}.parquet     # {date} is yesterday, UTC, unless --date says otherwise
offline: ../data/offline/{date}.parquet
key: request_id
time: ts
segments: [platform]                # alerts name the values of these columns only
variant: model                      # health is judged for each model too
fallback: source <> 'model'         # rows that no model scored

features:
  "*": {owners: ["<!subteam^S0123ABCD>"]}   # Slack ids notify; any other name is only shown
  price: {owners: ["<@U0123ABCD>"]}
  clicks:
    mute: {reason: The counter is being rebuilt, until: 2026-03-15}   # no alerts; it still fails, and is reported

health:
  volume: {min_share: 50%, for: 1h, max_gap: 10m}       # against the same hours of earlier runs
  fallback: {min_personalised: 90%, for: 5m}
  freshness: {column: features_at, max_lag: 10m, for: 5m}
  latency:
    - {column: latency_ms, objective: 100ms, percentile: 95, for: 5m}
    - {column: latency_ms, objective: 250ms, percentile: 99, for: 15m}

history:
  keep: 730d                        # default: for ever
  keep_reports: 90d                 # default: for ever

alerts:
  base_url: https://reports.example.com/skewcheck   # where the `reports` folder is served
  remind_after_days: 7
  slack: {webhook_env: SLACK_WEBHOOK_URL}           # the variable's name; the address itself is a secret
  # webhook: {url_env: SKEW_WEBHOOK_URL, token_env: SKEW_WEBHOOK_TOKEN}
  prometheus: {textfile: ../metrics/ranker.prom}    # or {pushgateway: "http://localhost:9091"}
