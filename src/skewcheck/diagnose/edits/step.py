"""The search for edits, feature by feature, and their confirmation with the user's own text and tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, combinations, islice

import numpy as np
import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.causes.constant import PLACEHOLDERS
from skewcheck.diagnose.edits.candidates import Candidate, Events, Family, Proposal, Target, kind_of
from skewcheck.diagnose.edits.confirmation import Bug, Confirmation, touched_by
from skewcheck.diagnose.edits.finalists import (
    LEAST_COVERAGE,
    LEAST_PRECISION,
    NEARLY_ALL,
    EditScope,
    SampledTraffic,
    choose,
    finalists,
)
from skewcheck.diagnose.edits.found import USUAL, Effort, FoundEdits
from skewcheck.diagnose.edits.lost_events import is_of_one_kind, lost_events
from skewcheck.diagnose.edits.row_edits import row_edits
from skewcheck.diagnose.edits.search import Combination, FeatureSearch
from skewcheck.diagnose.edits.time_edits import time_edits
from skewcheck.diagnose.edits.trials import (
    BudgetSpentError,
    NotNarrowedError,
    Trials,
    Workspace,
    narrowed,
    workspace,
)
from skewcheck.diagnose.edits.value_edits import value_edits
from skewcheck.diagnose.sql_lineage import lineage_of
from skewcheck.engine.base import EngineError
from skewcheck.result.edit import EditSearch
from skewcheck.rules.sensitivity import Sensitivity

# Rows to search on, and to choose between the finalists on: (wrong ones, a fair sample).
SEARCHED, COMPARED = (80, 40), (300, 500)
# Where a trial reads this many rows, it costs more to run than to plan, so candidates are first tried on a handful.
MANY_ROWS_READ, HANDFUL = 20_000, 16
MOST_SIBLINGS, MOST_KNOWN, MOST_FOLLOWERS = 6, 8, 8
# Two scopes that agree on this share of the rows are one.
SAME_SCOPE = 0.9
# These move values by various amounts, so they are not tried where many different values all become one.
GRADUAL = ("lag", "batch", "behind", "window_start", "column", "zone", "reset")
# What narrowing the query for a feature costs, in trials.
SETTING_UP = 10
# After this many features that are wrong on the same rows have found nothing, the rest of them are not searched.
MOST_FAILURES = 2


def find_edits(
    comparison: Comparison,
    features: Sequence[str],
    private: Sensitivity,
    progress: Callable[[str], None] = lambda _: None,
    effort: Effort = USUAL,
    inherited: Collection[str] = (),
) -> FoundEdits:
    """Returns the confirmed edits of the offline SQL that explain any of these features, which have mismatches.

    The `inherited` ones are wrong only because others are, so they get those features' edits and no search.
    """
    if comparison.query is None or not features:
        return FoundEdits()
    if (lineage := lineage_of(comparison)) is None:
        return FoundEdits(search=EditSearch(budget=effort.trials, skipped=dict.fromkeys(features, "not_parsed")))
    # Missing values are NaN, and a guess may divide by zero.
    with workspace(comparison, lineage, effort.trials) as space, ExitStack() as cleanup, np.errstate(all="ignore"):
        traffic = SampledTraffic(space, private)
        return _Investigation(space, traffic, features, effort, cleanup).run(progress, inherited)


class _Investigation:
    def __init__(
        self, space: Workspace, traffic: SampledTraffic, features: Sequence[str], effort: Effort, cleanup: ExitStack
    ) -> None:
        self._space, self._traffic, self._breadth = space, traffic, effort.breadth
        self._comparison, self._lineage = space.comparison, space.lineage
        self._notes = EditSearch(budget=int(space.budget.trials))
        self._notes.skipped |= {name: "not_parsed" for name in features if not self._lineage.has(name)}
        self._failing = self._in_order(filter(self._lineage.has, features))
        self._bugs: list[Bug] = []
        self._fruitless: list[str] = []
        # The share of a feature's wrong rows that known bugs must give for no other to be looked for. Passing
        # features that have some mismatches show that there is everyday noise.
        self._enough = LEAST_COVERAGE if self._comparison.evidence.keys() - set(features) else NEARLY_ALL
        self._confirmation = Confirmation(space, traffic, self._failing, cleanup)

    def run(self, progress: Callable[[str], None], inherited: Collection[str]) -> FoundEdits:
        searched = [name for name in self._failing if name not in inherited]
        for done, name in enumerate(searched):
            progress(f"Searching for an edit of the SQL ({done} of {len(searched)} features done)")
            try:
                self._investigate(name)
            except BudgetSpentError:
                self._notes.skipped[name] = "budget_spent"
            except (NotNarrowedError, EngineError):
                self._notes.skipped[name] = "not_narrowed"
        for name in islice(self._left_over(inherited), MOST_FOLLOWERS):
            with suppress(BudgetSpentError, NotNarrowedError, EngineError), self._searching(name) as found:
                self._is_known_bug(*found)
        edits = list(self._confirmation.confirmed(self._bugs))
        for name in (name for found in edits for name in found.features):
            self._notes.skipped.pop(name, None)
            self._notes.lost_events = [lost for lost in self._notes.lost_events if lost.features[0] != name]
        self._notes.trials = round(self._space.budget.spent)
        return FoundEdits(edits, self._notes)

    def _in_order(self, features: Iterable[str]) -> list[str]:
        """Roots before what is derived from them. A count that may show lost events is second, to spare the rest."""
        comparison, lineage = self._comparison, self._lineage

        def precedence(name: str) -> tuple[bool, bool, bool, int]:
            formula = lineage.formula(name)
            is_derived = formula is not None and any(other.lower() in formula[1] for other in comparison.evidence)
            is_flag = comparison.offline.unique.types[name].kind == "boolean"
            # With few wrong rows, a number or an onset is poorly fitted.
            is_rare = (comparison.evidence[name].differs.sum() if name in comparison.evidence else 0) < SEARCHED[0] * 2
            return is_derived, is_flag, bool(is_rare), len(lineage.feed(name).nodes)

        ordered = sorted(features, key=precedence)
        counts = (name for name in ordered if lost_events(comparison, lineage, name))
        return list(dict.fromkeys([*ordered[:1], *islice(counts, 1), *ordered]))

    def _left_over(self, inherited: Collection[str]) -> Iterator[str]:
        """The features that a known bug may be in too: those with few mismatches, or searched before it was found.

        Those that fail come first, and then those that are most often wrong together with the bug.
        """
        traffic, lineage = self._traffic, self._lineage
        overlaps = {}
        for name in self._in_order(n for n in self._comparison.evidence if lineage.has(n) and n not in inherited):
            near = [bug for bug in self._bugs if self._space.share_a_table(bug.found_on, name)]
            if near and len(wrong := traffic.wrong(name)):
                overlaps[name] = np.isin(wrong, np.concatenate([traffic.wrong(bug.found_on) for bug in near])).mean()
        likeliest = sorted(overlaps, key=lambda name: (name not in self._failing, -overlaps[name]))
        return (name for name in likeliest if not self._confirmation.explains(name, self._bugs, self._enough))

    @contextmanager
    def _searching(self, name: str) -> Iterator[tuple[FeatureSearch, Target, list[list[Proposal]]]]:
        """A search on requests that are not held out, with the proposals by topic."""
        self._space.budget.spend(SETTING_UP)
        rows = self._traffic.rows([name], ~self._traffic.held_out, *(size * self._breadth for size in SEARCHED))
        with narrowed(self._space, [name], rows) as trials:
            search = FeatureSearch(trials, name)
            if not search.wrong.any():
                raise NotNarrowedError
            target = self._target(name, trials, search)
            yield search, target, [time_edits(target), row_edits(target), value_edits(target)]

    def _handful(self, name: str, search: FeatureSearch, cleanup: ExitStack) -> FeatureSearch | None:
        """Returns the same search on its first few rows, if that reads far fewer events."""
        if search.trials.rows_read >= MANY_ROWS_READ:
            with suppress(NotNarrowedError):
                trials = cleanup.enter_context(narrowed(self._space, [name], search.rows[: HANDFUL * self._breadth]))
                handful = FeatureSearch(trials, name)
                if trials.rows_read < search.trials.rows_read / 2 and handful.wrong.sum() >= HANDFUL / 2:
                    return handful
        return None

    def _investigate(self, name: str) -> None:
        traffic, wrong = self._traffic, self._traffic.wrong(name)
        if not all(traffic.is_ample(wrong[traffic.held_out[wrong] == half]) for half in (False, True)):
            self._notes.skipped |= {name: "too_few_rows"} if len(wrong) else {}
            return
        # Two bugs at once can look like a random loss in a count, and still be found in a sum.
        is_settled = len(self._fruitless) >= MOST_FAILURES
        if self._confirmation.explains(name, self._bugs, self._enough) or (
            is_settled and self._joins_lost_events(name)
        ):
            return
        tables = self._lineage.feed(name).tables
        lossy = next((lost for lost in self._notes.lost_events if [lost.table] == tables), None)
        with self._searching(name) as (search, target, topics):
            if self._is_known_bug(search, target, topics) or (not lossy and self._is_hopeless(name)):
                return
            if target.falls_back:
                topics = [[each for each in topic if kind_of(each) not in GRADUAL] for topic in topics]
            if lossy and is_settled:
                search.try_simplest(topics)
            else:
                known = (edit for bug in self._bugs for edit in bug.edits if edit.touches(target.feed))
                with ExitStack() as cleanup:
                    search.handful = self._handful(name, search, cleanup)
                    search.explore(topics, self._breadth, tuple(known))
        solution = None
        if best := finalists(search):
            rows = traffic.rows([name], traffic.everywhere.rows, *(size * self._breadth for size in COMPARED))
            with narrowed(self._space, [name, *self._siblings(name, best)], rows) as trials:
                solution = choose(traffic, trials, best)
        if solution is None:
            self._fruitless.append(name)
            if lossy and not target.falls_back:
                lossy.features.append(name)
            elif (lost := lost_events(self._comparison, self._lineage, name)) and not is_of_one_kind(search):
                earlier = (other for other in self._fruitless[:-1] if self._lineage.feed(other).tables == [lost.table])
                lost.features += earlier
                lost.untried_filters = not all(map(target.may_quote, _text_columns(target.events[lost.table])))
                self._notes.lost_events.append(lost)
            return
        self._add([(edit, solution.scope, solution.rivals.get(edit, ())) for edit in solution.edits], name)

    def _add(self, found: Iterable[tuple[Candidate, EditScope, Sequence[Candidate]]], feature: str) -> None:
        # All go in first, since one of two edits may harm a feature that the two together get right.
        for place in [self._place(edit, scope, rivals, feature) for edit, scope, rivals in found]:
            self._bugs[place] = self._confirmation.sparing(self._bugs, place)

    def _place(self, edit: Candidate, scope: EditScope, rivals: Sequence[Candidate], feature: str) -> int:
        """Makes an edit part of a known bug or a new one, and returns which."""
        fits = {each.signature: each for each in (*rivals, edit)}
        for place, bug in enumerate(self._bugs):
            # A rival for an earlier feature may be the only thing that fits this one.
            own = sorted([bug.edits, *bug.rivals], key=lambda edits: edits[0].signature != edit.signature)
            if own[0][0].signature == edit.signature and (bug.scope.rows == scope.rows).mean() >= SAME_SCOPE:
                left = (edits for edits in own if edits[0].signature in fits)
                best, *others = (tuple(dict.fromkeys([*edits, fits[edits[0].signature]])) for edits in left)
                self._bugs[place] = replace(bug, edits=best, rivals=tuple(others))
                return place
        self._bugs.append(Bug((edit,), scope, tuple((rival,) for rival in rivals), feature))
        return len(self._bugs) - 1

    def _is_known_bug(self, search: FeatureSearch, target: Target, topics: list[list[Proposal]]) -> bool:
        """Tries the bugs found so far, where they were found and in this feature's own lines, before anything else."""
        bug_of: dict[Candidate, Bug] = {}
        proposals = [*chain(*topics)]
        for bug in self._bugs:
            bug_of |= {edit: bug for edit in bug.edits if edit.touches(target.feed)}
        for bug in self._bugs:
            bug_of |= dict.fromkeys(_like(bug.edits[0], proposals), bug)
        for bug in self._bugs:
            bug_of |= {edit: bug for rival in bug.rivals for edit in _like(rival[0], proposals)}
        known = list(bug_of)[:MOST_KNOWN]
        search.run((edit,) for edit in known)
        if not any(search.misses(edits) == 0 for edits in search.ranked()):
            search.run(edits for size in (2, 3) for edits in combinations(known[: MOST_KNOWN // size + 2], size))
        for edits in search.ranked()[:1]:
            right = search.right & np.all([bug_of[edit].scope.rows[search.rows] for edit in edits], axis=0)
            same = search.tried[edits].same
            if search.fixed_share(edits) < self._enough or same[right].sum() < LEAST_PRECISION * right.sum():
                return False
            found = []
            for edit in edits:
                others = tuple(other for other in edits if other != edit)
                ways = (way[0] for way in (bug_of[edit].edits, *bug_of[edit].rivals))
                rivals = [each for way in ways if way.signature != edit.signature for each in _like(way, proposals)]
                search.run((*others, rival) for rival in rivals)
                fits = (rival for rival in rivals if (*others, rival) in search.tried)
                rivals = [rival for rival in fits if search.misses((*others, rival)) <= search.misses(edits) + 1]
                found.append((edit, bug_of[edit].scope, rivals))
            self._add(found, target.name)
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
        shares_table = self._space.share_a_table(name, other)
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
        touched = [other for other in touched_by(self._space, edits) if other != name]
        return sorted(touched, key=lambda other: len(self._lineage.feed(other).nodes))[:MOST_SIBLINGS]

    def _target(self, name: str, trials: Trials, search: FeatureSearch) -> Target:
        comparison, rows, events = self._comparison, trials.rows[search.wrong], trials.events(name)
        return Target(
            name=name,
            text=self._space.text,
            lineage=self._lineage,
            dialect=comparison.engine.dialect,
            time=str(comparison.rules.time),
            type=comparison.offline.unique.types[name],
            served=comparison.sample.serving[name].gather(rows),
            offline=comparison.sample.offline[name].gather(rows),
            times=self._traffic.times[self._traffic.wrong(name)],
            shows_time=not self._traffic.private.hides(comparison.rules.time),
            events=events,
            may_quote=partial(self._may_quote, name, self._hidden_columns | self._holding_secrets(events.values())),
        )

    def _may_quote(self, feature: str, hidden: set[str], column: str) -> bool:
        """Whether an edit for a feature may hold values of a source column, or of the feature itself."""
        private = self._traffic.private
        if not private.shows_examples or private.hides(feature):
            return False
        if column == feature:
            return not any(origin.column in hidden for origin in self._lineage.feed(feature).columns)
        return column not in hidden

    def _holding_secrets(self, tables: Iterable[Events]) -> set[str]:
        """Returns the source columns that share any text with a hidden column, whatever they are named."""
        sample, private = self._comparison.sample, self._traffic.private
        columns = (column for side in (sample.serving, sample.offline) for column in side if private.hides(column.name))
        if not (secrets := set[str]().union(*map(_words, columns)) - PLACEHOLDERS):
            return set()
        return {name for events in tables for name in _text_columns(events) if secrets & _words(events.rows[name])}

    @cached_property
    def _hidden_columns(self) -> set[str]:
        """The source columns that the rules mark, and those that feed a hidden feature."""
        private, lineage = self._traffic.private, self._lineage
        hidden = [name for name in self._comparison.columns.features if private.hides(name) and lineage.has(name)]
        marked = {
            name.lower() for table in self._space.query.tables.values() for name in table.types if private.hides(name)
        }
        return marked | {origin.column for name in hidden for origin in lineage.feed(name).columns}


def _text_columns(events: Events) -> list[str]:
    return [column.name for column in events.rows if column.dtype == pl.String]


def _words(column: pl.Series) -> set[str]:
    """Returns the text in a column or its lists, without case or padding."""
    column = column.explode() if column.dtype == pl.List(pl.String) else column
    return {text.strip().lower() for text in column.drop_nulls().unique()} if column.dtype == pl.String else set()


def _like(edit: Candidate, proposals: Iterable[Proposal]) -> Iterator[Candidate]:
    """The proposals that make the same mistake as an edit."""
    for proposal in proposals:
        found = [proposal] if isinstance(proposal, Candidate) else []
        if isinstance(proposal, Candidate) and proposal.refined and edit.family:
            found.append(proposal.refined.at(edit.parameter))
        if (
            isinstance(proposal, Family)
            and (edit.family or edit.difference.zone)
            and kind_of(proposal) == edit.difference.kind
        ):
            found = [proposal.at(edit.parameter), *proposal.variants(edit.parameter)]
        yield from (each for each in found if each.signature == edit.signature)
