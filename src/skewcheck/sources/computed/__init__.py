"""Rows that code computes: the user's functions, Feast, and requests replayed through a service."""
