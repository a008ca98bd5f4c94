"""`skewcheck demo`."""


def demo() -> None:
    """Simulate a shop with two feature pipelines, check it, and write the report."""
    raise NotImplementedError
