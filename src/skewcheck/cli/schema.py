"""`skewcheck schema`."""


def schema() -> None:
    """Print the JSON Schema of a rules file."""
    from skewcheck.rules.schema import rules_schema

    print(rules_schema(), end="")
