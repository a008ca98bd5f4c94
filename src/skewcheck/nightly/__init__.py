"""Past runs, incidents, and the delivery of alerts."""
