"""The last test of the edits: the user's whole text, over the whole tables, on requests that the search never saw."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from skewcheck.diagnose.edits.candidates import Candidate, moment
from skewcheck.diagnose.edits.confining import can_confine, confined
from skewcheck.diagnose.edits.finalists import (
    FEWEST_REQUESTS,
    EditScope,
    SampledTraffic,
    best_stretch,
    is_confirmed,
    within,
)
from skewcheck.diagnose.edits.found import Explained, FoundEdit
from skewcheck.diagnose.edits.search import Combination, patches_of
from skewcheck.diagnose.edits.text import NotLocatedError
from skewcheck.diagnose.edits.trials import TrialOutcome, Trials, Workspace, as_written, whole_requests
from skewcheck.result.edit import Edit, EditFacts, Rival

# Wrong rows of each feature and of all together, rows of a fair sample, and all rows once requests are made whole.
WRONG_ROWS, ALL_WRONG_ROWS, FAIR_ROWS, MOST_ROWS = 150, 3000, 500, 4500
# Features that do not fail, but that an edit may change.
MOST_BYSTANDERS = 100


@dataclass(frozen=True, eq=False)
class Bug:
    """One difference, which may have been found in several places."""

    edits: Combination
    scope: EditScope
    # The same places, each changed in another way that fits as well.
    rivals: tuple[Combination, ...]
    found_on: str


class _Account(NamedTuple):
    """How the bugs account for one feature's wrong rows."""

    # Those that are applied to it, and for each that it needs, on how many rows.
    applied: Sequence[Bug]
    needed: dict[Bug, int]
    fixed: int
    wrong: int


def touched_by(space: Workspace, edits: Sequence[Candidate]) -> list[str]:
    """Returns the features that any of these edits may change."""
    names = filter(space.lineage.has, space.comparison.columns.features)
    return [name for name in names if any(edit.touches(space.lineage.feed(name)) for edit in edits)]


class Confirmation:
    def __init__(self, space: Workspace, traffic: SampledTraffic, failing: Sequence[str], cleanup: ExitStack) -> None:
        self._space, self._traffic, self._failing, self._cleanup = space, traffic, failing, cleanup

    def explains(self, name: str, bugs: Sequence[Bug], share: float) -> bool:
        """Returns whether the bugs found so far give this share of a feature's wrong values."""
        is_tried = self._touching(name, bugs) and name in self._held_out.features
        if not (is_tried and self._held_out.original) or (outcome := _predicted(self._held_out, name, bugs)) is None:
            return False
        wrong = self._held_out.usable(name) & ~self._held_out.original[name].same
        return self._holds(name, outcome) and outcome.same[wrong].mean() >= share

    def sparing(self, bugs: Sequence[Bug], place: int) -> Bug:
        """Returns one of the bugs, confined to some aggregates if it breaks features that share its lines."""
        bug = bugs[place]
        if not can_confine(self._space.lineage, bug.edits, touched_by(self._space, bug.edits)):
            return bug
        trials, gains = self._held_out, {}
        for name in (name for name in trials.original if self._touching(name, [bug])):
            outcomes = _predicted(trials, name, bugs), _predicted(trials, name, [*bugs[:place], *bugs[place + 1 :]])
            if outcomes[0] and outcomes[1]:
                now, before = (trials.usable(name) & outcome.same for outcome in outcomes if outcome)
                gains[name] = (now & ~before).sum(), (before & ~now).sum()
        harmed = [name for name, (_, broken) in gains.items() if broken >= FEWEST_REQUESTS]
        if not harmed:
            return bug
        helped = [name for name, (fixed, _) in gains.items() if fixed and name not in harmed]
        ways = [bug.edits]
        with suppress(NotLocatedError):
            ways += confined(self._space.text, self._space.lineage, bug.edits, helped, harmed)
        best = min(ways, key=lambda edits: self._misses(bugs, place, edits))
        return bug if best is bug.edits else replace(bug, edits=best, rivals=())

    def confirmed(self, bugs: Sequence[Bug]) -> Iterator[FoundEdit]:
        if not bugs or not self._held_out.original:
            return
        comparison, text, bugs = self._space.comparison, self._space.text, list(bugs)
        for place in range(len(bugs)):
            bugs[place] = self._among_rivals(bugs, place)
        skewed = (name for name in self._held_out.features if name in comparison.evidence)
        accounts = {name: account for name in skewed if (account := self._account(name, bugs))}
        if not accounts:
            return
        sample = as_written(self._space, list(accounts), np.arange(comparison.sample.serving.height))
        everything = self._cleanup.enter_context(sample)
        for bug in bugs:
            names = sorted((name for name in accounts if bug in accounts[name].needed), key=bug.found_on.__ne__)
            features = {name: found for name in names if (found := _explained(everything, name, bug, accounts[name]))}
            if not any(name in self._failing for name in features):
                continue
            own = [accounts[name] for name in features]
            companions = [other for other in bugs if any(other in account.needed for account in own)]
            since, until = self._period(everything, bug, accounts[next(iter(features))], next(iter(features)))
            edit = Edit(
                changes=text.changes(patches_of(bug.edits)),
                reproduces=round(sum(account.fixed for account in own) / sum(account.wrong for account in own), 4),
                sql=text.patched(patches_of(edit for other in companions for edit in other.edits)),
                file=Path(str(comparison.rules.offline.sql)).name,
                difference=bug.edits[0].difference,
                rivals=[
                    Rival(changes=text.changes(patches_of(each)), difference=each[0].difference)
                    for each in bug.rivals
                    if _bare(text.patched(patches_of(each))) != _bare(text.patched(patches_of(bug.edits)))
                ],
                where={name: list(values) for name, values in bug.scope.where},
                since=moment(since) if since else None,
                until=moment(until) if until else None,
                also_changes=[name for name in touched_by(self._space, bug.edits) if self._is_broken(name, bugs)],
            )
            yield FoundEdit(edit, _kind(bug.edits[0].difference), features)

    def _period(self, everything: Trials, bug: Bug, account: _Account, name: str) -> tuple[float | None, float | None]:
        """When the bug began and ended, by the whole sample. The search saw too few requests to say that closely."""
        scope, times = bug.scope, self._traffic.times
        if scope.since is None and scope.until is None:
            return None, None
        always = replace(bug, scope=replace(scope, rows=self._traffic.inside(scope.where)))
        others = [other for other in account.applied if other is not bug]
        now, before = _predicted(everything, name, [*others, always]), _predicted(everything, name, others)
        if now is None or before is None:
            return scope.since, scope.until
        return best_stretch(times, now.same.astype(int) - before.same)

    @cached_property
    def _held_out(self) -> Trials:
        space, failing, lineage = self._space, self._failing, self._space.lineage
        tables = {table for name in failing for table in lineage.feed(name).tables}
        others = (name for name in space.comparison.columns.features if lineage.has(name) and name not in failing)
        near = [name for name in others if tables & {*lineage.feed(name).tables}][:MOST_BYSTANDERS]
        each = max(30, min(WRONG_ROWS, ALL_WRONG_ROWS // len(failing)))
        skewed = [*failing, *(name for name in near if name in space.comparison.evidence)]
        rows = self._traffic.rows(skewed, self._traffic.held_out, each, FAIR_ROWS)
        rows = whole_requests(space, rows, max(len(rows), MOST_ROWS))
        return self._cleanup.enter_context(as_written(space, [*failing, *near], rows))

    def _among_rivals(self, bugs: Sequence[Bug], place: int) -> Bug:
        """One feature often cannot tell rivals apart where all of them together can."""
        bug = bugs[place]
        if not bug.rivals:
            return bug
        missed = {edits: self._misses(bugs, place, edits) for edits in (bug.edits, *bug.rivals)}
        best, *others = (edits for edits in missed if missed[edits] <= min(missed.values()) + 1)
        return replace(bug, edits=best, rivals=tuple(others))

    def _misses(self, bugs: Sequence[Bug], place: int, edits: Combination) -> float:
        """The cells that are left wrong when one of the bugs has these edits in place of its own."""
        trials, tried = self._held_out, [*bugs[:place], replace(bugs[place], edits=edits), *bugs[place + 1 :]]
        outcomes = ((name, _predicted(trials, name, tried)) for name in trials.features)
        return sum((trials.usable(name) & ~found.same).sum() if found else math.inf for name, found in outcomes)

    def _touching(self, name: str, bugs: Sequence[Bug]) -> list[Bug]:
        feed = self._space.lineage.feed(name)
        return [bug for bug in bugs if any(edit.touches(feed) for edit in bug.edits)]

    def _holds(self, name: str, outcome: TrialOutcome) -> bool:
        trials = self._held_out
        return is_confirmed(self._traffic, trials.rows, trials.original[name], outcome, trials.usable(name), name)

    def _account(self, name: str, found: Sequence[Bug]) -> _Account | None:
        trials, bugs, touching = self._held_out, list(found), self._touching(name, found)
        usable = trials.usable(name)
        wrong = usable & ~trials.original[name].same

        def same_without(dropped: Bug | None) -> np.ndarray:
            outcome = _predicted(trials, name, [bug for bug in bugs if bug is not dropped])
            return usable & outcome.same if outcome else np.zeros(len(usable), bool)

        # A line that two features share may be wrong in serving for only one of them.
        while len(touching) > 1:
            worst = max(touching, key=lambda bug: same_without(bug).sum())
            if same_without(worst).sum() <= same_without(None).sum():
                break
            bugs.remove(worst)
            touching.remove(worst)
        if not touching or (outcome := _predicted(trials, name, bugs)) is None:
            return None
        fixed = wrong & outcome.same
        # A feature that is seldom wrong, or mostly wrong for another reason, may follow an edit that others confirm.
        follows = fixed.sum() >= 0.9 * max((usable & outcome.changed).sum(), 1)
        if not (self._holds(name, outcome) or (follows and all(bug.found_on != name for bug in touching))):
            return None
        needs = {bug: int((fixed & ~same_without(bug) if len(touching) > 1 else fixed).sum()) for bug in touching}
        needed = {bug: rows for bug, rows in needs.items() if rows >= min(FEWEST_REQUESTS, 0.5 * fixed.sum())}
        return _Account(bugs, needed, int(fixed.sum()), int(wrong.sum()))

    def _is_broken(self, name: str, bugs: Sequence[Bug]) -> bool:
        """Whether the edits change a feature that serving gets right."""
        trials = self._held_out
        if name in self._failing or name not in trials.features or not (outcome := _predicted(trials, name, bugs)):
            return False
        return bool(trials.original[name].same.sum() - outcome.same.sum() >= FEWEST_REQUESTS)


def _predicted(trials: Trials, name: str, bugs: Sequence[Bug]) -> TrialOutcome | None:
    """A feature's values with each bug applied within its own scope, or None if that query fails."""
    outcome = None
    active = np.array([bug.scope.rows[trials.rows] for bug in bugs]).reshape(len(bugs), len(trials.rows)).T
    for chosen in np.unique(active, axis=0):
        patches = patches_of(edit for bug, is_on in zip(bugs, chosen, strict=True) if is_on for edit in bug.edits)
        if not (found := trials.run([patches])[0]):
            return None
        outcome = within((active == chosen).all(axis=1), found[name], outcome or found[name])
    return outcome


def _explained(everything: Trials, name: str, bug: Bug, account: _Account) -> Explained | None:
    outcome = _predicted(everything, name, account.applied)
    unconfined = everything.run([patches_of(edit for each in account.applied for edit in each.edits)])[0]
    if not (outcome and unconfined):
        return None
    fixed = outcome.same & outcome.changed
    return Explained(account.needed[bug] / account.wrong, fixed, unconfined[name].changed | ~outcome.same)


def _kind(difference: EditFacts) -> Literal["logic", "stale", "leak"]:
    if difference.kind in ("lag", "batch", "frozen", "behind"):
        return "stale"
    is_at_request = (difference.kind, difference.offline, difference.serving) == ("edge", "end", "excludes")
    return "leak" if is_at_request or difference.kind == "end_added" else "logic"


def _bare(sql: str) -> str:
    """Returns a query without what two spellings of one edit differ in: brackets, spaces, case and qualifiers."""
    return re.sub(r"[()\s]|\b[a-z_]\w*\.", "", sql.lower())
