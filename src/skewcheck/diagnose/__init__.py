"""Why, where and since when a feature differs."""
