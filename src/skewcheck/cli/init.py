"""`skewcheck init`."""


def init() -> None:
    """Look at two sources and write a commented rules file."""
    raise NotImplementedError
