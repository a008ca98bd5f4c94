"""What stays private: `taint` finds the sensitive columns, and `redact` takes their values out of a result."""
