"""Apart from the store, so that a run with no history can name the error without importing SQLite."""

from skewcheck.common.errors import SkewcheckError


class HistoryError(SkewcheckError):
    """The store could not be read or written."""
