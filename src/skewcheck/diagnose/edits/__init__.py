"""The search for the smallest change to the offline SQL that gives the served values."""
