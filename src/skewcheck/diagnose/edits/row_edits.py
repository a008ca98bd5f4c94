"""Candidate edits about which rows are read: filters, join conditions, duplicates and tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from skewcheck.diagnose.edits.candidates import (
    Candidate,
    Events,
    Facts,
    Family,
    Proposal,
    Target,
    alone_and_together,
    candidate,
    conjuncts,
    moment,
    number_steps,
    proposals_for,
    rounded,
    tidy,
    timestamp,
    whole_condition,
)
from skewcheck.diagnose.edits.state_edits import moments_before
from skewcheck.diagnose.edits.text import HOLE, Patch
from skewcheck.diagnose.lag import TIME_STEPS
from skewcheck.diagnose.sql_lineage import REQUESTS, Field, Node, Origin, Relation
from skewcheck.result.base import Value

# Every value of a column with this few is tried. Of a column with more, those that go most with the wrong rows.
FEW_VALUES, MOST_SUSPECTS = 8, 5
# A rarer value would name an entity, not a kind of event.
FEWEST_ENTITIES = 3
MOST_KEYS = 3

# Given how a column is spelt, a condition on it.
Condition = Callable[[str], str]


def row_edits(target: Target) -> list[Proposal]:
    relations = [relation for relation in target.feed.relations if relation.table != REQUESTS]
    tables = [relation for relation in relations if relation.table]
    conditions = [each for condition in _conditions(target) for each in conjuncts(condition)]
    return [
        *proposals_for(alone_and_together(conditions, partial(_meaning, target)), partial(_changed_conditions, target)),
        *proposals_for(alone_and_together(tables, lambda relation: relation.table), partial(_changed_tables, target)),
        *proposals_for(relations, partial(_changed_joins, target)),
        *proposals_for(target.feed.selects.values(), partial(_changed_selects, target)),
        *proposals_for(target.nodes(exp.Window), partial(_changed_partitions, target)),
    ]


def _conditions(target: Target) -> list[Node]:
    """Each condition that decides whether a row counts."""
    found = [node.this for node in target.nodes(exp.Where, exp.Having, exp.Qualify, exp.CountIf, exp.If)]
    joins = (relation.join.args.get("on") for relation in target.feed.relations if relation.join)
    return [*found, *filter(None, joins)]


def _meaning(target: Target, condition: Node) -> object:
    """Equal for one condition written under different aliases."""
    literals = tuple(node.name for node in condition.find_all(exp.Literal))
    return type(condition), tuple(target.origins(condition)), literals


def _changed_conditions(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    first, text = nodes[0], target.text
    columns = list(first.find_all(exp.Column))
    if not columns or (isinstance(first, exp.EQ) and all(map(target.is_from_request, columns))):
        return
    facts: Facts = {"offline": text.shown(first), **target.about(first)}
    dropped = [patch for node in nodes for patch in text.drop_conjunct(node)]
    if _is_join_key(target, first):
        # With no key left, every request would meet every event.
        if all(
            sum(_is_join_key(target, each) for each in conjuncts(whole_condition(node))) > 1 for node in nodes
        ) or first.find_ancestor(exp.Filter, exp.AggFunc):
            yield candidate(dropped, "join_dropped", **facts)
        yield from _other_keys(target, nodes)
        return
    # Without its end, a window is `latest`, which says more.
    yield candidate(dropped, "filter_dropped", 0.2 * any(map(target.is_request_time, columns)), **facts)
    either = first.unnest()
    for kept in either.iter_expressions() if isinstance(either, exp.Or) and len(nodes) == 1 else ():
        yield candidate(text.replace(either, text.of(kept)), "function", 0.3, **facts, serving=text.shown(kept))
    if len(columns) > 1 or not (origin := target.lineage.origin(columns[0])):
        return
    column = text.of(columns[0])
    patches = [patch for node in nodes for patch in text.replace(node, f"({HOLE} or {column} is null)")]
    yield candidate(patches, "filter_changed", 0.3, serving="also", values=[None], **facts)
    listing = first.this if isinstance(first, exp.Not) else first
    if isinstance(listing, exp.EQ | exp.NEQ | exp.In) and origin.table in target.events:
        yield from _changed_values(target, nodes, origin, facts)


def _other_keys(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """A join on another column, or on text in any case."""
    first, text = nodes[0], target.text

    def widening(sides: list[Node], template: str) -> list[Patch]:
        return [patch._replace(widens=True) for side in sides for patch in text.replace(side, template)]

    if target.kind(first.this) == "text":
        patches = widening([side for node in nodes for side in (node.this, node.expression)], f"lower({HOLE})")
        facts = {"offline": text.shown(first), "serving": "a comparison that ignores case", **target.about(first)}
        yield candidate(patches, "function", 1, **facts)
    relations = [target.relation_of(side) for side in first.iter_expressions()]
    if relations[0] and relations[1] and first.this.name == first.expression.name:
        own, theirs = (target.lineage.names(relation) for relation in relations if relation)
        joined = {column.name.lower() for column in whole_condition(first).find_all(exp.Column)}
        for name in [name for name in own if name in theirs and name not in joined][:MOST_KEYS]:
            sides = (side for node in nodes for side in node.iter_expressions() if isinstance(side, exp.Column))
            patches = widening([side.this for side in sides], target.name_of(name))
            patches = [patch._replace(anchor=id(first)) for patch in patches]
            yield candidate(patches, "column", 0.5, column=first.this.name, serving=name, **_table_of(target, first))
    for side in first.iter_expressions() if len(nodes) == 1 else ():
        if relation := target.relation_of(side):
            names = (name for name in target.lineage.names(relation) if name != side.name.lower())
            alike = [name for name in names if _could_be_key(target, Field(relation, name), side)]
            for name in alike[:MOST_KEYS]:
                patches = widening([side], target.name_of(name, relation))
                yield candidate(patches, "column", 0.5, column=side.name, serving=name, table=relation.table)


def _table_of(target: Target, node: Node) -> Facts:
    return {"table": target.about(node).get("table")}


def _could_be_key(target: Target, other: Field, key: Node) -> bool:
    """Whether a column is of the key's type, and as long as it where they are text."""
    own, theirs = target.lineage.origin(key), target.lineage.origin(other)
    if not (own and theirs) or target.lineage.tables[own.table].get(own.column) != target.lineage.tables[
        theirs.table
    ].get(theirs.column):
        return False
    rows = target.events[own.table].rows if own.table in target.events and own.table == theirs.table else None
    if rows is None or not {own.column, theirs.column} <= {*rows.columns} or rows[own.column].dtype != pl.String:
        return True
    return rows[own.column].str.len_chars().median() == rows[theirs.column].str.len_chars().median()


def _changed_values(target: Target, nodes: list[Node], origin: Origin, facts: Facts) -> Iterator[Proposal]:
    """A condition on a list of values, with one more, one fewer or another."""
    first = nodes[0].this if isinstance(nodes[0], exp.Not) else nodes[0]
    is_negated = isinstance(nodes[0], exp.Not) != isinstance(first, exp.NEQ)
    listed = first.expressions if isinstance(first, exp.In) else [first.expression]
    if not (isinstance(first.this, exp.Column) and listed and all(isinstance(item, exp.Literal) for item in listed)):
        return
    now: list[Value] = [item.name if item.is_string else tidy(float(item.name)) for item in listed]
    others = [value for value in suspect_values(target, origin) if value not in now]
    lists = [[*now, value] for value in others] + [[value] for value in others if len(now) == 1]
    lists += [[kept for kept in now if kept != value] for value in now if len(now) > 1]
    held = target.events[origin.table].rows.get_column(origin.column, default=pl.Series([None]))
    # A list of every value is no filter, and dropping the filter says that better.
    tests = [(values, is_negated) for values in lists if is_negated or held.n_unique() > len(values)]
    for values, excludes in [*tests, *(([value], False) for value in others if is_negated)]:
        spelt = ", ".join(map(target.literal, values))
        test = (
            f"{'not in' if excludes else 'in'} ({spelt})" if len(values) > 1 else f"{'<>' if excludes else '='} {spelt}"
        )
        columns = (target.text.of(next(node.find_all(exp.Column))) for node in nodes)
        patches = [
            p
            for node, column in zip(nodes, columns, strict=True)
            for p in target.text.replace(node, f"{column} {test}")
        ]
        cost = 0.4 + 0.05 * len(values)
        yield candidate(patches, "filter_changed", cost, serving="<>" if excludes else "=", values=values, **facts)


def _is_join_key(target: Target, condition: Node) -> bool:
    if not isinstance(condition, exp.EQ | exp.NullSafeEQ):
        return False
    return all(side.find(exp.Column) for side in condition.iter_expressions())


def _changed_tables(target: Target, relations: list[Relation]) -> Iterator[Proposal]:
    table, text = str(relations[0].table), target.text
    columns = target.lineage.tables[table]

    def everywhere(template: str) -> list[Patch]:
        return [patch for relation in relations for patch in text.replace_table(relation.node, template)]

    yield candidate(everywhere(f"(select distinct * from {HOLE})"), "distinct_added", 0.2, table=table)
    needed = {origin.column for origin in target.feed.columns if origin.table == table}
    for other, theirs in target.lineage.tables.items():
        if other not in (table, REQUESTS) and needed <= theirs.keys():
            patches = [patch._replace(widens=True) for patch in everywhere(target.name_of(other))]
            yield candidate(patches, "table", table=table, serving=other)
    if table not in target.events:
        return
    for column in target.events[table].rows.columns:
        origin = Origin(table, column)
        if column in needed and columns[column].kind in ("date", "local_time", "instant"):
            yield Family(partial(_restart, target, relations, origin), moments_before(target), TIME_STEPS[:6])
        yield from _added_filters(target, relations, origin)


def _restart(target: Target, relations: list[Relation], time: Origin, seconds: float) -> Candidate:
    patches = _filtered(target, relations, time.column, lambda name: f"{name} >= {timestamp(seconds)}")
    return candidate(patches, "restart", 0.5, table=time.table, moment=moment(seconds))


def _added_filters(target: Target, relations: list[Relation], origin: Origin) -> Iterator[Proposal]:
    values = target.events[origin.table].rows[origin.column]

    def keeping(operator: str, value: Value, cost: float, template: str = "") -> Candidate:
        def condition(name: str) -> str:
            return (template or "{} {} {}").format(name, operator, target.literal(value))

        patches = _filtered(target, relations, origin.column, condition)
        return candidate(patches, "filter_added", cost, serving=operator, values=[value], **origin._asdict())

    def bounded(operator: str, value: float) -> Candidate:
        return keeping(operator, tidy(value), 1)

    def strictly(operator: str, value: float) -> list[Candidate]:
        return [keeping(operator, tidy(value), 2)]

    if 0 < values.null_count() < len(values):
        yield keeping("is not", None, 0.4)
        yield keeping("is", None, 0.8)
    present = values.drop_nulls()
    if present.n_unique() < 2:
        return
    unlike = "{0} is distinct from {2}" if values.has_nulls() else ""
    suspects = suspect_values(target, origin)
    for place, value in enumerate(suspects):
        if present.n_unique() > 2 or unlike:
            yield keeping("<>", value, 0.6, unlike)
        if present.n_unique() <= FEW_VALUES or place < 2:
            yield keeping("=", value, 0.6)
    # The value that is kept goes least with the wrong rows, so it is no suspect. It is usually the commonest.
    if suspects and present.n_unique() > FEW_VALUES:
        commonest = present.mode().to_list()
        yield from (keeping("=", v, 0.6) for v in _ranked(target.events[origin.table], values)[2:] if v in commonest)
    if present.n_unique() <= 2:
        return
    if values.dtype == pl.String and present.n_unique() > FEW_VALUES and target.may_quote(origin.column):
        initials = values.str.slice(0, 1)
        if initials.n_unique() <= 2 * FEW_VALUES:
            for initial in filter(str.isalpha, _ranked(target.events[origin.table], initials)[:2]):
                yield keeping("not like", f"{initial}%", 0.7)
    if values.dtype.is_numeric():
        numbers = present.cast(pl.Float64).to_numpy()
        if not len(numbers := numbers[np.isfinite(numbers)]):
            return
        if numbers.min() <= 0 < numbers.max():
            yield keeping(">", 0, 0.5)
        if numbers.min() < 0 and (numbers == 0).any():
            yield keeping(">=", 0, 0.5)
        if target.may_quote(origin.column) and not _is_join_column(target, origin):
            for operator, shares in ((">=", (0.05, 0.25, 0.5)), ("<=", (0.75, 0.95, 0.995))):
                coarse = sorted({rounded(value) for value in np.quantile(numbers, shares)})
                steps = number_steps(coarse[len(coarse) // 2], values.dtype.is_integer())
                yield Family(partial(bounded, operator), coarse, steps, variants=partial(strictly, operator[0]))


def _is_join_column(target: Target, origin: Origin) -> bool:
    keys = (node for node in target.nodes(exp.EQ) if _is_join_key(target, node))
    return any(origin in target.origins(key) for key in keys)


def suspect_values(target: Target, origin: Origin) -> list[Value]:
    """The values of a column that a filter may be about, the likeliest first."""
    events = target.events[origin.table]
    if origin.column not in events.rows or not target.may_quote(origin.column) or _is_join_column(target, origin):
        return []
    values = events.rows[origin.column]
    is_few = values.drop_nulls().n_unique() <= FEW_VALUES
    if values.dtype not in (pl.String, pl.Boolean) and not (values.dtype.is_integer() and is_few):
        return []
    return _ranked(events, values)[: FEW_VALUES if is_few else MOST_SUSPECTS]


def _ranked(events: Events, values: pl.Series) -> list[Any]:
    held = pl.DataFrame({"value": values, "entity": events.entities, "weight": events.weights}).drop_nulls().unique()
    scores = held.group_by("value").agg(pl.col("weight").sum().round(9), entities=pl.len())
    fewest = min(FEWEST_ENTITIES, len(np.unique(events.entities)) // 4) if events.is_linked else FEWEST_ENTITIES
    return scores.filter(pl.col("entities") >= fewest).sort("weight", "value", descending=True)["value"].to_list()


def _filtered(target: Target, relations: Sequence[Relation], column: str, condition: Condition) -> list[Patch]:
    """Patches that keep only some rows of a table: in the condition that it already has, where that is the same."""
    patches = []
    for relation in relations:
        if (existing := _own_condition(relation)) and not relation.renamed:
            patches += target.text.conjoin(existing, condition(target.name_of(column, relation)))
        else:
            patches += target.text.replace_table(
                relation.node, f"(select * from {HOLE} where {condition(target.name_of(column))})"
            )
    return patches


def _own_condition(relation: Relation) -> Node | None:
    """The last part of the ON or WHERE that picks a relation's rows."""
    join, where = relation.join, relation.select.args.get("where")
    if join and (join.method or join.side not in ("", "LEFT") or (join.side and not join.args.get("on"))):
        return None
    whole: Node | None = (join and join.args.get("on")) or (where and where.this)
    return whole.expression if isinstance(whole, exp.And) else whole


def _changed_joins(target: Target, relation: Relation) -> Iterator[Proposal]:
    """A join that also needs two columns of one name to be equal or to differ, or an event to precede the request."""
    lineage, join = target.lineage, relation.join
    existing = conjuncts(join.args.get("on"))[-1:] if join and join.method else [_own_condition(relation)]
    if not existing or existing[0] is None:
        return
    # A subquery may be correlated with the SELECT around it.
    outer = relation.select.find_ancestor(exp.Select, exp.CTE, exp.From)
    visible = [
        *lineage.relations(relation.select),
        *(lineage.relations(outer) if isinstance(outer, exp.Select) else []),
    ]
    joined = {column.name.lower() for column in whole_condition(existing[0]).find_all(exp.Column)}
    for other in visible[: visible.index(relation)] if join else visible:
        theirs = [Field(other, name) for name in lineage.names(other) if other is not relation]
        now = next((of.name for of in theirs if lineage.origin(of) == (REQUESTS, target.time.lower())), None)
        for own in (Field(relation, name) for name in lineage.names(relation)):
            origin, column = lineage.origin(own), target.name_of(own.name, relation)
            if not origin or origin.table == REQUESTS:
                continue
            if target.kind(own) == "time":
                for operator in ("<", "<=") if now else ():
                    patches = target.text.conjoin(existing[0], f"{column} {operator} {target.name_of(str(now), other)}")
                    yield candidate(patches, "end_added", 0.1 * len(operator), **origin._asdict())
            elif own.name not in joined and Field(other, own.name) in theirs:
                for operator in ("=", "<>"):
                    patches = target.text.conjoin(existing[0], f"{column} {operator} {target.name_of(own.name, other)}")
                    yield candidate(patches, "join_added", 0.5, serving=operator, **origin._asdict())


def _changed_selects(target: Target, select: exp.Select) -> Iterator[Proposal]:
    if distinct := select.args.get("distinct"):
        relations = target.lineage.relations(select)
        if relations and not distinct.args.get("on"):
            patches = target.text.replace_nearby(select.expressions[0], "distinct", "", -1, distinct)
            yield candidate(patches, "distinct_dropped", table=relations[-1].table)


def _changed_partitions(target: Target, window: exp.Window) -> Iterator[Proposal]:
    """A window's PARTITION BY does the work of a join's keys, and may have one fewer or one more."""
    keys = [key for key in window.args.get("partition_by") or [] if isinstance(key, exp.Column)]
    if not (keys and (relation := target.relation_of(keys[0]))):
        return
    for key in keys if len(keys) > 1 else ():
        patches = [patch._replace(widens=True, anchor=id(window)) for patch in target.text.replace(key, "true")]
        yield candidate(patches, "join_dropped", 0.3, offline=target.text.shown(key), **target.about(key))
    names = (name for name in target.lineage.names(relation) if name not in {key.name.lower() for key in keys})
    for name in [name for name in names if target.kind(Field(relation, name)) not in ("time", "number")][:MOST_KEYS]:
        more = target.text.replace(keys[-1], f"{HOLE}, {target.name_of(name, relation if keys[-1].table else None)}")
        yield candidate(
            [patch._replace(anchor=id(window)) for patch in more], "join_added", 0.5, serving="=", column=name
        )
