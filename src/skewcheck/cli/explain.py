"""`skewcheck explain`."""


def explain() -> None:
    """One feature of a finished run in depth."""
    raise NotImplementedError
