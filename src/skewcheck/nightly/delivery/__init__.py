"""Getting a message to Slack, a webhook or Prometheus."""
