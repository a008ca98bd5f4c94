"""`skewcheck test-alert`."""


def test_alert() -> None:
    """Send a test message to every receiver in the rules."""
    raise NotImplementedError
