"""`skewcheck report`."""


def report() -> None:
    """Render a finished run again from its result.json."""
    raise NotImplementedError
