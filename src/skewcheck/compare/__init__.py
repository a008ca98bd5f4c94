"""Comparing paired rows: each feature's mismatches, and a sample of the rows."""
