"""`skewcheck history`."""


def history() -> None:
    """Past runs and incidents."""
    raise NotImplementedError
