"""Testing one feature's mismatches against its limits. A limit is broken only by more than chance would give."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from skewcheck.accepted.mismatches import Cell, Profile, kinds_in
from skewcheck.accepted.refresh import is_missed
from skewcheck.result.accepted import BrokenLimit
from skewcheck.rules.accepted import Entry, Limits, MismatchKind
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# The share of a fault's mismatches that may be over its `size`.
TAIL = 0.1
# Unless `within` says otherwise, one segment, entity or half hour may have this many times the fault's rate.
GATHERED_TIMES = 2
# What the days of learning never showed may still happen this often in a run.
STRAYS = 0.5
# A rate this many times its limit is over it, however few entities it rests on.
PLAINLY_TIMES = 3
# So is one that is this far above it, however few requests there are.
GROSS_EXCESS = 0.5
# Mismatches in this many entities and moments, or in this many hours of one entity, are more than a late event or two.
FEWEST_ORIGINS = 3
# Only the values of a column that stand out most are tested in full.
MOST_LEVELS = 5


class Excess(NamedTuple):
    breach: BrokenLimit
    # The name of the entry that it breaks, if there is one for its kind.
    entry: str | None
    # Over the feature's mismatches: those that break it.
    hits: np.ndarray


def cells_of(profile: Profile, entries: Mapping[str, Entry]) -> dict[str, Cell]:
    return dict(zip(entries, profile.cells([(e.kind, tuple(e.hours)) for e in entries.values()]), strict=True))


def find_excesses(profile: Profile, entries: Mapping[str, Entry], budget: float) -> list[Excess]:
    """Returns the limits that the feature breaks. `budget` is its `max_mismatch_rate`."""
    cells, found = cells_of(profile, entries), list[Excess]()
    left = np.ones(len(profile.wrong), bool)
    for name, entry in entries.items():
        left &= ~cells[name].hits
        for limit, hits, facts in _over_limits(profile, cells[name], entry.features[profile.name], budget):
            found.append(Excess(BrokenLimit(limit=limit, kind=entry.kind, hours=entry.hours, **facts), name, hits))
    return sorted([*found, *_unaccepted(profile, entries, left, budget)], key=lambda excess: -excess.hits.sum())


def _is_over(hits: float, trials: float, limit: float, together: float, tries: int = 1) -> bool:
    """`together` mismatches count as one piece of evidence, and the worst of `tries` was picked."""
    hits, trials = hits / together, trials / together
    return bool(hits) and binomial_llr(hits, trials, max(limit, STRAYS / trials / tries)) >= UNLIKELY + math.log(tries)


def _over_limits(
    profile: Profile, cell: Cell, limits: Limits, budget: float
) -> Iterator[tuple[Any, np.ndarray, dict[str, Any]]]:
    trials = profile.trials(cell)

    def is_over(hits: np.ndarray, allowed: float) -> bool:
        is_gross = hits.sum() > (allowed + GROSS_EXCESS) * trials
        return bool(is_gross) or _is_over(hits.sum(), trials, allowed, profile.cluster_size(hits))

    gathered = max(_gathered(profile, cell, limits), key=lambda found: found[0], default=None)
    plainly = PLAINLY_TIMES * limits.rate + budget
    is_frequent = is_over(cell.hits, limits.rate) or _is_over(
        cell.hits.sum(), trials, plainly, profile.request_size(cell.hits)
    )
    # A rate that has risen everywhere has risen in each segment too.
    if gathered and not (is_frequent and gathered[2]["measured"] < PLAINLY_TIMES * profile.rate(cell)):
        yield "within", *gathered[1:]
    elif is_frequent:
        yield "rate", cell.hits, {"measured": profile.rate(cell), "allowed": limits.rate}
    if limits.refreshed and is_missed(profile.changes, limits.refreshed):
        yield "refreshed", cell.hits, {"measured": profile.rate(cell), "subject": limits.refreshed}
    for name, size, allowed in (("max_size", limits.max_size, 0.0), ("size", limits.size, TAIL * limits.rate)):
        if size is not None and is_over(large := cell.hits & (profile.sizes_in(limits.relative) > size), allowed):
            yield name, large, {"measured": large.sum() / trials, "allowed": allowed}
            break


def _gathered(profile: Profile, cell: Cell, limits: Limits) -> Iterator[tuple[float, np.ndarray, dict[str, Any]]]:
    """Yields each column with values that have too many mismatches: how sure that is, the mismatches and the facts."""
    for column in profile.columns_for(cell):
        codes, allowed = profile.traffic.columns[column], limits.within.get(column, GATHERED_TIMES * limits.rate)
        if allowed >= 1:
            continue
        hits, trials = profile.by_level(cell, column)
        strengths = {
            level: binomial_llr(hits[level], trials[level], allowed)
            for level in np.flatnonzero((hits > 1) & (hits > allowed * trials))
        }
        ranked = sorted((level for level in strengths if strengths[level] >= UNLIKELY), key=lambda at: -strengths[at])
        for level in ranked[:MOST_LEVELS]:
            together = profile.cluster_size(cell.hits & (codes[profile.wrong] == level), column)
            if _is_over(hits[level], trials[level], allowed, together, int(np.count_nonzero(trials))):
                facts = {"measured": hits[level] / trials[level], "allowed": allowed, "subject": column}
                yield strengths[level], cell.hits & np.isin(codes[profile.wrong], ranked), facts
                break


def _unaccepted(profile: Profile, entries: Mapping[str, Entry], left: np.ndarray, budget: float) -> Iterator[Excess]:
    """Yields the mismatches that no entry is for, unless they are a few strays within the feature's budget."""
    everywhere = Cell(profile.traffic.in_hours(()), left)
    trials = profile.trials(everywhere)
    is_spread = all(len(np.unique(codes[left])) >= FEWEST_ORIGINS for codes in (*profile.by_entity, *profile.by_time))
    is_many = is_spread and _is_over(left.sum(), trials, 0, profile.request_size(left))
    if not (is_many or profile.rate(everywhere) > budget or _has_broken_entity(profile, everywhere)):
        return
    kinds, counts = np.unique(profile.kinds[left], return_counts=True)
    kind: MismatchKind = kinds[counts.argmax()].item()
    name = next((name for name, entry in entries.items() if kind in kinds_in(entry.kind)), None)
    if name is None:
        yield Excess(BrokenLimit(limit="kind", kind=kind, measured=float(counts.max()) / trials), None, left)
    else:
        entry = entries[name]
        rate = profile.rate(
            Cell(~profile.traffic.in_hours(entry.hours), left & np.isin(profile.kinds, kinds_in(entry.kind)))
        )
        yield Excess(BrokenLimit(limit="hours", kind=entry.kind, hours=entry.hours, measured=rate), name, left)


def _has_broken_entity(profile: Profile, cell: Cell) -> bool:
    traffic, wrong = profile.traffic, profile.wrong[cell.hits]
    for column in traffic.entities:
        hits, trials = profile.by_level(cell, column)
        for level in np.flatnonzero((hits >= FEWEST_ORIGINS) & (hits == trials)):
            if len(np.unique(traffic.minutes[wrong[traffic.columns[column][wrong] == level]] // 60)) >= FEWEST_ORIGINS:
                return True
    return False
