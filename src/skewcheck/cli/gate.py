"""`skewcheck gate`."""


def gate() -> None:
    """Should the candidate replace the active model?"""
    raise NotImplementedError
