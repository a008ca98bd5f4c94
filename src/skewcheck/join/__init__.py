"""Pairing the rows of the two sides, and accounting for every row."""
