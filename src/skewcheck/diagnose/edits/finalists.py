"""Choosing among the combinations that fit, finding where they apply, and deciding whether they are true."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.edits.candidates import Candidate
from skewcheck.diagnose.edits.search import Combination, FeatureSearch, cost_of, patches_of
from skewcheck.diagnose.edits.trials import TrialOutcome, Trials, Workspace
from skewcheck.join.rows import REQUEST
from skewcheck.result.base import Value, as_value
from skewcheck.rules.sensitivity import Sensitivity

FEWEST_REQUESTS, FEWEST_ENTITIES = 5, 3
# An edit must give the served value on this share of the rows that it changes, and of the wrong ones. It may give
# fewer of the wrong ones where what is left is no more than everyday noise.
LEAST_PRECISION, LEAST_COVERAGE = 0.85, 0.85
LEAST_COVERAGE_IN_NOISE, MOST_NOISE = 0.5, 0.1
# Both shares, where there is no noise to blame for the rest. Ties may still be broken otherwise.
NEARLY_ALL = 0.97
MOST_FINALISTS, MOST_RIVALS, MOST_SLICE_VALUES, MOST_LEVELS = 10, 3, 5, 300
CONFINED_COST = 3
_OF_FORMULAS = ("function", "constant", "column", "scale", "integer_division")


@dataclass(frozen=True)
class EditScope:
    """The requests on which serving behaves as an edit says."""

    # For each row of the sample.
    rows: np.ndarray = field(compare=False)
    where: tuple[tuple[str, tuple[Value, ...]], ...] = ()
    # In epoch seconds.
    since: float | None = None
    until: float | None = None

    @property
    def is_confined(self) -> bool:
        return bool(self.where) or self.since is not None or self.until is not None


class Solution(NamedTuple):
    edits: Combination
    scope: EditScope
    # For each edit, those that fit as well in its place.
    rivals: Mapping[Candidate, Sequence[Candidate]]


@dataclass(frozen=True)
class SampledTraffic:
    """The sample's rows, as the search needs them. Arrays have one item for each."""

    space: Workspace
    private: Sensitivity

    @property
    def comparison(self) -> Comparison:
        return self.space.comparison

    @cached_property
    def held_out(self) -> np.ndarray:
        return self.comparison.sample.held_out

    @cached_property
    def times(self) -> np.ndarray:
        return as_numbers(self.comparison.sample.serving[str(self.comparison.rules.time)])

    @cached_property
    def everywhere(self) -> EditScope:
        return EditScope(np.ones(len(self.held_out), bool))

    @cached_property
    def segments(self) -> dict[str, tuple[pl.Series, np.ndarray]]:
        """The columns that an edit may be confined by, each with its values numbered."""
        comparison, rules = self.comparison, self.comparison.rules
        sound = [name for name in comparison.columns.features if name not in comparison.evidence]
        names = [*rules.segments, *filter(None, [rules.variant]), *comparison.columns.context, *rules.entities, *sound]
        found = {}
        for name in dict.fromkeys(names):
            is_shown = not self.private.hides(name) and (self.private.shows_examples or name in rules.segments)
            if is_shown and name in comparison.sample.serving:
                values = comparison.sample.serving[name]
                is_label = values.dtype in (pl.String, pl.Boolean) or (values.dtype.is_integer() and name not in sound)
                if is_label and 1 < values.n_unique() <= MOST_LEVELS:
                    found[name] = values, values.rank("dense").fill_null(0).to_numpy().astype(int)
        return found

    def wrong(self, feature: str) -> np.ndarray:
        """Returns the rows on which a feature mismatches, other than timeouts."""
        rows = self.comparison.evidence[feature].wrong
        return np.asarray(rows[~self.space.timeouts[rows]])

    @cached_property
    def _rates(self) -> dict[str, float]:
        """The share of the fair sample on which each feature mismatches, other than timeouts."""
        fair = self.comparison.sample.uniform
        return {name: (self.wrong(name) < fair).sum() / fair for name in self.comparison.evidence}

    def is_noisy(self, feature: str) -> bool:
        """Returns False if most of the other features that have no large fault match on every row.

        Those from its own tables decide, if there are any.
        """
        comparison, lineage, rates = self.comparison, self.space.lineage, self._rates
        calm = [n for n in comparison.columns.features if n != feature and rates.get(n, 0) <= MOST_NOISE]
        near = [n for n in filter(lineage.has, calm) if self.space.share_a_table(n, feature)]
        return 2 * sum(rates.get(name, 0) > 0 for name in near or calm) >= len(near or calm)

    def rows(self, names: Sequence[str], among: np.ndarray, wrong: int, fair: int) -> np.ndarray:
        """Returns some wrong rows of each feature and some of a fair sample, interleaved, from many requests."""
        comparison, requests = self.comparison, self.comparison.sample.serving[REQUEST].to_numpy()
        pools = [(self.wrong(name), wrong) for name in names]
        taken = []
        for pool, most in [*pools, (np.arange(comparison.sample.uniform), fair)]:
            pool = pool[among[pool]]
            # Each request's first row comes before any request's second.
            turn = pl.DataFrame({"request": requests[pool]}).select(pl.int_range(pl.len()).over("request"))
            taken.append(pool[np.argsort(turn.to_series().to_numpy(), kind="stable")][:most])
        order = np.argsort(np.concatenate([np.linspace(0, 1, len(each)) for each in taken]), kind="stable")
        return pl.Series(np.concatenate(taken)[order]).unique(maintain_order=True).to_numpy()

    def is_ample(self, rows: np.ndarray) -> bool:
        """Returns whether these rows of the sample are of enough requests and entities to be no accident."""
        logged = self.comparison.sample.serving
        entities = (logged[name] for name in self.comparison.rules.entities if name in logged)
        counts = [values.gather(rows).n_unique() for values in entities if values.n_unique() > 10 * FEWEST_ENTITIES]
        return logged[REQUEST].gather(rows).n_unique() >= FEWEST_REQUESTS and min(counts, default=99) >= FEWEST_ENTITIES

    def scope(self, rows: np.ndarray, fixed: np.ndarray, broken: np.ndarray) -> EditScope:
        """Returns the slice or period, or both, that holds the rows which an edit fixes and not those it breaks."""
        scope, votes = self.everywhere, fixed.astype(int) - broken
        for _ in range(2):
            inside = scope.rows[rows]
            if (broken & inside).sum() < max(FEWEST_REQUESTS, 0.03 * fixed.sum()):
                break
            best = max(self._narrower(scope, rows, votes * inside), key=lambda found: votes[found.rows[rows]].sum())
            kept = best.rows[rows]
            if (fixed & kept).sum() < 0.95 * fixed.sum() or (broken & kept).sum() > 0.7 * (broken & inside).sum():
                break
            scope = best
        is_clean = (broken & scope.rows[rows]).sum() <= 0.25 * broken.sum()
        return scope if is_clean else self.everywhere

    def _narrower(self, scope: EditScope, rows: np.ndarray, votes: np.ndarray) -> Iterator[EditScope]:
        yield scope
        for name, (values, levels) in self.segments.items():
            sums = np.bincount(levels[rows], votes)
            chosen, spared = np.flatnonzero(sums > 0), np.flatnonzero(sums < 0)
            # Such as every country but one.
            is_rest = len(chosen) > len(spared) + 2 and 0 < len(spared) <= MOST_SLICE_VALUES
            if is_rest or 0 < len(chosen) <= MOST_SLICE_VALUES:
                chosen = np.setdiff1d(levels, spared) if is_rest else chosen
                shown = tuple(as_value(values[int((levels == level).argmax())]) for level in chosen)
                inside = scope.rows & np.isin(levels, chosen)
                yield EditScope(inside, (*scope.where, (name, shown)), scope.since, scope.until)
        if votes.any() and scope.since is None and scope.until is None:
            since, until = best_stretch(self.times[rows], votes)
            inside = (self.times >= (since or -np.inf)) & (self.times < (until or np.inf))
            yield EditScope(scope.rows & inside, scope.where, since, until)

    def inside(self, where: Sequence[tuple[str, Sequence[Value]]]) -> np.ndarray:
        """Marks the rows of a slice."""
        rows = self.everywhere.rows
        for name, shown in where:
            values, levels = self.segments[name]
            firsts = np.unique(levels, return_index=True)[1]
            rows = rows & np.isin(levels, [levels[at] for at in firsts.tolist() if as_value(values[at]) in shown])
        return rows


def best_stretch(times: np.ndarray, votes: np.ndarray) -> tuple[float | None, float | None]:
    """Returns the start and end of the time with the largest sum of votes. None is no bound on that side."""
    voting = np.flatnonzero(votes)
    order = voting[np.argsort(times[voting], kind="stable")]
    times, sums = times[order], np.concatenate([[0], np.cumsum(votes[order])])
    end = int((sums - np.minimum.accumulate(sums)).argmax())
    start = int(sums[: end + 1].argmin())
    # A few broken rows at either end are noise, not a boundary.
    since = (times[start - 1] + times[start]) / 2 if -sums[start] >= 3 and start < len(times) else None
    until = (times[end - 1] + times[end]) / 2 if sums[end] - sums[-1] >= 3 else None
    return since, until


def is_confirmed(
    traffic: SampledTraffic,
    rows: np.ndarray,
    original: TrialOutcome,
    edited: TrialOutcome,
    among: np.ndarray,
    feature: str,
) -> bool:
    """Returns whether an outcome, within its scope, is serving's on the rows `among`."""
    wrong, changed = among & ~original.same, among & edited.changed
    fixed = wrong & edited.same
    if not traffic.is_ample(rows[fixed]):
        return False
    fair = among & (rows < traffic.comparison.sample.uniform)
    left = (fair & ~edited.same).sum() / max(fair.sum(), 1)
    coverage = fixed.sum() / wrong.sum()
    # Wrong rows are drawn more often than right ones, so the right ones that it breaks are weighted up.
    boost = (wrong.sum() / max((wrong & fair).sum(), 1)) if (wrong & fair).any() else wrong.sum()
    precision = fixed.sum() / (
        fixed.sum() + (changed & wrong & ~fixed).sum() + boost * (changed & ~wrong & ~edited.same).sum()
    )
    if not traffic.is_noisy(feature):
        # One row is forgiven, so that a few dozen need not be perfect.
        return bool(min(precision, coverage) >= NEARLY_ALL - 1 / wrong.sum())
    is_most = coverage >= LEAST_COVERAGE or (coverage >= LEAST_COVERAGE_IN_NOISE and left <= MOST_NOISE)
    return bool(is_most and precision >= LEAST_PRECISION)


def within(scope: np.ndarray, edited: TrialOutcome, original: TrialOutcome) -> TrialOutcome:
    return TrialOutcome(*(np.where(scope, new, old) for new, old in zip(edited, original, strict=True)))


def finalists(search: FeatureSearch) -> list[Combination]:
    """Returns the combinations that are worth trying on more requests, with no more than three of one family."""
    ranked = [edits for edits in search.ranked() if search.fixed_share(edits) >= LEAST_COVERAGE_IN_NOISE]
    if not ranked:
        return []
    most, best = max(map(search.fixed_share, ranked)), search.misses(ranked[0])
    near = [e for e in ranked if search.misses(e) <= 1.3 * best + 3 or search.fixed_share(e) >= most - 0.03]
    groups: dict[object, list[Combination]] = {}
    for edits in near:
        groups.setdefault(tuple(edit.family or edit for edit in edits), []).append(edits)
    return [edits for group in list(groups.values())[:MOST_FINALISTS] for edits in group[:3]]


def choose(traffic: SampledTraffic, trials: Trials, combinations: Sequence[Combination]) -> Solution | None:
    """Returns the best for the first of the trials' features, if the held-out requests confirm it.

    The other features share its lines, and decide between combinations that it cannot tell apart.
    """
    feature, rows = trials.features[0], trials.rows
    usable, unseen = trials.usable(feature), traffic.held_out[rows]
    search = FeatureSearch(trials, feature, ~unseen)
    search.run(combinations)
    for edits in search.ranked()[:2]:
        for place in range(len(edits)):
            edits = search.tune(edits, place)
            search.run(_neighbours(edits, place))
    original, scopes, outcomes = search.original, {}, {}
    for edits in search.ranked():
        outcome = search.tried[edits]
        scope = scopes[edits] = traffic.scope(rows, search.wrong & outcome.same, search.right & ~outcome.same)
        divides = all(edit.difference.kind == "integer_division" for edit in edits)
        if divides or not _is_default(original, outcome, scope.rows[rows] & usable):
            outcomes[edits] = within(scope.rows[rows], outcome, original)
    if not outcomes:
        return None

    def score(edits: Combination, among: np.ndarray) -> float:
        return float((among & ~outcomes[edits].same).sum() + cost_of(edits) + CONFINED_COST * scopes[edits].is_confined)

    def misses(edits: Combination) -> int:
        """Over all the features, on seen and held-out requests alike."""
        found, inside = trials.run([patches_of(edits)])[0], scopes[edits].rows[rows]
        return sum(int((trials.usable(n) & ~within(inside, found[n], trials.original[n]).same).sum()) for n in found)

    least = min(score(edits, usable & ~unseen) for edits in outcomes)
    close = [edits for edits in outcomes if score(edits, usable & ~unseen) <= least + 2 + CONFINED_COST]
    # Only the rows on which they disagree can separate them, wherever those are.
    least = min(score(edits, usable) for edits in close)
    close = [edits for edits in close if score(edits, usable) <= least + 2 + CONFINED_COST]
    best = min(close, key=lambda edits: misses(edits) + score(edits, np.zeros(len(rows), bool)))
    if not is_confirmed(traffic, rows, original, outcomes[best], usable & unseen, feature):
        return None
    rivals: dict[Candidate, dict[object, Candidate]] = {edit: {} for edit in best}
    for edits in sorted(close, key=cost_of):
        lacking, added = set(best) - set(edits), set(edits) - set(best)
        if len(lacking) == len(added) == 1 and misses(edits) <= misses(best) + 1:
            edit, rival = lacking.pop(), added.pop()
            # A number that is less round, and so near that no request tells it apart, is no other explanation.
            is_nearby = rival.family is not None and rival.family is edit.family and rival.cost > edit.cost
            if rival.signature != edit.signature and not is_nearby:
                rivals[edit].setdefault(rival.family or rival.signature, rival)
    search.run((edit,) for edit in best)
    idle = [edit for edit in best if (edit,) in search.tried and not search.tried[edit,].changed.any()]
    others = {edit: [*found.values()][:MOST_RIVALS] for edit, found in rivals.items()}
    return Solution(tuple(_merged(best, idle, trials.space.text.text)), scopes[best], others)


def _merged(edits: Combination, idle: Sequence[Candidate], sql: str) -> Iterator[Candidate]:
    """The edits, with those that are parts of one mistake made into one.

    Those are filters that each leave out a value of one column, changes to the formula on one line, and an `idle`
    edit, which does nothing without another.
    """
    groups: dict[object, list[Candidate]] = {}
    for edit in sorted(edits, key=idle.__contains__):
        found, key = edit.difference, cast(object, edit)
        if edit in idle and groups:
            key = next(iter(groups))
        elif (found.kind, found.serving) == ("filter_added", "<>"):
            key = found.table, found.column
        elif found.kind in _OF_FORMULAS:
            key = sql.count("\n", 0, edit.patches[0].start)
        groups.setdefault(key, []).append(edit)
    for first, *others in groups.values():
        difference = first.difference
        if difference.kind == "filter_added":
            values = sorted((value for edit in (first, *others) for value in edit.difference.values), key=str)
            difference = difference.model_copy(update={"values": values})
        yield replace(first, patches=tuple(patches_of([first, *others])), difference=difference) if others else first


def _is_default(original: TrialOutcome, edited: TrialOutcome, inside: np.ndarray) -> bool:
    """Whether an edit gives one constant for nearly any value. Any edit that empties a window mimics a default so."""
    before, after = (np.nan_to_num(outcome.value[inside], nan=np.inf) for outcome in (original, edited))
    values, counts = np.unique(after[edited.changed[inside]], return_counts=True)
    if not len(values):
        return True
    constant = values[counts.argmax()]
    becomes = after[before != constant] == constant
    if len(np.unique(before[edited.changed[inside]])) == 1:
        # A flag, or another default, has only one value to lose. It is no fallback if some rows keep theirs.
        return bool((~becomes).sum() < FEWEST_REQUESTS)
    return bool(becomes.mean() >= LEAST_COVERAGE)


def _neighbours(edits: Combination, place: int) -> Iterator[Combination]:
    """The combination with one number a step either way, or spelt otherwise."""
    family, value = edits[place].family, edits[place].parameter
    if refined := edits[place].refined:
        yield from ((*edits[:place], refined.at(number), *edits[place + 1 :]) for number in refined.coarse[:2])
    if family:
        step = next((step for step in family.steps if abs(value / step - round(value / step)) < 1e-6), family.steps[-1])
        steps = (
            {step, next((finer for finer in family.steps if finer < step), step)} if step > abs(value) / 8 else {step}
        )
        values = [value + sign * step for step in sorted(steps) for sign in (-1, 1)]
        others = [family.at(v) for v in values if v != family.original and (v > 0 or min(family.coarse) < 0)]
        for other in (*others, *family.variants(value)):
            yield (*edits[:place], other, *edits[place + 1 :])
