"""Grouping the features' mismatches into faults, by what explains them."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from skewcheck.diagnose.edits.found import FoundEdit, FoundEdits
from skewcheck.diagnose.explanation import Explanation
from skewcheck.diagnose.lineage.inheritance import Inheritance, descendants
from skewcheck.diagnose.scope import Scope
from skewcheck.diagnose.together import OVERLAP, SYMPTOMS
from skewcheck.result.diagnosis import CauseKind
from skewcheck.result.edit import LostEvents
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Kind
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# These say that a value is wrong, and little of why.
_VAGUE = {"unexplained", "window", "stale", "frozen"}
_BEHIND = {"stale", "frozen", "window"}
# Vague mismatches are a fault of their own from this share of a feature's. Fewer are noise under its main fault.
NOTABLE_SHARE = 0.2
# A fault is placed by its own rows when it has less than this share of its root's mismatches.
NEARLY_ALL = 0.9
LEAST_INHERITED = 0.05


@dataclass(frozen=True)
class Diagnosed:
    """A skewed feature with all that is known of it."""

    feature: FeatureResult
    explanation: Explanation
    scope: Scope


@dataclass(eq=False)
class _Part:
    """The mismatches of one feature that one fault makes."""

    of: Diagnosed
    # The largest first.
    kinds: list[CauseKind]
    # Among the sample's rows that causes were fitted to.
    rows: np.ndarray
    share: float
    edit: FoundEdit | None = None
    # The parts of all features that have this fault. They share the one list.
    group: list["_Part"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.of.feature.name

    @property
    def rate(self) -> float:
        return self.share * (self.of.feature.rate or 0)

    @property
    def is_vague(self) -> bool:
        """A count that is off by one, or has fallen to zero, says no more than one that is lower."""
        is_count = self.of.explanation.skew.type.kind == "integer"
        return self.kinds[0] in _VAGUE or (self.kinds[0] in SYMPTOMS and (is_count or len(self.kinds) > 1))


def find_faults(
    diagnosed: Sequence[Diagnosed],
    inheritance: Mapping[str, Inheritance],
    edits: FoundEdits,
    tables: Mapping[str, frozenset[str]],
) -> list[Fault]:
    """Returns the faults that cover every skewed feature. `tables` are each feature's source tables, where known."""
    by_name = {found.feature.name: found for found in diagnosed}
    parts = []
    for name, found in by_name.items():
        inputs_of = [by_name[parent] for parent in inheritance[name].rows] if name in inheritance else []
        parts += _own_parts(found, edits.of(name), inputs_of)
    for part in parts:
        part.group.append(part)
    rest, lost = [part for part in parts if not part.edit], edits.search.lost_events
    timed_out = [part for part in rest if part.of.explanation.skew.context.timeouts[part.rows].mean() > 0.5]
    rest = [part for part in rest if part not in timed_out]
    ties = [_same_edit(parts), itertools.pairwise(timed_out), _same_cause(rest), _same_table(rest, tables, lost)]
    ties += [_nested(rest), _one_hot(rest)]
    for one, other in itertools.chain(*ties):
        if one.group is not other.group:
            one.group.extend(joined := other.group)
            for part in joined:
                part.group = one.group
    groups = list({id(part.group): part.group for part in parts}.values())
    # An input is placed before the features that are computed from it.
    for name in sorted(inheritance, key=lambda name: -len(descendants(name, inheritance))):
        _add_inherited(by_name[name], inheritance[name], groups)
    faults, roots, inputs = [], Counter[str](), {parent for found in inheritance.values() for parent in found.rows}
    for group in sorted(groups, key=lambda group: -max(part.share for part in group)):
        group = _root_first(group, inputs)
        roots[root := group[0].name] += 1
        faults.append(
            _fault(Kind.FEATURE.id(root, *[str(roots[root])] if roots[root] > 1 else []), group, tables, lost)
        )
    return faults


def _root_first(group: Sequence[_Part], inputs: Collection[str]) -> list[_Part]:
    """The root is a feature that shows the fault well. Names break ties, so that it is the same from night to night."""
    most = max(part.rate for part in group if part.kinds[0] != "inherited")

    def rank(part: _Part) -> tuple[object, ...]:
        kind = part.kinds[0]
        return (
            kind == "inherited",
            part.rate < most / 2,
            kind in ("unexplained", "window"),
            part.name not in inputs,
            part.name,
        )

    return sorted(group, key=rank)


def _own_parts(found: Diagnosed, edits: Sequence[FoundEdit], inputs: Sequence[Diagnosed]) -> list[_Part]:
    """Returns one part for each fault of the feature's own. What is too slight to be one goes with the largest.

    `inputs` are the features that it inherits from.
    """
    explanation, name = found.explanation, found.feature.name
    by_key = dict[str | int, dict[CauseKind, np.ndarray]]()
    for kind, rows in explanation.rows_by_kind().items():
        left = np.ones(len(rows), bool)
        for place, edit in enumerate(edits if kind != "inherited" else []):
            if (edited := edit.features[name].rows[rows]).any():
                by_key.setdefault(place, {})[kind] = rows[edited]
                left &= ~edited
        if left.any():
            by_key.setdefault("" if kind in SYMPTOMS else kind, {})[kind] = rows[left]
    parts = []
    for key, causes in by_key.items():
        rows, kinds = np.concatenate(list(causes.values())), sorted(causes, key=lambda kind: -len(causes[kind]))
        share = len(rows) / explanation.rest.total
        parts.append(_Part(found, kinds, rows, share, edits[key] if isinstance(key, int) else None))
    largest, *others = sorted(parts, key=lambda part: (part.kinds != ["leak"], -part.share))
    kept = [largest]
    for part in others:
        is_over_budget = part.rate > explanation.skew.budget
        outlasts_inputs = largest.kinds[0] == "inherited" and _rate_beyond(part, inputs) > explanation.skew.budget
        is_distinct = part.share >= NOTABLE_SHARE or not part.is_vague or outlasts_inputs
        if part.edit or part.kinds == ["inherited"] or (is_over_budget and is_distinct):
            kept.append(part)
        else:
            largest.share += part.share
            largest.kinds += part.kinds
    return [part for part in kept if part.kinds[0] != "inherited"]


def _rate_beyond(part: _Part, inputs: Sequence[Diagnosed]) -> float:
    """Returns the part's mismatch rate from requests whose inputs are right, which fixing the inputs would leave."""
    requests = part.of.explanation.skew.context.requests
    spoilt = np.concatenate([requests[found.explanation.skew.differs] for found in inputs])
    return part.rate * float(np.isin(requests[part.rows], spoilt, invert=True).mean())


def _same_edit(parts: Sequence[_Part]) -> Iterator[tuple[_Part, _Part]]:
    first = dict[int, _Part]()
    return ((first.setdefault(id(part.edit), part), part) for part in parts if part.edit)


def _same_cause(parts: Sequence[_Part]) -> Iterator[tuple[_Part, _Part]]:
    """Yields parts that are wrong on the same rows for the same reason."""
    leading = {part.name: part for part in parts if part.of.feature.causes[0].kind in part.kinds}
    for part in leading.values():
        yield from ((part, leading[name]) for name in part.of.feature.shares_cause_with if name in leading)


def _same_table(
    parts: Sequence[_Part], tables: Mapping[str, frozenset[str]], lost: Sequence[LostEvents]
) -> Iterator[tuple[_Part, _Part]]:
    """Yields parts whose features are read from the same tables and are behind, or from one that loses events."""
    losing, first = {loss.table for loss in lost}, dict[frozenset[str], _Part]()
    for part in parts:
        own = tables.get(part.name, frozenset())
        if part.is_vague and own & losing:
            yield first.setdefault(frozenset([min(own & losing)]), part), part
        elif part.kinds[0] in ("stale", "frozen") and own:
            yield first.setdefault(own, part), part


def _loss(group: Sequence[_Part], lost: Sequence[LostEvents]) -> LostEvents | None:
    vague = {part.name for part in group if part.is_vague and not part.edit}
    return next((loss for loss in lost if vague.intersection(loss.features)), None)


def _nested(parts: Sequence[_Part]) -> Iterator[tuple[_Part, _Part]]:
    """Yields each vague part with those that are wrong wherever it is: a lost event shows in every window over it.

    Busy entities have most of any aggregate's mismatches, so chance is reckoned among rows of like value.
    """
    if len(vague := [part for part in parts if part.is_vague]) < 2:
        return
    skews = [part.of.explanation.skew for part in vague]
    context, size = skews[0].context, skews[0].context.sample.uniform
    # A request that gets none of these features is wrong in each of them, and would tie all their faults together.
    unserved = np.all([skew.serving.missing[:size] for skew in skews], axis=0)
    wrong, expected = np.zeros((2, len(skews), size), np.float32)
    for place, skew in enumerate(skews):
        wrong[place], bands = skew.evidence.differs & ~unserved, skew.bands[:size]
        expected[place] = (np.bincount(bands, wrong[place]) / np.maximum(np.bincount(bands), 1))[bands]
    counts = wrong.sum(axis=1)
    seen, chance = (wrong @ marks.T / np.maximum(counts, 1)[:, None] for marks in (wrong, expected))
    excess = np.nan_to_num((seen - chance) / (1 - chance), neginf=0)
    # A few rows fall inside a large set too easily.
    excess[(counts[:, None] < 0.1 * counts) | (counts[:, None] > counts) | np.eye(len(skews), dtype=bool)] = 0
    for place in np.flatnonzero((excess >= OVERLAP).any(axis=1)).tolist():
        trials = min(len(np.unique(cluster[:size][wrong[place] > 0])) for cluster in context.clusters)
        for other in np.flatnonzero(excess[place] >= OVERLAP):
            if binomial_llr(seen[place, other] * trials, trials, float(chance[place, other])) >= UNLIKELY:
                yield vague[other], vague[place]


def _one_hot(parts: Sequence[_Part]) -> Iterator[tuple[_Part, _Part]]:
    """Yields flags that are never set together offline, and that share a prefix or go wrong together."""
    flags = [part for part in parts if part.of.explanation.skew.is_flag and part.of.explanation.skew.type.ordered]
    for one, other in itertools.combinations(flags[:100], 2):
        first, second = one.of.explanation.skew, other.of.explanation.skew
        is_set = first.offline.numbers == 1, second.offline.numbers == 1
        if (is_set[0] & is_set[1]).any() or is_set[0].sum() * is_set[1].mean() < UNLIKELY:
            continue
        prefixes = {re.sub(r"[_=.][^_=.]*$", "", part.name) for part in (one, other)}
        if len(prefixes) == 1 or (first.is_wrong & second.is_wrong).any():
            yield one, other


def _add_inherited(child: Diagnosed, inheritance: Inheritance, groups: Sequence[list[_Part]]) -> None:
    """Adds the feature to each fault that makes its inputs wrong on its rows."""
    wrong, shares = len(child.explanation.skew.evidence.wrong), dict[int, float]()
    for place, group in enumerate(groups):
        for part in group:
            if (rows := inheritance.rows.get(part.name)) is not None:
                shares[place] = max(shares.get(place, 0), part.share * rows.sum() / wrong)
    most = max(shares.values(), default=0)
    for place, share in shares.items():
        if share == most or share >= LEAST_INHERITED:
            groups[place].append(_Part(child, ["inherited"], np.flatnonzero(inheritance.all_rows), share))


def _fault(id_: str, group: Sequence[_Part], tables: Mapping[str, frozenset[str]], lost: Sequence[LostEvents]) -> Fault:
    root, shares = group[0], dict[str, float]()
    for part in group:
        shares[part.name] = min(shares.get(part.name, 0) + part.share, 1)
    own = {part.name for part in group if part.kinds[0] != "inherited"}
    sources = frozenset[str]().union(*(tables.get(name, frozenset()) for name in own))
    fault = Fault(
        id=id_,
        features=list(shares),
        inherited=[name for name in shares if name not in own],
        shares=shares,
        kinds=root.kinds,
        table=min(sources) if len(sources) == 1 and len(own) > 1 and root.kinds[0] in _BEHIND else None,
        rate=root.rate,
        edit=root.edit and root.edit.edit,
        lost_events=_loss(group, lost),
    )
    scope = root.of.scope
    if root.share < NEARLY_ALL:
        scope = Scope.of(root.of.explanation, root.of.feature, scope.segments, only=root.rows)
    scope.describe(fault)
    # A long window goes on showing a fault that has left a short one.
    ends = [part.of.feature.ended for part in group[1:] if part.share >= NEARLY_ALL and part.name in own]
    if fault.ended and ends:
        fault.ended = None if None in ends else max([fault.ended, *filter(None, ends)])
    return fault
