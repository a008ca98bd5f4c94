"""One side has no value, or holds a constant: a default, a floor or a cap."""

from functools import cached_property

import numpy as np

from skewcheck.compare.arrays import commonest, distinct, is_among, marked, median
from skewcheck.diagnose.causes.base import MOST_CODES, NUMERIC, ORDERED, Fit, detector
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
_MARKER_ADVICE = "The two sides mark a missing or unknown value differently. Use one marker in both."
_CONSTANT_ADVICE = "Look for an input that never arrives, or a fallback that is always taken."
# With fewer requests, the slice that would explain a shared offline value cannot be found.
FEWEST_FOR_ANY_FILL = 30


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
    """A value that one side holds on many of the mismatches."""

    def __init__(self, pairs: Pairs, side: SideName, hits: np.ndarray) -> None:
        self.pairs, self.side, self.hits, self.first = pairs, side, hits, int(hits.argmax())
        self.own, self.other = (pairs.serving, pairs.offline) if side == "serving" else (pairs.offline, pairs.serving)

    @cached_property
    def value(self) -> Value:
        if self.pairs.skew.slot is not None:
            return float(self.own.numbers[self.first])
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
        """Returns the share of rows on which the other side holds this value."""
        codes = self.truth.codes[: self.pairs.context.sample.uniform]
        known = marked(~self.truth.missing[: len(codes)])
        return float((marked(codes == self.own.codes[self.first]) + 0.01) / (known + 0.02))

    def is_one_way(self) -> bool:
        """Whether values become the constant far more often than the reverse, unlike shuffled or stale ones."""
        return bool(SPIKE * marked(self.other.codes == self.own.codes[self.first]) <= self.hits.sum())

    def stands_out(self) -> bool:
        """Whether many distant values become the constant, and few become a value next to it."""
        own, other, level = self.own.numbers, self.other.numbers, self.own.numbers[self.first]
        # A median of whole numbers is often 0, but it is often 1 and -1 too.
        if 2 * SPIKE * min(marked(own == level - 1), marked(own == level + 1)) > self.hits.sum():
            return False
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

    def replaces_only_small(self) -> bool:
        """Whether small values become zero and large ones only shrink, as sums over a shorter window do."""
        own, other, level = self.own.numbers, self.other.numbers, self.own.numbers[self.first]
        shrunk, distances = (own - level) * (other - own) > 0, np.abs(other - level)
        hits = self.hits & np.isfinite(distances)
        if level != 0 or shrunk.sum() < max(5, 0.1 * hits.sum()) or not hits.any():
            return False
        return bool((distances[hits] >= median(distances[shrunk])).mean() < 0.35)


def _sides(side: SideName) -> tuple[str, str]:
    """Returns the words for "on this side" and the name of the other side."""
    return ("in serving", "offline") if side == "serving" else ("offline", "serving")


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
                    f"is held at {at} {_sides(constant.side)[0]}",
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
        if replaces and filled.sum() < constant.hits.sum():
            return _as_fallback(constant)
        if filled.any() and _fills_gaps(constant):
            return _as_fill(constant)
    return None


@detector("default", "has another marker for missing values on each side", _MARKER_ADVICE, NUMERIC)
def other_marker(pairs: Pairs) -> Fit | None:
    """One offline value of many is always served as one other, which offline almost never holds."""
    for constant in _constants(pairs):
        hits, skew = constant.hits & pairs.present, pairs.skew
        if constant.side != "serving" or distinct(pairs.offline.codes[hits]) != 1 or pairs.trials(hits) < SPIKE:
            continue
        exposed = skew.offline.codes == pairs.offline.codes[hits][0]
        is_whole = marked(exposed & skew.is_right) <= 0.02 * marked(exposed[: pairs.context.sample.uniform])
        if is_whole and constant.usual_share() < 0.01 and distinct(skew.offline.codes) > MOST_CODES:
            name = constant.placeholder or "one constant"
            summary = f"Serving holds {name} wherever offline holds one other constant"
            parameters = {"side": "serving", "value": constant.value}
            return Fit(hits, f"is {name} in serving where offline has another constant", summary, parameters, exposed)
    return None


@detector("default", default.plain, default.advice)
def stuck_flag(pairs: Pairs) -> Fit | None:
    """Within the feature's slices and period, serving never sets a flag, or always does."""
    skew = pairs.skew
    if not skew.is_flag or skew.scope.all():
        return None
    for constant in _constants(pairs):
        within = skew.serving.codes[skew.scope & ~skew.serving.missing]
        is_stuck = constant.side == "serving" and marked(within == constant.own.codes[constant.first]) >= 0.995 * len(
            within
        )
        if is_stuck and constant.hits.sum() >= SPIKE:
            return _as_fallback(constant)
    return None


@detector("default", default.plain, _FILL_ADVICE)
def filled_offline(pairs: Pairs) -> Fit | None:
    """Offline holds any one constant where serving is missing.

    The rows of one segment or item may share a value by nature, so this is judged within the feature's slices.
    """
    skew = pairs.skew
    for constant in _constants(pairs):
        if (share := constant.hits.mean()) < 0.95:
            continue
        present = skew.serving.codes[skew.scope & ~skew.serving.missing]
        usual = (marked(present == constant.own.codes[constant.first]) + 0.5) / (len(present) + 1)
        trials = pairs.trials(constant.hits)
        is_amount = skew.type.ordered and distinct(present) > MOST_CODES and trials >= FEWEST_FOR_ANY_FILL
        is_fill = is_amount or (len(present) and _statistic(constant))
        if is_fill and binomial_llr(share * trials, trials, usual) >= UNLIKELY:
            return _as_fill(constant)
    return None


def _as_fill(constant: _Constant) -> Fit:
    name, (here, there) = constant.placeholder or _statistic(constant) or "a constant", _sides(constant.side)
    return Fit(
        constant.hits & constant.other.missing,
        f"is {name} {here} where {there} is missing",
        f"{constant.side.capitalize()} holds {name} where {there} has no value",
        {"side": constant.side, "value": constant.value},
        advice=_FILL_ADVICE,
    )


def _as_fallback(constant: _Constant) -> Fit:
    name, (here, there) = constant.placeholder or _statistic(constant) or "a constant", _sides(constant.side)
    code, whole = constant.own.codes[constant.first], getattr(constant.pairs.skew, constant.side)
    is_always = bool((whole.missing | (whole.codes == code)).all())
    return Fit(
        constant.hits,
        f"is always {name} {here}" if is_always else f"falls back to {name} {here}",
        f"{constant.side.capitalize()} holds {name} where {there} does not",
        {"side": constant.side, "value": constant.value},
        constant.truth.codes != code,
        _CONSTANT_ADVICE if is_always else None,
    )


def _fills_gaps(constant: _Constant) -> bool:
    """Whether the constant is commoner opposite a missing value than it is elsewhere."""
    gaps, requests = constant.other.missing, constant.pairs.requests
    share, trials = constant.hits[gaps].mean(), distinct(requests[gaps])
    skew, code = constant.pairs.skew, constant.own.codes[constant.first]
    # Serving is wrong wherever offline has this value, and being missing is only one way of that.
    is_also_wrong = skew.is_wrong & ~skew.serving.missing & (skew.offline.codes == code)
    if constant.side == "offline" and marked(is_also_wrong) > marked(constant.hits & gaps):
        return False
    if share == 1 and constant.placeholder and (constant.side == "serving" or constant.usual_share() < 0.01):
        return True
    # Other offline constants are left to `filled_offline`.
    if constant.side == "offline" and not (share >= 0.95 and constant.placeholder):
        return False
    usual, trials = constant.usual_share(), trials if constant.side == "serving" else constant.pairs.trials(gaps)
    is_most = share >= min(max(0.5, 2 * usual), 0.98)
    return bool(is_most and trials >= 3 and binomial_llr(share * trials, trials, usual) >= UNLIKELY)


def _replaces_values(constant: _Constant) -> bool:
    pairs, hits = constant.pairs, constant.hits & ~constant.other.missing
    if not hits.any() or not constant.is_one_way():
        return False
    if pairs.skew.type.ordered and (not constant.stands_out() or constant.replaces_only_small()):
        return False
    if pairs.skew.type.ordered and not constant.placeholder and _could_be_a_limit(constant):
        return False
    sources, count = distinct(constant.other.codes[hits]), int(hits.sum())
    usual, is_all = constant.usual_share(), count == pairs.present.sum()
    # Any fault in one segment, or on a sparse feature, has many rows with one true value.
    if constant.side == "offline" and not (is_all and (constant.placeholder or _statistic(constant))):
        return False
    if constant.side == "offline" and not _is_an_offline_spike(constant):
        return False
    if sources == 1:
        return is_all and _is_a_lone_default(constant, count)
    if is_all:
        return bool(constant.placeholder) or (sources >= 3 and count >= 4) or count >= 12
    # Among other mismatches, a value that is merely popular or many values rounded to one must not pass.
    rivals = _rivals(constant, hits)
    is_marker = constant.placeholder and not _is_inside_range(constant)
    is_odd = count >= 5 * usual * pairs.present.sum() and (is_marker or count >= 3 * rivals)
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
    if skew.is_flag and distinct(skew.serving.codes[skew.is_right & ~skew.serving.missing]) > 1:
        # Serving sets the flag on other rows, so another threshold or a late event would look the same.
        return False
    return (skew.is_flag and count >= 8) or (constant.usual_share() < 0.01 and count >= 3)


def _is_an_offline_spike(constant: _Constant) -> bool:
    """Whether offline holds the constant far more often than the next value, as a true count of zero does not."""
    if not constant.pairs.skew.type.ordered:
        return True
    numbers, level = constant.pairs.skew.offline.numbers, constant.own.numbers[constant.first]
    return SPIKE * marked(np.abs(numbers - level) == 1) <= marked(numbers == level)


def _is_inside_range(constant: _Constant) -> bool:
    if not constant.pairs.skew.type.ordered:
        return False
    level, truth = constant.own.numbers[constant.first], constant.truth.numbers
    return bool(min((truth < level).mean(), (truth > level).mean()) >= 0.02)


def _could_be_a_limit(constant: _Constant) -> bool:
    """Whether it replaces values on one side of it only, though there are many on the other."""
    level, truth, replaced = constant.own.numbers[constant.first], constant.truth.numbers, constant.other.numbers
    return any(
        not side(replaced[constant.hits], level).any() and side(truth, level).mean() >= 0.25
        for side in (np.less, np.greater)
    )


def _rivals(constant: _Constant, hits: np.ndarray) -> int:
    """Returns the rows of the next commonest value, skipping one that replaces the same values: a second default."""
    own, other, left = constant.own, constant.other, constant.pairs.present & ~constant.hits
    rival = left.copy()
    rival[left] = commonest(own.codes[left])
    if constant.pairs.skew.type.ordered and rival.any():
        spans = [(other.numbers[rows].min(), other.numbers[rows].max()) for rows in (hits, rival)]
        overlap = max(low for low, _ in spans) < min(high for _, high in spans)
    else:
        overlap = is_among(other.codes[rival], other.codes[hits]).any()
    return int(commonest(own.codes[left & ~rival]).sum() if overlap else rival.sum())


def _statistic(constant: _Constant) -> str | None:
    """Returns "its mean", "its median" or "its commonest value", if the constant is that on the other side."""
    uniform = slice(constant.pairs.context.sample.uniform)
    known = ~constant.truth.missing[uniform]
    codes = constant.truth.codes[uniform][known]
    if distinct(codes) < 2:
        return None
    if codes[commonest(codes)][0] == constant.own.codes[constant.first]:
        return "its commonest value"
    if constant.pairs.kind in NUMERIC and distinct(codes) > SPIKE:
        numbers = constant.truth.numbers[uniform][known]
        centres = {"its mean": numbers.mean(), "its median": median(numbers)}
        misses = {name: abs(constant.own.numbers[constant.first] - centre) for name, centre in centres.items()}
        if misses[nearest := min(misses, key=misses.__getitem__)] < 0.03 * numbers.std():
            return nearest
    return None
