"""A serving side that was made by sending requests through the serving code."""

from pathlib import Path

from pydantic import Field

from skewcheck.result.base import Part, Value


class FailedRequests(Part):
    reason: str
    """It names no value, such as "it answered with status 500"."""
    count: int
    keys: list[dict[str, Value]] = []
    text: str | None = None
    """What the code or the server said about the first of them."""


class Replay(Part):
    requests: int
    failed: int = 0
    failures: list[FailedRequests] = []
    """The commonest reasons."""
    unexercised: list[str] = []
    """The features that had one value, or none, on every request."""
    unreturned: list[str] = []
    """The features of the offline SQL that the requests have, and that the service did not return."""
    is_saved: bool = True
    """False where the rows cannot be saved without a value that the rules hide."""
    withheld: list[str] = []
    """The sensitive features, which are empty in the saved rows."""
    rows: bytes | Path | None = Field(default=None, exclude=True, repr=False)
    """As Parquet. They are a file of their own beside result.json."""
