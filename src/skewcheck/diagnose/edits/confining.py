"""Making an edit apply to some of a SELECT's aggregates, where it is to a condition that they all share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from skewcheck.diagnose.edits.candidates import Candidate, conjuncts
from skewcheck.diagnose.edits.text import HOLE, Patch, SqlText
from skewcheck.diagnose.sql_lineage import Lineage, Node


def can_confine(lineage: Lineage, edits: Sequence[Candidate], features: Sequence[str]) -> bool:
    """Returns whether any of the edits is to a condition that aggregates of these features share."""
    selects = (node.find_ancestor(exp.Select) for name in features for node in _aggregates(lineage, name).values())
    shared = {id(node) for select in selects if select for each in _shared_conditions(select) for node in each.walk()}
    return any(patch.anchor in shared for edit in edits for patch in edit.patches)


def confined(
    text: SqlText, lineage: Lineage, edits: Sequence[Candidate], helped: Sequence[str], harmed: Sequence[str]
) -> Iterator[tuple[Candidate, ...]]:
    """Yields the edits rewritten so that they change the `helped` features and leave the `harmed` ones.

    A stricter condition moves to the aggregates that need it. A looser one stays, and the old one moves to the others.
    """
    following: dict[int, Node] = {}
    spared: dict[int, Node] = {}
    # A ratio of two aggregates says less about either than the feature that is made of one alone.
    for name in sorted([*helped, *harmed], key=lambda name: len(_aggregates(lineage, name))):
        new = {key: node for key, node in _aggregates(lineage, name).items() if key not in following | spared}
        (following if name in helped else spared).update(new)
    selects = {id(select): select for node in spared.values() if (select := node.find_ancestor(exp.Select))}
    for is_stricter in (True, False):
        rewritten = []
        for edit in edits:
            patches = list(edit.patches)
            for select in selects.values():
                own = (following if is_stricter else spared).values()
                own_here = [node for node in own if node.find_ancestor(exp.Select) is select]
                for condition in _shared_conditions(select) if own_here else ():
                    anchors = {id(node) for node in condition.walk()}
                    if not (inside := [patch for patch in edit.patches if patch.anchor in anchors]):
                        continue
                    test = text.of(condition)
                    if is_stricter:
                        test = text.edited(condition, inside).removeprefix(f"{test} and ")
                        patches = [patch for patch in patches if patch not in inside]
                    patches += [patch for node in own_here for patch in _filtered(text, node, test)]
            rewritten.append(replace(edit, patches=tuple(patches)))
        if rewritten != list(edits):
            yield tuple(rewritten)


def _aggregates(lineage: Lineage, feature: str) -> dict[int, Node]:
    """By `id`, other than window functions."""
    nodes = lineage.feed(feature).nodes.items()
    return {key: node for key, node in nodes if isinstance(node, exp.AggFunc) and not node.find_ancestor(exp.Window)}


def _shared_conditions(select: exp.Select) -> list[Node]:
    where, joins = select.args.get("where"), select.args.get("joins") or []
    return [each for whole in (where and where.this, *(j.args.get("on") for j in joins)) for each in conjuncts(whole)]


def _filtered(text: SqlText, aggregate: Node, condition: str) -> list[Patch]:
    if isinstance(aggregate.parent, exp.Filter):
        return text.conjoin(aggregate.parent.expression.this, condition)
    return text.replace(aggregate, f"{HOLE} filter (where {condition})")
