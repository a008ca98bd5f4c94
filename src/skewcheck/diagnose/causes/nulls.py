"""One side has no value."""

from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.causes.feast import NOT_FOUND, has_status
from skewcheck.diagnose.pairs import Pairs


@detector(
    "missing",
    "is missing in serving",
    "Look at the online lookup: timeouts, keys that were never loaded, or a field that the logger drops.",
    evident=True,
)
def missing(pairs: Pairs) -> Fit | None:
    if not pairs.serving.missing.any():
        return None
    is_unknown = has_status(pairs, NOT_FOUND)[pairs.serving.missing].mean() >= 0.9
    summary = "Serving has no value" + (": the online store did not find the key" if is_unknown else "")
    return Fit(pairs.serving.missing, missing.plain, summary, exposed=~pairs.case.offline.missing)


@detector(
    "expired",
    "is missing offline",
    "Compare the two stores' time to live and the offline join's maximum age, and look for a late or partial backfill.",
    evident=True,
)
def expired(pairs: Pairs) -> Fit | None:
    if not pairs.offline.missing.any():
        return None
    summary = "Offline has no value where serving has one"
    return Fit(pairs.offline.missing, expired.plain, summary, exposed=~pairs.case.serving.missing)
