"""One side has no value, or holds a constant: a default, a floor or a cap."""

from functools import cached_property

import numpy as np

from skewcheck.compare.arrays import commonest, distinct, is_among, marked, median
from skewcheck.diagnose.causes.base import ORDERED, Fit, detector
from skewcheck.diagnose.causes.stale import NOT_FOUND, has_status
from skewcheck.diagnose.pairs import Cells, Pairs
from skewcheck.result.base import SideName, Value
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# Values that say nothing about anyone, and so may be quoted.
PLACEHOLDERS = {0, 1, -1, -99, -999, -9999, "", "-", "?", "[]", "0", "-1", "unknown", "unk", "none", "null", "nan"}
PLACEHOLDERS |= {"n/a", "na", "other", "default", "missing", "undefined", "1970-01-01t00:00:00z"}
# How many times commoner the constant must be than the value next to it.
SPIKE = 8
_FILL_ADVICE = "Only one pipeline fills in missing values. Look for a fillna or coalesce, and do the same in both."
_FLAG_ADVICE = "Look for a fallback on a cache miss. Another threshold, or a flag that is set late, looks the same."


@detector(
    "missing",
    "is missing in serving",
    "Look at the online lookup: timeouts, keys that were never loaded, or a field that the logger drops.",
    is_evident=True,
)
def missing(pairs: Pairs) -> Fit | None:
    if not pairs.serving.missing.any():
        return None
    is_unknown = has_status(pairs, NOT_FOUND)[pairs.serving.missing].mean() >= 0.9
    summary = "Serving has no value" + (": the online store did not find the key" if is_unknown else "")
    return Fit(pairs.serving.missing, missing.plain, summary, exposed=~pairs.skew.offline.missing)


@detector(
    "expired",
    "is missing offline",
    "Compare the two stores' time to live and the offline join's maximum age, and look for a late or partial backfill.",
    is_evident=True,
)
def expired(pairs: Pairs) -> Fit | None:
    if not pairs.offline.missing.any():
        return None
    summary = "Offline has no value where serving has one"
    return Fit(pairs.offline.missing, expired.plain, summary, exposed=~pairs.skew.serving.missing)


class _Constant:
    def __init__(self, pairs: Pairs, side: SideName, hits: np.ndarray) -> None:
        self.pairs, self.side, self.hits, self.first = pairs, side, hits, int(hits.argmax())
        self.own, self.other = (pairs.serving, pairs.offline) if side == "serving" else (pairs.offline, pairs.serving)

    @cached_property
    def value(self) -> Value:
        return self.pairs.context.sample.shown(self.side, self.pairs.skew.name, self.pairs.rows[[self.first]])[0]

    @property
    def truth(self) -> Cells:
        """The other side, over the whole sample."""
        return self.pairs.skew.offline if self.side == "serving" else self.pairs.skew.serving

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
        known = marked(~self.truth.missing[: len(codes)])
        return float((marked(codes == self.own.codes[self.first]) + 0.01) / (known + 0.02))

    def is_one_way(self) -> bool:
        """Values that are shuffled or stale leave a common value as often as they land on it."""
        return bool(SPIKE * marked(self.other.codes == self.own.codes[self.first]) <= self.hits.sum())

    def stands_out(self) -> bool:
        """Counts that shrink reach zero too, but those that come from afar also stop just short of it."""
        own, other, level = self.own.numbers, self.other.numbers, self.own.numbers[self.first]
        distances = np.abs(other - level)
        if not len(travelled := distances[self.hits & np.isfinite(distances)]):
            return True
        far = distances >= median(travelled)
        if (further := far & (distances > travelled.min()))[self.hits].any():
            far = further
        truth = self.truth.numbers
        above, below = np.where(truth > level, truth, np.inf).min(), np.where(truth < level, truth, -np.inf).max()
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
        return bool((distances[hits] >= median(distances[shrunk])).mean() < 0.35)


def _constants(pairs: Pairs) -> list[_Constant]:
    return [_Constant(pairs, side, hits) for side, hits in pairs.common_values]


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
            inside, outside = (marked(side(truth, level)) for side in (within, beyond))
            if (spared := inside / max(inside + outside, 1)) < 0.1:
                continue
            sources, trials = distinct(constant.other.numbers[hits]), distinct(pairs.requests[hits])
            # A count that goes only one past its cap has but one value to lose.
            is_varied = sources >= 3 or (hits.all() and distinct(truth[beyond(truth, level)]) <= 2 * sources)
            if binomial_llr(trials, trials, 1 - spared) >= 5 and is_varied and constant.stands_out():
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
        parameters, holds = (
            {"side": constant.side, "value": constant.value},
            f"{constant.side.capitalize()} holds {name}",
        )
        if not replaces or filled.sum() == constant.hits.sum():
            headline = f"is {name} {here} where {there} is missing"
            return Fit(filled, headline, f"{holds} where {there} has no value", parameters, advice=_FILL_ADVICE)
        exposed = constant.truth.codes != constant.own.codes[constant.first]
        summary = f"{holds} where {there} does not"
        if pairs.skew.is_flag and distinct(pairs.skew.serving.codes[pairs.skew.is_right]) > 1:
            # Serving does set the flag on other rows, and all that two values can show is which way it errs.
            return Fit(constant.hits, f"is wrongly {name} {here}", summary, parameters, exposed, _FLAG_ADVICE)
        return Fit(constant.hits, f"falls back to {name} {here}", summary, parameters, exposed)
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
    return bool(
        share >= max(0.5, 2 * usual) and trials >= 3 and binomial_llr(share * trials, trials, usual) >= UNLIKELY
    )


def _replaces_values(constant: _Constant) -> bool:
    pairs, hits = constant.pairs, constant.hits & ~constant.other.missing
    if not hits.any() or not constant.is_one_way():
        return False
    if pairs.skew.type.ordered and (not constant.stands_out() or constant.takes_the_small()):
        return False
    if pairs.skew.type.ordered and not constant.placeholder and _could_be_a_limit(constant):
        return False
    sources, count = distinct(constant.other.codes[hits]), int(hits.sum())
    usual, is_all = constant.usual_share(), count == pairs.present.sum()
    # Any fault in one segment, or on a sparse feature, has many rows with one true value.
    if constant.side == "offline" and not (is_all and (constant.placeholder or _is_mean(constant))):
        return False
    if sources == 1:
        return is_all and _is_a_lone_default(constant, count)
    if is_all:
        return bool(constant.placeholder) or (sources >= 3 and count >= 4) or count >= 12
    # Among other mismatches, a value that is merely popular or many values rounded to one must not pass.
    rivals = _rivals(constant, hits)
    is_odd = count >= 5 * usual * pairs.present.sum() and (constant.placeholder or count >= 3 * rivals)
    return bool(sources >= 3 and (is_odd or count >= max(SPIKE * rivals, 2 * usual * pairs.present.sum())))


def _is_a_lone_default(constant: _Constant, count: int) -> bool:
    """One value in place of one other is a default only if it looks like one, as with a flag that is never set."""
    skew = constant.pairs.skew
    if constant.side != "serving" or not constant.placeholder:
        return False
    if skew.type.ordered and distinct(skew.offline.codes) == 1:
        # Within one day, a weekday that is counted from another origin is one constant in place of another.
        is_neighbour = abs(constant.own.numbers - constant.other.numbers)[constant.first] == 1
        if is_neighbour or not skew.is_right.any():
            return False
    if skew.lag and skew.lag.everywhere and distinct(skew.serving.codes[~skew.serving.missing]) > 1:
        return False
    return (skew.is_flag and count >= 8) or (constant.usual_share() < 0.01 and count >= 3)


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
    if constant.pairs.skew.type.ordered and rival.any():
        spans = [(other.numbers[rows].min(), other.numbers[rows].max()) for rows in (hits, rival)]
        overlap = max(low for low, _ in spans) < min(high for _, high in spans)
    else:
        overlap = is_among(other.codes[rival], other.codes[hits]).any()
    return int(commonest(own.codes[left & ~rival]).sum() if overlap else rival.sum())


def _is_mean(constant: _Constant) -> bool:
    if constant.pairs.kind != "number":
        return False
    numbers = constant.truth.numbers[: constant.pairs.context.sample.uniform]
    numbers = numbers[np.isfinite(numbers)]
    return len(numbers) > 1 and bool(abs(constant.own.numbers[constant.first] - numbers.mean()) < 0.03 * numbers.std())
