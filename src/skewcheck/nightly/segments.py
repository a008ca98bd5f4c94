"""How much of a run each segment is, which tells whether the run could have seen a fault of that segment."""

from typing import TYPE_CHECKING

from skewcheck.common.text import digest
from skewcheck.result.base import HIDDEN, Value, as_value
from skewcheck.result.diagnosis import Slice
from skewcheck.result.history import FaultSegment

if TYPE_CHECKING:
    from skewcheck.compare.comparison import Comparison

# By column, and then by the digest of a value: its share of the matched rows.
SegmentShares = dict[str, dict[str, float]]
# Every run pays for these, so a wide table has only the likeliest: the declared, the log's own, and then text.
MOST_COLUMNS = 12


def measure_segments(comparison: "Comparison") -> SegmentShares:
    """Returns the shares in the sample, for the columns with few enough values to be a slice of a fault."""
    from skewcheck.diagnose.segments import MOST_LABELS, MOST_NUMBERS

    sample, rules, columns, types = comparison.sample, comparison.rules, comparison.columns, comparison.types
    described = [*rules.segments, *filter(None, [rules.variant]), *rules.entities, *columns.context, *rules.key]
    features = sorted(columns.features, key=lambda name: types[name].kind != "text")
    shares = SegmentShares()
    for name in dict.fromkeys([*described, *features]) if sample.uniform else ():
        frame = sample.offline if name in comparison.offline.unique.types else sample.serving
        if name not in frame or types[name].kind not in ("text", "integer", "boolean"):
            continue
        if len(shares) >= MOST_COLUMNS:
            break
        most = MOST_LABELS if types[name].kind == "text" or name in described else MOST_NUMBERS
        # With fewer than ten rows each, the values are ids.
        most = most if name in rules.segments else min(most, sample.uniform // 10)
        values = frame.get_column(name).head(sample.uniform).alias("value")
        if values.head(4 * most).n_unique() <= most and len(counts := values.value_counts()) <= most:
            shares[name] = dict(sorted((_digest(as_value(v)), round(n / sample.uniform, 6)) for v, n in counts.rows()))
    return shares


def segments_of(slices: list[Slice]) -> list[FaultSegment]:
    """Returns a fault's slices as the history may hold them, or none if most of the fault is outside them."""
    if sum(found.share_of_mismatches or 0 for found in slices) < 0.5:
        return []
    return [
        FaultSegment(where={name: _digest(value) for name, value in s.where.items() if value != HIDDEN}, rate=s.rate)
        for s in slices
    ]


def rate_if_unfixed(segments: list[FaultSegment], shares: SegmentShares) -> float:
    """Returns the most rows, as a share, that a fault of these segments would make wrong in a run of these shares."""
    return sum(
        segment.rate
        * min((shares[name].get(value, 0) for name, value in segment.where.items() if name in shares), default=1)
        for segment in segments
    )


def _digest(value: Value) -> str:
    return digest(str(value))
