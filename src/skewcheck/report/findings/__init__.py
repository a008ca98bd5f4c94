"""The wording of every finding."""
