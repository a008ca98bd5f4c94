"""Proposing rules for two sources, for `skewcheck init`."""
