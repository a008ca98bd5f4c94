"""What a log and a check agree on: the rule that samples requests, and the columns in which a log describes itself."""

import datetime as dt
import hashlib
from collections.abc import Iterable

POSITIONS = 2**32
# The unit separator, which ids do not hold.
BETWEEN_PARTS = "\x1f"

# The share of requests that were logged, and the columns that name a request, joined by commas.
SAMPLE = "_log_sample"
SAMPLE_BY = "_log_sample_by"
# The columns that the logger added to this row, joined by commas.
ADDED = "_log_added"
# Counts of other rows, lost at about this row's time: to a full queue, and to a failure.
DROPPED = "_log_dropped"
UNWRITTEN = "_log_unwritten"
# True on a row that only carries those counts, because there was no other row to carry them.
COUNTS_ONLY = "_log_counts_only"
LOG_COLUMNS = (SAMPLE, SAMPLE_BY, ADDED, DROPPED, UNWRITTEN, COUNTS_ONLY)

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def in_sample(request: Iterable[object], share: float) -> bool:
    """Returns whether the request with this id is in the sample. `Sampler` is the same rule in SQL."""
    text = BETWEEN_PARTS.join(map(_as_text, request)).encode(errors="replace")
    return int.from_bytes(hashlib.md5(text, usedforsecurity=False).digest()[:4]) < round(share * POSITIONS)


def _as_text(part: object) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, bytes):
        # As `Dialect.decode` reads them.
        try:
            return part.decode()
        except UnicodeDecodeError:
            return f"0x{part.hex().upper()}"
    if isinstance(part, dt.date):
        moment = part if isinstance(part, dt.datetime) else dt.datetime.combine(part, dt.time())
        return str((moment.replace(tzinfo=moment.tzinfo or dt.UTC) - _EPOCH) // dt.timedelta(microseconds=1))
    return str(int(part)) if isinstance(part, float) and part.is_integer() else str(part).lower()
