"""The search for edits, feature by feature, and their confirmation with the user's own text and tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.edits.candidates import Candidate, Family, Proposal, Target, moment
from skewcheck.diagnose.edits.confirm import (
    FEWEST_REQUESTS,
    LEAST_COVERAGE,
    Scope,
    Traffic,
    choose,
    finalists,
    is_confirmed,
    within,
)
from skewcheck.diagnose.edits.found import TRIALS, Explained, FoundEdit, FoundEdits
from skewcheck.diagnose.edits.lost_events import lost_events
from skewcheck.diagnose.edits.row_edits import row_edits
from skewcheck.diagnose.edits.search import Combination, Search, patches_of
from skewcheck.diagnose.edits.text import SqlText
from skewcheck.diagnose.edits.time_edits import time_edits
from skewcheck.diagnose.edits.trials import (
    Budget,
    BudgetSpentError,
    NotNarrowedError,
    Outcome,
    Trials,
    Workspace,
    as_written,
    narrowed,
    whole_requests,
)
from skewcheck.diagnose.edits.value_edits import value_edits
from skewcheck.diagnose.sql_lineage import lineage_of
from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.result.edit import Edit, EditSearch, Rival
from skewcheck.rules.sensitivity import Sensitivity

# Rows to search on, to choose between the finalists on, and to confirm on: (wrong ones, a fair sample).
SEARCHED, COMPARED, CONFIRMED = (80, 40), (400, 800), (150, 1500)
MOST_SIBLINGS = 6
# After this many features that are wrong on the same rows have found nothing, the rest of them are not searched.
MOST_FAILURES = 2


def find_edits(
    comparison: Comparison,
    features: Sequence[str],
    private: Sensitivity,
    progress: Callable[[str], None] = lambda _: None,
    trials: int = TRIALS,
) -> FoundEdits:
    """Returns the confirmed edits of the offline SQL that explain any of these features, which have mismatches."""
    query = comparison.query
    if query is None or not features or not trials:
        return FoundEdits()
    if (lineage := lineage_of(comparison)) is None:
        return FoundEdits(search=EditSearch(budget=trials, skipped=dict.fromkeys(features, "not_parsed")))
    # Missing values are NaN, and a guess may divide by zero.
    with ExitStack() as cleanup, np.errstate(all="ignore"):
        local = comparison.engine if comparison.engine.in_process else cleanup.enter_context(DuckDBEngine())
        space = Workspace(comparison, query, SqlText(query.text, lineage.dialect), lineage, Budget(trials), local)
        return _Investigation(space, Traffic(comparison, private), features, cleanup).run(progress)


@dataclass(frozen=True)
class _Bug:
    """One difference, which may have been found in several places."""

    edits: Combination
    scope: Scope
    rivals: tuple[Candidate, ...]
    found_on: str


class _Investigation:
    def __init__(self, space: Workspace, traffic: Traffic, features: Sequence[str], cleanup: ExitStack) -> None:
        self._space, self._traffic, self._cleanup = space, traffic, cleanup
        self._comparison, self._lineage = space.comparison, space.lineage
        self._notes = EditSearch(budget=space.budget.trials)
        self._notes.skipped |= {name: "not_parsed" for name in features if not self._lineage.has(name)}
        # Roots before the features derived from them, and exact counts before averages.
        self._failing = sorted(filter(self._lineage.has, features), key=self._precedence)
        self._bugs: list[_Bug] = []
        self._fruitless: list[str] = []
        self._whole: Trials | None = None

    def run(self, progress: Callable[[str], None]) -> FoundEdits:
        for done, name in enumerate(self._failing):
            progress(
                f"Searching for the change to the SQL that serving makes ({done} of {len(self._failing)} features)"
            )
            try:
                self._investigate(name)
            except BudgetSpentError:
                self._notes.skipped[name] = "budget_spent"
            except NotNarrowedError:
                self._notes.skipped[name] = "not_narrowed"
        edits = list(self._confirmed())
        for name in (name for found in edits for name in found.features):
            self._notes.skipped.pop(name, None)
        self._notes.trials = round(self._space.budget.spent)
        return FoundEdits(edits, self._notes)

    def _precedence(self, name: str) -> tuple[bool, bool, int]:
        formula, evidence = self._lineage.formula(name), self._comparison.evidence
        is_derived = formula is not None and any(other.lower() in formula[1] for other in evidence)
        return (
            is_derived,
            self._comparison.offline.unique.types[name].kind == "boolean",
            len(self._lineage.feed(name).nodes),
        )

    def _investigate(self, name: str) -> None:
        traffic, wrong = self._traffic, self._comparison.evidence[name].wrong
        if not all(traffic.is_ample(wrong[traffic.held_out[wrong] == half]) for half in (False, True)):
            self._notes.skipped[name] = "too_few_rows"
            return
        if self._is_explained(name) or self._joins_lost_events(name):
            return
        with narrowed(self._space, [name], self._rows([name], ~traffic.held_out, *SEARCHED)) as trials:
            search = Search(trials, name)
            if not search.wrong.any():
                raise NotNarrowedError
            target = self._target(name, trials, search)
            proposals = [*time_edits(target), *row_edits(target), *value_edits(target)]
            if self._is_known_bug(search, target, proposals) or self._is_hopeless(name):
                return
            search.explore(proposals)
        solution = None
        if best := finalists(search):
            rows = self._rows([name], traffic.everywhere.rows, *COMPARED)
            with narrowed(self._space, [name, *self._siblings(name, best)], rows) as trials:
                solution = choose(traffic, trials, best)
        if solution is None:
            self._fruitless.append(name)
            self._notes.lost_events += filter(None, [lost_events(self._comparison, self._lineage, name)])
            return
        for edit in solution.edits:
            self._add(edit, solution.scope, solution.rivals[edit], name)

    def _add(self, edit: Candidate, scope: Scope, rivals: Iterable[Candidate], feature: str) -> None:
        for place, bug in enumerate(self._bugs):
            is_same_scope = (bug.scope.rows == scope.rows).mean() > 0.9
            if edit in bug.edits or (bug.edits[0].signature == edit.signature and is_same_scope):
                self._bugs[place] = replace(bug, edits=tuple(dict.fromkeys([*bug.edits, edit])))
                return
        self._bugs.append(_Bug((edit,), scope, tuple(rivals), feature))

    def _is_known_bug(self, search: Search, target: Target, proposals: list[Proposal]) -> bool:
        """Tries the bugs found so far, where they were found and in this feature's own lines, before anything else."""
        bug_of: dict[Candidate, _Bug] = {}
        for bug in self._bugs:
            bug_of |= {edit: bug for edit in bug.edits if edit.touches(target.feed)}
            bug_of |= dict.fromkeys(_like(bug.edits[0], proposals), bug)
        known = list(bug_of)[:8]
        proposals += known
        search.run(edits for size in (1, 2) for edits in combinations(known, size))
        for edits in search.ranked()[:1]:
            inside = np.all([bug_of[edit].scope.rows[search.rows] for edit in edits], axis=0)
            is_kept = search.tried[edits].same[search.right & inside].sum() >= 0.9 * (search.right & inside).sum()
            if search.fixed_share(edits) >= LEAST_COVERAGE and is_kept:
                for edit in edits:
                    self._add(edit, bug_of[edit].scope, (), target.name)
                return True
        return False

    def _is_hopeless(self, name: str) -> bool:
        formula = self._lineage.formula(name)
        if formula and any(other.lower() in formula[1] for other in self._fruitless):
            self._fruitless.append(name)
            return True
        return sum(self._go_together(name, other) for other in self._fruitless) >= MOST_FAILURES

    def _go_together(self, name: str, other: str) -> bool:
        """Whether two features read the same table and are wrong on the same rows more often than by chance."""
        own, theirs = (self._comparison.evidence[each].differs for each in (name, other))
        shares_table = {*self._lineage.feed(name).tables} & {*self._lineage.feed(other).tables}
        both, fewer = (own & theirs).sum(), min(own.sum(), theirs.sum())
        return bool(shares_table and both >= 0.7 * fewer and both * len(own) >= 1.2 * own.sum() * theirs.sum())

    def _joins_lost_events(self, name: str) -> bool:
        for lost in self._notes.lost_events:
            own = lost_events(self._comparison, self._lineage, name)
            is_alike = (
                own and (own.table, own.doubled) == (lost.table, lost.doubled) and 0.5 < own.share / lost.share < 2
            )
            if is_alike or (
                not own
                and lost.table in self._lineage.feed(name).tables
                and any(self._go_together(name, other) for other in lost.features)
            ):
                lost.features.append(name)
                return True
        return False

    def _siblings(self, name: str, best: Sequence[Combination]) -> list[str]:
        """The simplest other features that any of the finalists would change."""
        edits = [edit for edits in best for edit in edits]
        touched = [other for other in self._touched(edits) if other != name]
        return sorted(touched, key=lambda other: len(self._lineage.feed(other).nodes))[:MOST_SIBLINGS]

    def _touched(self, edits: Sequence[Candidate]) -> list[str]:
        names = filter(self._lineage.has, self._comparison.columns.features)
        return [name for name in names if any(edit.touches(self._lineage.feed(name)) for edit in edits)]

    def _rows(self, names: Sequence[str], among: np.ndarray, wrong: int, fair: int) -> np.ndarray:
        """Some wrong rows of each feature and some of a fair sample, from as many requests as can be, interleaved."""
        comparison, requests = self._comparison, self._space.requests
        pools = [(comparison.evidence[name].wrong, wrong) for name in names] + [
            (np.arange(comparison.sample.uniform), fair)
        ]
        taken = []
        for pool, most in pools:
            pool = pool[among[pool]]
            starts = np.flatnonzero(np.r_[True, requests[pool][1:] != requests[pool][:-1]])
            turn = np.arange(len(pool)) - starts[np.searchsorted(starts, np.arange(len(pool)), "right") - 1]
            taken.append(pool[np.argsort(turn, kind="stable")][:most])
        rows = np.concatenate(taken)[
            np.argsort(np.concatenate([np.linspace(0, 1, len(each)) for each in taken]), kind="stable")
        ]
        return np.asarray(rows[np.sort(np.unique(rows, return_index=True)[1])])

    def _target(self, name: str, trials: Trials, search: Search) -> Target:
        comparison, rows = self._comparison, trials.rows[search.wrong]
        return Target(
            name=name,
            text=self._space.text,
            lineage=self._lineage,
            dialect=comparison.engine.dialect,
            time=str(comparison.rules.time),
            type=comparison.offline.unique.types[name],
            served=comparison.sample.serving[name].gather(rows),
            offline=comparison.sample.offline[name].gather(rows),
            times=self._traffic.times[comparison.evidence[name].wrong],
            events=trials.events(name),
            may_quote=partial(self._may_quote, name),
        )

    def _may_quote(self, feature: str, column: str) -> bool:
        """Whether an edit for a feature may hold values of a source column, or of the feature itself."""
        private = self._traffic.private
        if not private.shows_examples or private.hides(feature):
            return False
        if column == feature:
            return not any(origin.column in self._hidden_columns for origin in self._lineage.feed(feature).columns)
        return column not in self._hidden_columns

    @cached_property
    def _hidden_columns(self) -> set[str]:
        """The source columns that the rules mark, and those that feed a hidden feature."""
        private, lineage = self._traffic.private, self._lineage
        hidden = [name for name in self._comparison.columns.features if private.hides(name) and lineage.has(name)]
        marked = {
            name.lower() for table in self._space.query.tables.values() for name in table.types if private.hides(name)
        }
        return marked | {origin.column for name in hidden for origin in lineage.feed(name).columns}

    def _held_out(self) -> Trials:
        if self._whole is None:
            each = max(30, min(CONFIRMED[0], 3000 // len(self._failing)))
            rows = self._rows(self._failing, self._traffic.held_out, each, CONFIRMED[1] // 4)
            rows = whole_requests(self._space, rows, max(len(rows), 3 * CONFIRMED[1]))
            tables = {table for name in self._failing for table in self._lineage.feed(name).tables}
            names = filter(self._lineage.has, self._comparison.columns.features)
            near = [name for name in names if name not in self._failing and tables & {*self._lineage.feed(name).tables}]
            self._whole = self._cleanup.enter_context(as_written(self._space, [*self._failing, *near[:100]], rows))
        return self._whole

    def _predicted(self, name: str, bugs: Sequence[_Bug]) -> Outcome | None:
        """A feature on the held-out requests, with each bug applied within its own scope."""
        whole = self._held_out()
        if not whole.original:
            return None
        outcome = whole.original[name]
        active = np.array([bug.scope.rows[whole.rows] for bug in bugs]).reshape(len(bugs), len(whole.rows))
        for chosen in np.unique(active, axis=1).T if bugs else ():
            patches = patches_of(edit for bug, is_on in zip(bugs, chosen, strict=True) if is_on for edit in bug.edits)
            if not (found := whole.run([patches])[0]):
                return None
            outcome = within((chosen == active.T).all(axis=1), found[name], outcome)
        return outcome

    def _touching(self, name: str) -> list[_Bug]:
        feed = self._lineage.feed(name)
        return [bug for bug in self._bugs if any(edit.touches(feed) for edit in bug.edits)]

    def _is_explained(self, name: str) -> bool:
        return bool(self._touching(name)) and self._holds(name, self._predicted(name, self._bugs))

    def _holds(self, name: str, outcome: Outcome | None) -> bool:
        whole = self._held_out()
        return outcome is not None and is_confirmed(
            self._traffic, whole.rows, whole.original[name], outcome, whole.usable(name)
        )

    def _needs(self, name: str) -> Iterator[tuple[_Bug, np.ndarray, np.ndarray]]:
        """Yields each bug that a feature has, the wrong rows that it is needed for, and all that are reproduced."""
        whole, bugs, touching = self._held_out(), list(self._bugs), self._touching(name)

        def same_without(dropped: _Bug | None) -> np.ndarray:
            outcome = self._predicted(name, [bug for bug in bugs if bug is not dropped])
            return whole.usable(name) & outcome.same if outcome else np.zeros(len(whole.rows), bool)

        if not (touching and whole.original):
            return
        # A line that two features share may be wrong in serving for only one of them.
        while (
            len(touching) > 1
            and same_without(worst := max(touching, key=lambda bug: same_without(bug).sum())).sum()
            > same_without(None).sum()
        ):
            bugs.remove(worst)
            touching.remove(worst)
        fixed = same_without(None) & ~whole.original[name].same
        outcome = self._predicted(name, bugs)
        # A feature that is seldom wrong can still follow an edit that other features confirm.
        follows = outcome is not None and fixed.sum() >= 0.9 * max(
            (whole.usable(name) & (outcome.changed | ~outcome.same)).sum(), 1
        )
        if follows or self._holds(name, outcome):
            for bug in touching:
                needed = fixed if len(touching) == 1 else fixed & ~same_without(bug)
                if needed.sum() >= min(FEWEST_REQUESTS, 0.5 * fixed.sum()):
                    yield bug, needed, fixed

    def _confirmed(self) -> Iterator[FoundEdit]:
        if not self._bugs:
            return
        whole, text = self._held_out(), self._space.text
        needs = {name: list(self._needs(name)) for name in self._failing}
        for bug in self._bugs:
            features, counts = {}, np.zeros(2)
            for name in sorted(self._failing, key=lambda name: name != bug.found_on):
                for needed, fixed in ((needed, fixed) for own, needed, fixed in needs[name] if own is bug):
                    wrong = whole.usable(name) & ~whole.original[name].same
                    features[name] = Explained(needed.sum() / wrong.sum(), whole.rows[wrong], whole.rows[needed])
                    counts += fixed.sum(), wrong.sum()
            if bug.found_on not in features:
                continue
            companions = [
                other for other in self._bugs if any(own is other for name in features for own, *_ in needs[name])
            ]
            edit = Edit(
                changes=text.changes(patches_of(bug.edits)),
                reproduces=round(counts[0] / counts[1], 4),
                sql=text.patched(patches_of(edit for other in companions for edit in other.edits)),
                file=Path(str(self._comparison.rules.offline.sql)).name,
                difference=bug.edits[0].difference,
                rivals=[
                    Rival(changes=text.changes(rival.patches), difference=rival.difference) for rival in bug.rivals
                ],
                where={name: list(values) for name, values in bug.scope.where},
                since=moment(bug.scope.since) if bug.scope.since else None,
                until=moment(bug.scope.until) if bug.scope.until else None,
                also_changes=[name for name in self._touched(bug.edits) if self._is_broken(name)],
            )
            yield FoundEdit(edit, _kind(bug.edits[0]), features)

    def _is_broken(self, name: str) -> bool:
        """Whether the edits change a feature that serving gets right."""
        whole = self._held_out()
        if name in self._failing or name not in whole.features or not (outcome := self._predicted(name, self._bugs)):
            return False
        return bool(
            (whole.original[name].same & ~outcome.same).sum()
            >= FEWEST_REQUESTS + (~whole.original[name].same & outcome.same).sum()
        )


def _like(edit: Candidate, proposals: Iterable[Proposal]) -> Iterator[Candidate]:
    """The proposals that make the same mistake as an edit."""
    for proposal in proposals:
        found = [proposal] if isinstance(proposal, Candidate) else []
        if (
            isinstance(proposal, Family)
            and (edit.family or edit.difference.zone)
            and proposal.make(proposal.coarse[0]).difference.kind == edit.difference.kind
        ):
            found = [proposal.at(edit.parameter), *proposal.variants(edit.parameter)]
        yield from (each for each in found if each.signature == edit.signature)


def _kind(edit: Candidate) -> Literal["logic", "stale", "leak"]:
    difference = edit.difference
    if difference.kind in ("lag", "batch", "frozen"):
        return "stale"
    sees_own_event = difference.kind == "edge" and (difference.offline, difference.serving) == ("end", "excludes")
    return "leak" if sees_own_event else "logic"
