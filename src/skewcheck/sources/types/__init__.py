"""What text means: the type of each untyped column, and the parsers that read it."""
