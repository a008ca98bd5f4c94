"""Volume, fallback, freshness and latency, as the log shows them."""
