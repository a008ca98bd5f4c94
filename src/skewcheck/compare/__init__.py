"""Pairing rows, the one definition of "same value", and distributions."""
