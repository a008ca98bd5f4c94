"""The result as terminal text, pages and messages."""
