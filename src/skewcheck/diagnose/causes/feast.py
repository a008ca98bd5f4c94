"""What a Feast log says of each value that it served."""

import numpy as np

from skewcheck.common.text import duration
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.pairs import Pairs

NOT_FOUND, OUTSIDE_MAX_AGE = 3, 4


def has_status(pairs: Pairs, status: int) -> np.ndarray:
    column = pairs.context.sample.serving.get_column(f"{pairs.case.name}__status", default=None)
    if column is None or not column.dtype.is_integer():
        return np.zeros(len(pairs), bool)
    return np.asarray(as_numbers(column[pairs.rows]) == status)


@detector(
    "stale",
    "is served past its maximum age",
    "Feast marks these values as too old, and serves them all the same. Look at the materialisation job and the TTL.",
    loose=True,
    evident=True,
)
def past_max_age(pairs: Pairs) -> Fit | None:
    hits = has_status(pairs, OUTSIDE_MAX_AGE) & pairs.present
    if not hits.any():
        return None
    summary, times = "The log marks the served values as outside their maximum age", pairs.context.times
    written = pairs.context.sample.serving.get_column(f"{pairs.case.name}__timestamp", default=None)
    if times is not None and written is not None and written.dtype.is_temporal():
        ages = (times[pairs.rows] - as_numbers(written[pairs.rows]))[hits]
        summary += f": typically {duration(np.nanmedian(ages))} old" if np.isfinite(ages).any() else ""
    return Fit(hits, past_max_age.plain, summary, {"side": "serving"})
