"""Volume, fallback, freshness, latency, and the variants in production."""
