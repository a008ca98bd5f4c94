"""Past runs and incidents."""
