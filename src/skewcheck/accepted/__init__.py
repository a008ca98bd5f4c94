"""Accepted skew: learning a service's everyday mismatches, and testing a later night against them."""
