"""Each variant against the control, in production."""
