"""Comparing paired rows: the one definition of "same value", and each feature's mismatches."""
