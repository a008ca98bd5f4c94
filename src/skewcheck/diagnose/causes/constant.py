"""One side holds a constant: a default, a floor or a cap."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skewcheck.diagnose.causes.base import ORDERED, Fit, detector
from skewcheck.diagnose.chance import UNLIKELY, commonest, distinct, surprise
from skewcheck.diagnose.pairs import Cells, Pairs
from skewcheck.result.base import SideName, Value

# Values that say nothing about anyone, and so may be quoted.
PLACEHOLDERS = {0, 1, -1, -99, -999, -9999, "", "-", "?", "[]", "0", "-1", "unknown", "unk", "none", "null", "nan"}
PLACEHOLDERS |= {"n/a", "na", "other", "default", "missing", "undefined", "1970-01-01t00:00:00z"}
# How many times commoner the constant must be than the value next to it.
SPIKE = 8
_FILL_ADVICE = "Only one pipeline fills in missing values. Look for a fillna or coalesce, and do the same in both."


@dataclass(frozen=True)
class _Constant:
    pairs: Pairs
    side: SideName
    own: Cells
    other: Cells
    hits: np.ndarray

    @property
    def first(self) -> int:
        return int(np.argmax(self.hits))

    @property
    def value(self) -> Value:
        return self.pairs.context.sample.shown(self.side, self.pairs.case.name, self.pairs.rows[[self.first]])[0]

    @property
    def truth(self) -> Cells:
        """The other side, over the whole sample."""
        return self.pairs.case.offline if self.side == "serving" else self.pairs.case.serving

    @property
    def placeholder(self) -> str | None:
        value = self.value
        if (value.lower() if isinstance(value, str) else value) not in PLACEHOLDERS:
            return None
        if isinstance(value, str):
            return value if value == "[]" else f'"{value}"'
        return str(value).lower() if isinstance(value, bool) else f"{value:g}"

    def usual_share(self) -> float:
        """How often the other side holds this value."""
        codes = self.truth.codes[: self.pairs.context.sample.uniform]
        known = np.count_nonzero(~self.truth.missing[: len(codes)])
        return float((np.count_nonzero(codes == self.own.codes[self.first]) + 0.01) / (known + 0.02))

    def is_one_way(self) -> bool:
        """Values that are shuffled or stale leave a common value as often as they land on it."""
        return bool(SPIKE * np.count_nonzero(self.other.codes == self.own.codes[self.first]) <= self.hits.sum())

    def stands_out(self) -> bool:
        """Counts that shrink reach zero too, but those that come from afar also stop just short of it."""
        own, other, level = self.own.numbers, self.other.numbers, self.own.numbers[self.first]
        if not np.isfinite(distances := np.abs(other - level))[self.hits].any():
            return True
        far = distances >= np.nanmedian(distances[self.hits])
        if (further := far & (distances > np.nanmin(distances[self.hits])))[self.hits].any():
            far = further
        truth = self.truth.numbers
        above, below = np.min(truth[truth > level], initial=np.inf), np.max(truth[truth < level], initial=-np.inf)
        # A marker outside the feature's range, such as -999, has no values beside it.
        if level and np.isinf([above, below]).any() and level not in truth:
            return True
        short = (own == above) | (own == below)
        return bool(SPIKE * (far & short).sum() <= (far & self.hits).sum())

    def takes_the_small(self) -> bool:
        """A sum over a shorter window is zero where it was small anyway, and is merely less elsewhere."""
        own, other, level = self.own.numbers, self.other.numbers, self.own.numbers[self.first]
        shrunk, distances = (own - level) * (other - own) > 0, np.abs(other - level)
        hits = self.hits & np.isfinite(distances)
        if level != 0 or shrunk.sum() < max(5, 0.1 * hits.sum()) or not hits.any():
            return False
        return bool((distances[hits] >= np.median(distances[shrunk])).mean() < 0.35)


def _constants(pairs: Pairs) -> Iterator[_Constant]:
    """Each side's two commonest values, the commoner first, where they are common enough to matter."""
    found = []
    for side, own, other in pairs.sides():
        left = ~own.missing
        for _ in range(2):
            hits = left.copy()
            hits[left] = commonest(own.codes[left])
            if hits.sum() < 0.05 * len(pairs):
                break
            found.append(_Constant(pairs, side, own, other, hits))
            left = left & ~hits
    yield from sorted(found, key=lambda constant: -constant.hits.sum())


@detector(
    "clipped",
    "is held at a floor or a cap on one side",
    "Look for a clip, min, max or LIMIT that only one pipeline applies, or for limits fitted on different data.",
    ORDERED,
)
def clipped(pairs: Pairs) -> Fit | None:
    for constant in _constants(pairs):
        level, truth = constant.own.numbers[constant.first], constant.truth.numbers
        for limit, beyond, within in (("cap", np.greater, np.less), ("floor", np.less, np.greater)):
            hits = constant.hits & beyond(constant.other.numbers, level)
            if hits.sum() < 0.97 * constant.hits.sum():
                continue
            # A popular value is reached from one side by any fault that only raises, or only lowers.
            is_the_rule = hits.sum() >= 0.7 * beyond(constant.other.numbers, level).sum()
            if constant.side == "offline" and hits.mean() < 0.9:
                continue
            if not is_the_rule and hits.mean() < 10 * constant.usual_share():
                continue
            # A default would have hit values on the near side of the limit too.
            spared = within(truth, level).sum() / (beyond(truth, level) | within(truth, level)).sum()
            sources, trials = distinct(constant.other.numbers[hits]), distinct(pairs.requests[hits])
            # A count that goes only one past its cap has but one value to lose.
            is_varied = sources >= 3 or (hits.all() and distinct(truth[beyond(truth, level)]) <= 2 * sources)
            if spared >= 0.1 and surprise(trials, trials, 1 - spared) >= 5 and is_varied and constant.stands_out():
                at = f"a {limit}" + (f" of {constant.placeholder}" if constant.placeholder else "")
                return Fit(
                    hits,
                    f"is held at {at} {'in serving' if constant.side == 'serving' else 'offline'}",
                    f"{constant.side.capitalize()} is held at {at}",
                    {"side": constant.side, "value": constant.value},
                    beyond(truth, level),
                )
    return None


@detector(
    "default",
    "falls back to a constant on one side",
    "Look for a fallback on a cache miss, a timeout or a key that was never loaded.",
)
def default(pairs: Pairs) -> Fit | None:
    for constant in _constants(pairs):
        filled = constant.hits & constant.other.missing
        replaces = _replaces_values(constant)
        if not (replaces or (filled.any() and _fills_gaps(constant))):
            continue
        name = constant.placeholder or ("its mean" if _is_mean(constant) else "a constant")
        here, there = ("in serving", "offline") if constant.side == "serving" else ("offline", "serving")
        fitted, holds = {"side": constant.side, "value": constant.value}, f"{constant.side.capitalize()} holds {name}"
        if not replaces or filled.sum() == constant.hits.sum():
            headline = f"is {name} {here} where {there} is missing"
            return Fit(filled, headline, f"{holds} where {there} has no value", fitted, advice=_FILL_ADVICE)
        exposed = constant.truth.codes != constant.own.codes[constant.first]
        return Fit(constant.hits, f"falls back to {name} {here}", f"{holds} where {there} does not", fitted, exposed)
    return None


def _fills_gaps(constant: _Constant) -> bool:
    """Whether the constant is commoner opposite a missing value than it is elsewhere."""
    gaps, requests = constant.other.missing, constant.pairs.requests
    share, trials = constant.hits[gaps].mean(), distinct(requests[gaps])
    if share == 1 and constant.placeholder and (constant.side == "serving" or constant.usual_share() < 0.01):
        return True
    # Where serving has lost its values, the rows of one segment or item may share an offline value by nature.
    if constant.side == "offline" and not (share >= 0.95 and (constant.placeholder or _is_mean(constant))):
        return False
    usual = constant.usual_share()
    return bool(share >= max(0.5, 2 * usual) and trials >= 3 and surprise(share * trials, trials, usual) >= UNLIKELY)


def _replaces_values(constant: _Constant) -> bool:
    pairs, hits = constant.pairs, constant.hits & ~constant.other.missing
    if not hits.any() or not constant.is_one_way():
        return False
    if pairs.case.type.ordered and (not constant.stands_out() or constant.takes_the_small()):
        return False
    if pairs.case.type.ordered and not constant.placeholder and _could_be_a_limit(constant):
        return False
    sources, count = distinct(constant.other.codes[hits]), int(hits.sum())
    usual, is_all = constant.usual_share(), count == pairs.present.sum()
    # Any fault in one segment, or on a sparse feature, has many rows with one true value.
    if constant.side == "offline" and not (is_all and (constant.placeholder or _is_mean(constant))):
        return False
    if sources == 1:
        # One value in place of one other is a default only if it looks like one, as with a flag that is never set.
        is_flag = distinct(constant.truth.codes) <= 3 and count >= 8
        return bool(
            constant.side == "serving"
            and constant.placeholder
            and is_all
            and (is_flag or (usual < 0.01 and count >= 3))
        )
    if is_all:
        return bool(constant.placeholder) or (sources >= 3 and count >= 4) or count >= 12
    # Among other mismatches, a value that is merely popular or many values rounded to one must not pass.
    rivals = _rivals(constant, hits)
    is_odd = count >= 5 * usual * pairs.present.sum() and (constant.placeholder or count >= 3 * rivals)
    return bool(sources >= 3 and (is_odd or count >= max(SPIKE * rivals, 2 * usual * pairs.present.sum())))


def _could_be_a_limit(constant: _Constant) -> bool:
    """Whether it replaces values on one side of it only, though there are many on the other."""
    level, truth, replaced = constant.own.numbers[constant.first], constant.truth.numbers, constant.other.numbers
    return any(
        not side(replaced[constant.hits], level).any() and side(truth, level).mean() >= 0.25
        for side in (np.less, np.greater)
    )


def _rivals(constant: _Constant, hits: np.ndarray) -> int:
    """The rows of the next commonest value, unless that replaces the same values and so is a second default."""
    own, other, left = constant.own, constant.other, constant.pairs.present & ~constant.hits
    rival = left.copy()
    rival[left] = commonest(own.codes[left])
    if constant.pairs.case.type.ordered and rival.any():
        spans = [(other.numbers[rows].min(), other.numbers[rows].max()) for rows in (hits, rival)]
        overlap = max(low for low, _ in spans) < min(high for _, high in spans)
    else:
        overlap = np.isin(other.codes[rival], other.codes[hits]).any()
    return int(commonest(own.codes[left & ~rival]).sum() if overlap else rival.sum())


def _is_mean(constant: _Constant) -> bool:
    if constant.pairs.kind != "number":
        return False
    numbers = constant.truth.numbers[: constant.pairs.context.sample.uniform]
    numbers = numbers[np.isfinite(numbers)]
    return len(numbers) > 1 and bool(abs(constant.own.numbers[constant.first] - numbers.mean()) < 0.03 * numbers.std())
