"""Which diagnoses say that a mismatch is a bug, and not the noise of a live service."""

from collections.abc import Iterator

from skewcheck.diagnose.context import DAY, MINUTE
from skewcheck.result.diagnosis import Cause, CauseKind
from skewcheck.result.edit import Edit
from skewcheck.result.fault import Fault
from skewcheck.result.feature import DENSE_MISMATCHES, FeatureResult

# Neither lateness nor a timeout gives these.
_BUG_CAUSES: set[CauseKind] = {
    "scale", "timezone", "clipped", "transform", "text_format", "recoded", "swapped", "misaligned", "leak",
    "list_order", "list_truncated",
}  # fmt: skip
_LATE = ("lag", "batch", "frozen")
# A cause with less of a feature's mismatches than this may have been fitted to noise.
NOTABLE_SHARE = 0.1
# A stream that is further behind than this all day is not merely a little late.
LONGEST_LAG = 15 * MINUTE
# Wrong on more of the rows than this, all day, is no longer an exception.
MOST_NOISE = 0.25


def bug_causes(feature: FeatureResult) -> Iterator[Cause]:
    """Yields the feature's causes that are a unit, an encoding or a leak, and that explain enough to be sure."""
    for cause in feature.causes:
        # A count that is one or two short is also a constant offset.
        is_shifted = cause.kind == "offset" and feature.type != "integer"
        is_rounded = cause.kind == "precision" and cause.step is not None
        is_notable = cause.share >= NOTABLE_SHARE or cause.kind == "leak"
        is_bug = cause.kind in _BUG_CAUSES or is_shifted or is_rounded
        if is_bug and is_notable and cause.share * feature.mismatches >= DENSE_MISMATCHES:
            yield cause


def is_lateness(edit: Edit, *, at_set_hours: bool) -> bool:
    """Returns whether an edit only says that data is late: a daily batch, a short lag, or any wait that ends each day.

    `at_set_hours` is whether the feature is read from a table, and is wrong only during a part of the day. One day
    then cannot tell a batch that lands at 04:00 from a lag of four hours, or from a clock that is four hours behind.
    """
    if edit.difference is None or edit.where:
        return False
    kind, seconds = edit.difference.kind, edit.difference.seconds or 0
    if at_set_hours:
        readings = [edit.difference, *(rival.difference for rival in edit.rivals)]
        return kind == "zone" or any(found.kind in _LATE and (found.seconds or 0) >= 0 for found in readings)
    return (kind == "batch" and 0 < seconds <= DAY) or (kind == "lag" and 0 < seconds <= LONGEST_LAG)


def could_be_noise(fault: Fault, root: FeatureResult) -> bool:
    """Returns whether one run shows no sign of a bug in a fault. It takes several days to be sure."""
    has_hours = bool(fault.ended or fault.daily_pattern)
    if not root.mismatches or any(bug_causes(root)) or (fault.onset and not fault.ended):
        return False
    if fault.edit:
        return is_lateness(fault.edit, at_set_hours=fault.rate <= MOST_NOISE)
    return has_hours or (fault.rate <= MOST_NOISE and all(found.rate < 1 for found in fault.slices))
