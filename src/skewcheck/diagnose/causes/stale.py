"""Serving holds what was true at another time: it is stale or frozen."""

import datetime as dt

import numpy as np

from skewcheck.common.text import duration
from skewcheck.compare.arrays import commonest, distinct, is_among, marked
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.causes.base import NUMERIC, Detector, Fit, detector
from skewcheck.diagnose.pairs import FeatureSkew, Pairs
from skewcheck.stats.significance import UNLIKELY, beats, binomial_llr

_STALE_ADVICE = "Look at how often the online store is refreshed and at the stream's delay. `max_lag` allows a lag."
_UNMEASURED_ADVICE = f"{_STALE_ADVICE} An offline side with `sql` or `as_of` would give the lag."
FEWEST_CHANGES = 8
# How many of an entity's changes back or ahead a served value is looked for.
REACH = 6
NOT_FOUND, OUTSIDE_MAX_AGE = 3, 4


@detector(
    "frozen",
    "has stopped updating in serving",
    "Look for a materialisation job or stream consumer that has stopped, or a cache that never expires.",
    is_pattern=True,
)
def frozen(pairs: Pairs) -> Fit | None:
    skew, times = pairs.skew, pairs.context.times
    if times is None or distinct(pairs.serving.codes[pairs.present]) < 2:
        return None
    is_open = skew.marking(_open_rows(pairs))
    for name, (entities, order) in pairs.context.histories.items():
        rows = order[is_open[order]]
        serving, offline = skew.serving.codes[rows], skew.offline.codes[rows]
        follows = entities[rows][1:] == entities[rows][:-1]
        moved = follows & (serving[1:] != serving[:-1])
        held = follows & ~moved & (offline[1:] != offline[:-1])
        if held.sum() < FEWEST_CHANGES or moved.sum() > 0.02 * held.sum() or distinct(serving[1:][held]) < 2:
            continue
        # Frozen values are about as varied as the true ones. A few shared ones are a fallback, such as a group's mean.
        firsts = np.append(True, ~follows)
        if 3 * distinct(serving[firsts]) < distinct(offline[firsts]) or _catches_up(
            skew, entities, order, is_open, times
        ):
            continue
        ours = entities[pairs.rows]
        hits = pairs.present & (ours >= 0) & ~is_among(ours, entities[rows[1:][moved]])
        since = dt.datetime.fromtimestamp(int(times[rows].min()), dt.UTC)
        summary = f"Serving keeps one value for each {name} while offline goes on changing"
        return Fit(hits, frozen.plain, summary, {"side": "serving", "since": since})
    return None


@detector(
    "frozen",
    "has one value for each entity offline, while serving's changes",
    "Join the offline table as of each request's time. Today's snapshot gives training values from the future.",
)
def snapshot(pairs: Pairs) -> Fit | None:
    """Offline holds each entity's last value on all of its rows."""
    skew = pairs.skew
    for name, (entities, order) in pairs.context.histories.items():
        rows = order[~(skew.offline.missing | skew.serving.missing)[order]]
        offline, serving, follows = skew.offline.codes[rows], skew.serving.codes[rows], np.diff(entities[rows]) == 0
        changes, is_right = follows & (serving[1:] != serving[:-1]), offline == serving
        if marked(changes) < FEWEST_CHANGES or (follows & (offline[1:] != offline[:-1])).any():
            continue
        # A fault in serving would leave the right value as often as it returned to it.
        arrives, leaves = marked(changes & is_right[1:]), marked(changes & is_right[:-1])
        # After a fault in serving that ends, the only change is the one to the right value.
        keeps_changing = marked(changes & ~is_right[1:]) >= 0.2 * arrives
        if keeps_changing and beats(arrives, leaves, marked(changes), times=10):
            summary = f"Offline holds the last value of each {name} on all of its rows, while serving changes"
            headline = f"holds each {name}'s last value offline"
            return Fit(pairs.present & (entities[pairs.rows] >= 0), headline, summary, {"side": "offline"})
    return None


def _open_rows(pairs: Pairs) -> np.ndarray:
    """Returns the unexplained rows. While none is explained, that is all mismatches, not only the fitted ones."""
    skew = pairs.skew
    rows = skew.evidence.wrong if len(pairs) == pairs.total else pairs.rows
    return np.asarray(rows[~(skew.offline.missing | skew.serving.missing)[rows]])


def _catches_up(
    skew: FeatureSkew, entities: np.ndarray, order: np.ndarray, is_open: np.ndarray, times: np.ndarray
) -> bool:
    """Whether wrong values are later corrected for good, as late ones are and frozen ones are not."""
    order = order[times[order] <= np.nanquantile(times[is_open], 0.9)]
    order = order[(is_open | skew.is_right)[order]]
    wrong, codes, follows = is_open[order], skew.serving.codes[order], entities[order][1:] == entities[order][:-1]
    changes = follows & (codes[1:] != codes[:-1])
    recoveries = changes & wrong[:-1] & ~wrong[1:]
    # Where only one replica is frozen, the entity later returns to the same wrong value.
    returns = np.bincount(entities[order][1:][changes & wrong[1:] & ~wrong[:-1]], minlength=1)
    relapses = np.maximum(returns - 1, 0).sum()
    return bool(recoveries.sum() > 0.1 * distinct(entities[order][wrong]) + 1 and relapses < 0.15 * recoveries.sum())


@detector("stale", "is stale", _STALE_ADVICE, is_pattern=True)
def lagging(pairs: Pairs) -> Fit | None:
    lag = pairs.skew.lag
    if lag is None or lag.seconds is None:
        return None
    hits = lag.explained[np.searchsorted(pairs.skew.evidence.wrong, pairs.rows)]
    span = f"{'up to ' if lag.varies else ''}{duration(lag.seconds)}"
    if lag.seconds > 0:
        headline, summary = f"is {span} stale", f"Serving equals what offline was {span} earlier"
    else:
        headline, summary = f"is {span} stale offline", f"Offline is behind: serving equals what it is {span} later"
    parameters = {"lag_seconds": lag.seconds, "side": "serving" if lag.seconds > 0 else "offline"}
    return Fit(hits, headline, summary, parameters, lag.exposed)


def source_lag(skew: FeatureSkew) -> list[tuple[Detector, Fit]]:
    """Returns a lag that explains nearly all the swept mismatches as the cause of those and of the unswept."""
    if not (skew.lag and (fit := lagging.find(skew.pairs()))):
        return []
    rows = skew.evidence.wrong[skew.lag.explained | ~skew.lag.tried]
    return [(wholly_lagging, fit._replace(hits=skew.marking(rows)))]


def source_stall(skew: FeatureSkew, stall: Fit) -> list[tuple[Detector, Fit]]:
    """Returns another feature's `frozen` as this one's cause, if it went wrong then too and has not moved since."""
    if (times := skew.context.times) is None:
        return []
    is_after = times >= stall.parameters["since"].timestamp()
    for entities, order in skew.context.histories.values() if is_after[skew.evidence.wrong].mean() >= 0.9 else ():
        rows = order[is_after[order]]
        codes, follows = skew.serving.codes[rows], np.diff(entities[rows]) == 0
        if follows.sum() >= FEWEST_CHANGES and (codes[1:] != codes[:-1])[follows].mean() <= 0.02:
            return [(frozen, stall._replace(hits=skew.is_wrong))]
    return []


def _wholly_lagging(pairs: Pairs) -> Fit | None:
    fit = lagging.find(pairs)
    return fit if fit and fit.hits.mean() >= 0.9 and not frozen.find(pairs) else None


# A lag that explains nearly everything outranks the few zeros and gaps that late values bring with them.
wholly_lagging = lagging._replace(find=_wholly_lagging, is_pattern=False)


@detector("stale", "is stale", _UNMEASURED_ADVICE, is_pattern=True)
def seen_before(pairs: Pairs) -> Fit | None:
    """With no history to recompute, serving is compared with the entity's other rows in the sample."""
    skew = pairs.skew
    if skew.lag or pairs.kind == "boolean":
        return None
    for name, (entities, order) in pairs.context.histories.items():
        order = order[~skew.offline.missing[order]]
        codes = skew.offline.codes[order]
        is_change = np.ones(len(order), bool)
        is_change[1:] = (codes[1:] != codes[:-1]) | (entities[order][1:] != entities[order][:-1])
        changes, places = order[is_change], np.full(pairs.context.size, -1)
        places[order] = np.cumsum(is_change) - 1
        place = places[pairs.rows]
        if not len(changes) or (place < 0).all():
            continue
        around = place[:, None] + np.r_[-REACH:0, 1 : REACH + 1]
        others = changes[np.clip(around, 0, len(changes) - 1)]
        known = (entities[others] == entities[pairs.rows][:, None]) & (around >= 0) & (around < len(changes))
        known &= (pairs.present & (place >= 0))[:, None]
        held = skew.offline.codes[others]
        found, nearly = (known & (held == served[:, None]) for served in (pairs.serving.codes, _next_values(pairs)))
        if _is_previous_value(pairs, found, known):
            return Fit(
                pairs.present, "is stale", f"Serving keeps the same {name}'s previous value", {"side": "serving"}
            )
        if _is_only_higher(pairs, changes, entities):
            continue
        for side, half, mirror in (
            ("serving", slice(REACH), slice(REACH, None)),
            ("offline", slice(REACH, None), slice(REACH)),
        ):
            hits, testable = found[:, half].any(axis=1), known[:, half].any(axis=1)
            # Small counts recur by chance. The controls are the other direction in time, and the neighbouring value.
            control = max(found[:, mirror].any(axis=1).sum(), nearly[:, half].any(axis=1).sum())
            is_common = distinct(pairs.serving.codes[hits]) >= 3 and hits.sum() >= 0.7 * testable.sum()
            if is_common and beats(int(hits.sum()), int(control), len(pairs), 2.5):
                hits |= pairs.present & ~testable
                when = "an earlier" if side == "serving" else "a later"
                headline = "is stale" if side == "serving" else "is newer in serving than offline"
                return Fit(hits, headline, f"Serving equals {when} offline value of the same {name}", {"side": side})
    return None


@detector("stale", "is stale", _UNMEASURED_ADVICE, NUMERIC, is_pattern=True)
def late_events(pairs: Pairs) -> Fit | None:
    """Serving is lower, and later rises to offline's value while that stands still."""
    skew, times, hits = pairs.skew, pairs.context.times, pairs.serving.numbers < pairs.offline.numbers
    if skew.lag or times is None or marked(hits) < 0.97 * len(pairs):
        return None
    # A fault that is mended raises every entity's value too, so only the time in which it goes on counts.
    end = np.quantile(np.nan_to_num(times[pairs.rows]), 0.8)
    for name, (entities, order) in pairs.context.histories.items():
        order = order[times[order] <= end]
        follows, is_wrong = np.diff(entities[order]) == 0, skew.is_wrong[order]
        offline, serving = np.diff(skew.offline.numbers[order]), np.diff(skew.serving.numbers[order])
        rises = marked(follows & (offline == 0) & is_wrong[:-1] & (serving > 0))
        # A shorter window, or a fault on random requests, lowers the served value as often as it raises it.
        falls = marked(follows & (offline == 0) & is_wrong[1:] & (serving < 0))
        # After a restart the gap also closes, as the lost events expire, but it never opens again.
        reopens = marked(follows & ~is_wrong[:-1] & is_wrong[1:])
        if binomial_llr(rises, rises + falls, 0.6) >= UNLIKELY / 2 and 5 * falls <= rises <= 4 * reopens:
            summary = f"Serving is lower, and later catches up with offline for the same {name}"
            return Fit(hits, "gets its events late in serving", summary, {"side": "serving"})
    return None


def _is_only_higher(pairs: Pairs, changes: np.ndarray, entities: np.ndarray) -> bool:
    """Whether serving is always higher, though offline both rises and falls. A maximum over a longer window is."""
    if pairs.kind not in NUMERIC or marked(pairs.numbers.gaps > 0) < 0.97 * len(pairs.numbers):
        return False
    steps = np.diff(pairs.skew.offline.numbers[changes])[np.diff(entities[changes]) == 0]
    return min(marked(steps > 0), marked(steps < 0)) > 0.2 * len(steps)


def _is_previous_value(pairs: Pairs, found: np.ndarray, known: np.ndarray) -> bool:
    """Whether serving nearly always holds the entity's previous value, and less often its next one."""
    both = known[:, REACH - 1] & known[:, REACH]
    previous, following = marked(found[both, REACH - 1]), marked(found[both, REACH])
    # A count that is always one behind may as well have lost an event.
    is_varied = not pairs.skew.type.ordered or marked(commonest(pairs.numbers.gaps)) < 0.9 * len(pairs.numbers)
    return is_varied and previous >= 0.97 * marked(both) and beats(previous, following, marked(both), times=1.1)


def _next_values(pairs: Pairs) -> np.ndarray:
    """Returns, for each served value, the code of the next offline value on the far side from the true one."""
    truth = pairs.skew.offline
    if not pairs.skew.type.ordered:
        return np.roll(pairs.serving.codes, len(pairs) // 2)
    values, rows = np.unique(truth.numbers, return_index=True)
    served = pairs.serving.numbers
    place = np.where(
        served < pairs.offline.numbers, np.searchsorted(values, served) - 1, np.searchsorted(values, served, "right")
    )
    # At the end of the range there is no next value, and so no evidence.
    inside = (place >= 0) & (place < len(values))
    return np.where(inside, truth.codes[rows[np.clip(place, 0, len(values) - 1)]], pairs.serving.codes)


def has_status(pairs: Pairs, status: int) -> np.ndarray:
    column = pairs.context.sample.serving.get_column(f"{pairs.skew.name}__status", default=None)
    if column is None or not column.dtype.is_integer():
        return np.zeros(len(pairs), bool)
    return np.asarray(as_numbers(column[pairs.rows]) == status)


@detector(
    "stale",
    "is served past its maximum age",
    "Feast marks these values as too old, and serves them all the same. Look at the materialisation job and the TTL.",
    is_pattern=True,
    is_evident=True,
)
def past_max_age(pairs: Pairs) -> Fit | None:
    hits = has_status(pairs, OUTSIDE_MAX_AGE) & pairs.present
    if not hits.any():
        return None
    summary, times = "The log marks the served values as outside their maximum age", pairs.context.times
    written = pairs.context.sample.serving.get_column(f"{pairs.skew.name}__timestamp", default=None)
    if times is not None and written is not None and written.dtype.is_temporal():
        ages = (times[pairs.rows] - as_numbers(written[pairs.rows]))[hits]
        summary += f": typically {duration(np.nanmedian(ages))} old" if np.isfinite(ages).any() else ""
    return Fit(hits, past_max_age.plain, summary, {"side": "serving"})
