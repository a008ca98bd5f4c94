"""Dividing the gap among the candidates, the model and the players, each of which is a fault or a skewed feature."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.compare.timeouts import find_timeouts
from skewcheck.impact.arrays import Flags, Floats, any_of, choose, distance, is_missing
from skewcheck.impact.bootstrap import BootstrapEstimate, point
from skewcheck.impact.eval_set import EvalSet, Scored
from skewcheck.impact.metrics import Metric
from skewcheck.impact.requests import Requests, has_labels
from skewcheck.impact.scoring import Scores
from skewcheck.impact.shapley import Cells, Shares, players_per_row, scorings_per_row, shapley
from skewcheck.result.base import Interval
from skewcheck.result.impact import FeatureImpact, Step
from skewcheck.rules.features import matches
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero

# Sums of the same figures in another order differ by about this share of the metric.
_ROUNDING = 1e-12

# The scores of the matched rows when the players whose bits are set take their serving values.
Mix = Callable[[int], Floats]


@dataclass(frozen=True)
class Player:
    """Features that are fixed together, and so have one cost."""

    name: str
    features: Sequence[str]
    """A fault's root comes first."""


def check_groups(groups: Mapping[str, Sequence[str]], names: Sequence[str]) -> None:
    owners = dict[str, str]()
    for group, patterns in groups.items():
        for pattern in patterns:
            members = [name for name in names if matches(name, pattern)]
            if not members:
                raise SkewcheckError(
                    f"`impact.feature_groups.{group}` names {pattern}, which neither side has. "
                    f"{suggestion(pattern, names)}"
                )
            for name in members:
                if owners.setdefault(name, group) != group:
                    raise SkewcheckError(f"`impact.feature_groups` puts {name} in both {owners[name]} and {group}.")
    if clash := next((group for group in groups if group in names and group not in owners), None):
        raise SkewcheckError(f"`impact.feature_groups.{clash}` has the name of a column outside it. Rename it.")


def all_players(given: Sequence[Player], rows: Requests, groups: Mapping[str, Sequence[str]]) -> list[Player]:
    """Returns the given players, and one for each other skewed feature. Those of one of `feature_groups` are merged."""
    taken, members = {name for player in given for name in player.features}, dict[str, dict[str, None]]()
    alone = (Player(name, [name]) for name in rows.differs | rows.mismatches if name not in taken)
    for player in (*given, *alone):
        named = (group for group, patterns in groups.items() if any(matches(player.features[0], p) for p in patterns))
        members.setdefault(next(named, player.name), {}).update(dict.fromkeys(player.features))
    return [Player(name, list(members[name])) for name in sorted(members)]


def cells_of(players: Sequence[Player], wrong: Mapping[str, Flags], rows: Requests) -> dict[str, Cells]:
    """Returns the `wrong` cells of each player that has any.

    Where players share a feature, a cell belongs to those with an unshared feature wrong on its row. The other cells
    belong to those that have no unshared feature, or if there are none, to all.
    """
    holders = Counter(name for player in players for name in player.features)
    evidence = rows.mismatches | rows.differs
    found: dict[str, dict[str, Flags]] = {
        player.name: {name: wrong[name] for name in player.features if name in wrong} for player in players
    }
    for shared in (name for name in wrong if holders[name] > 1):
        own = {p.name: [n for n in p.features if holders[n] == 1] for p in players if shared in p.features}
        at_fault = {p: any_of((evidence[n] for n in names if n in evidence), len(rows)) for p, names in own.items()}
        unclaimed, heirs = ~any_of(at_fault.values(), len(rows)), [p for p in own if not own[p]] or list(own)
        for name, flags in at_fault.items():
            found[name][shared] = wrong[shared] & (flags | unclaimed if name in heirs else flags)
    return {name: cells for name, cells in found.items() if any(flags.any() for flags in cells.values())}


def affordable_draw(rows: Requests, players: Sequence[Cells], rules: ImpactRules) -> float | None:
    """Returns the `draw` below which the split stays within `max_scorings`, or None if it does on all the rows."""
    cost = scorings_per_row(players, len(rows), rules.max_subsets)
    if (labelled := has_labels(rows, rules.task)).any():
        cost = np.where(labelled, cost, np.minimum(cost, players_per_row(players, len(rows)) + 2))
    affordable = int(np.searchsorted(np.cumsum(cost), rules.max_scorings, "right"))
    cuts = rows.draw[affordable:][rows.draw[affordable:] > rows.draw[:1]]
    return float(cuts[0]) if len(cuts) else None


@dataclass(frozen=True)
class EvalRows:
    """All the evaluated requests, or one variant's."""

    rows: Flags
    cases: EvalSet
    _first: list[Scored] = field(default_factory=list, init=False)

    def scored(self, scores: Floats) -> Scored:
        """The first two are kept with their sorting, since they are the two sides', which each mix lies between."""
        own = scores[self.rows]
        for known in self._first:
            if np.array_equal(known.scores, own):
                return known
        scored = self.cases.scored(own)
        if len(self._first) < 2:
            self._first.append(scored)
        return scored

    def measure(self, metrics: Sequence[Metric], scores: Floats) -> Floats:
        """Returns an estimate for each metric."""
        scored = self.scored(scores)
        return np.array([metric.measure(scored) for metric in metrics])


@dataclass(frozen=True)
class Split:
    """The gap in the main metric, and its parts."""

    cases: EvalSet
    offline: BootstrapEstimate
    gap: BootstrapEstimate
    matched: BootstrapEstimate
    """The gap on the items that both sides rank. The rest of `gap` is due to the candidates."""
    features: BootstrapEstimate | None = None
    """What swapping all features does to the model's metric. The rest of `matched` is due to the model."""
    shares: Shares | None = None
    """By player, then by metric."""

    def less(self, other: "Split") -> "Split":
        """Returns the split of the change in this one's lead over another on the same requests."""
        features = None if self.features is None or other.features is None else self.features - other.features
        shares = self.shares and other.shares and self.shares.less(other.shares)
        return replace(
            self, gap=self.gap - other.gap, matched=self.matched - other.matched, features=features, shares=shares
        )

    def estimate(self, part: BootstrapEstimate) -> tuple[float | None, Interval | None]:
        """Returns a part's value and interval, with rounding errors as zero."""
        noise = _ROUNDING * max(abs(point(self.gap) or 0), abs(point(self.offline) or 0))
        part = part * (abs(part) > noise)
        return point(part), self.cases.interval(part)

    def step(self, part: BootstrapEstimate, **named: Any) -> list[Step]:
        """Returns the part's step of the waterfall, if it has a value."""
        (effect, interval), gap = self.estimate(part), point(self.gap)
        if effect is None:
            return []
        share = effect / gap + 0.0 if gap and excludes_zero(self.cases.interval(self.gap)) else None
        return [Step(effect=effect, interval=interval, share=share, **named)]

    def player_steps(self, players: Mapping[str, Cells], main: Metric) -> list[Step]:
        """Returns a step for each player, the most harmful first."""
        if (shares := self.shares) is None:
            return []
        steps = []
        for place, (name, cells) in enumerate(players.items()):
            fix_gain, fix_interval = self.estimate(shares.removal[place, 0])
            steps += self.step(
                shares.values[place, 0],
                kind="feature",
                name=name,
                features=list(cells),
                fix_gain=fix_gain,
                fix_interval=fix_interval,
                sampling_error=None if shares.error is None else point(shares.error[place, 0]),
            )
        return sorted(steps, key=lambda step: -main.loss(step.effect))


def split_gap(
    rows: Requests,
    scores: Scores,
    scopes: Sequence[EvalRows],
    metrics: Sequence[Metric],
    mix: Mix | None,
    players: Sequence[Cells],
    max_subsets: int,
) -> list[Split]:
    """Returns one split for each scope, from a single walk over the subsets. `mix` is None with no model."""
    assert scores.offline is not None and scores.serving is not None

    def measure(values: Floats) -> Floats:
        return np.array([scope.measure(metrics, values) for scope in scopes])

    offline = measure(scores.offline)
    gap = matched = measure(scores.serving) - offline
    shared = rows.matched & ~_dropped(scores.offline, scores.model_on_offline)
    shared &= ~_dropped(scores.serving, scores.model_on_serving)
    if not shared.all():
        matched = measure(choose(shared, scores.serving)) - measure(choose(shared, scores.offline))
    splits = [Split(scope.cases, offline[at, 0], gap[at, 0], matched[at, 0]) for at, scope in enumerate(scopes)]
    if mix is None:
        return splits
    ends, everyone = (scores.serving, scores.offline), (1 << len(players)) - 1
    as_served = mix(everyone)

    def measured(subset: int, mixed: Floats) -> Floats:
        # Every mix must be measured on the same rows: one that the model refuses keeps the nearer side's score.
        if (refused := is_missing(mixed) & rows.matched).any():
            served = (flags for at, cells in enumerate(players) if subset >> at & 1 for flags in cells.values())
            mixed = choose(refused, choose(any_of(served, len(rows)), *ends), mixed)
        return measure(choose(shared, mixed))

    game = cache(lambda subset: measured(subset, mix(subset)))
    shares = shapley(game, len(players), max_subsets)
    for at, unfixed in _beyond_a_fix(rows, players):
        fixed = everyone ^ 1 << at
        shares.removal[at] = measured(fixed, choose(unfixed, as_served, mix(fixed))) - game(everyone)
    features = game(everyone) - game(0)
    return [replace(split, features=features[at, 0], shares=shares.part(at)) for at, split in enumerate(splits)]


def _beyond_a_fix(rows: Requests, players: Sequence[Cells]) -> Iterator[tuple[int, Flags]]:
    """Yields each player's rows that timed out, which its fix would leave, unless they are most of its rows."""
    is_empty = find_timeouts(rows.serving.values(), rows.matched)
    for at, cells in enumerate(players):
        own = any_of(cells.values(), len(rows))
        if 0 < (own & is_empty).sum() < own.sum() / 2:
            yield at, own & is_empty


def _dropped(scores: Floats, modelled: Floats | None) -> Flags:
    """Returns the items left unscored for no fault of their features. They shorten a list, as lost candidates do."""
    return is_missing(scores) if modelled is None else is_missing(scores) & ~is_missing(modelled)


def contrast(rows: Requests, scores: Scores, cases: EvalSet, metric: Metric, cells: Cells) -> FeatureImpact:
    """Returns the gap on the requests where a player mismatches, less the gap elsewhere."""
    assert scores.offline is not None and scores.serving is not None
    touched = rows.any_in_request(any_of(cells.values(), len(rows)))
    parts = [EvalRows(flags, cases.where(flags)) for flags in (touched, ~touched)]
    inside, outside = (p.measure([metric], scores.serving) - p.measure([metric], scores.offline) for p in parts)
    fewer = min((part.cases for part in parts), key=lambda part: part.requests)
    return FeatureImpact(contrast=point((inside - outside)[0]), contrast_interval=fewer.interval((inside - outside)[0]))


def changes_from_fixing(rows: Requests, rules: ImpactRules, mix: Mix, players: int) -> Floats:
    """Returns for each player the requests whose outcome changes when it alone is fixed, and the scores' total move."""
    cases, everyone = rows.cases(rules), (1 << players) - 1
    served, found = cases.scored(mix(everyone)), np.zeros((players, 2))
    for place in range(players):
        fixed = cases.scored(mix(everyone ^ 1 << place))
        found[place] = _changes(rows, rules, served, fixed, rows.matched)
        # From here the next player's rows alone are stale.
        mix(everyone)
    return found


def changes_where_wrong(rows: Requests, rules: ImpactRules, scores: Scores, players: Sequence[Cells]) -> Floats:
    """As `changes_from_fixing`, with no model: between the two sides' scores, where each player mismatches."""
    assert scores.offline is not None and scores.serving is not None
    cases, found = rows.cases(rules), np.zeros((len(players), 2))
    served, fixed = (cases.scored(choose(rows.matched, side)) for side in (scores.serving, scores.offline))
    for place, cells in enumerate(players):
        found[place] = _changes(rows, rules, served, fixed, any_of(cells.values(), len(rows)))
    return found


def _changes(rows: Requests, rules: ImpactRules, served: Scored, fixed: Scored, among: Flags) -> tuple[int, float]:
    with np.errstate(invalid="ignore", over="ignore"):
        moved = distance(served.scores, fixed.scores)
    if rules.task == "ranking":
        changed = served.chance_in_top_k != fixed.chance_in_top_k
    else:
        changed = moved > 0 if rules.task == "regression" else served.predicted_class != fixed.predicted_class
        changed |= is_missing(served.scores) != is_missing(fixed.scores)
    return rows.count_requests(changed & rows.any_in_request(among)), moved[among & np.isfinite(moved)].sum()
