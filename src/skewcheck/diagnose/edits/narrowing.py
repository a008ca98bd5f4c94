"""Making the query cheap to run for a few features and requests. The caller checks that its values stay the same."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import sqlglot
from sqlglot import exp

from skewcheck.diagnose.edits.text import NotLocatedError, Patch, SqlText
from skewcheck.diagnose.sql_lineage import REQUESTS, Feed, Lineage, Node, Origin, aggregates, using

# Functions that sqlglot leaves as they are, or turns into something else.
_FROM_SPARK: dict[object, str] = {
    exp.StrToUnix: "floor(epoch(cast({} as timestamp)))",
    exp.Quantile: "quantile_cont({}, {})",
    exp.AtTimeZone: "timezone({1}, timezone('UTC', cast({0} as timestamp)))",
    "timestamp_seconds": "make_timestamp(cast(({}) * 1e6 as bigint))",
    "weekday": "(isodow({}) - 1)",
}


def links(lineage: Lineage, feed: Feed) -> dict[str, list[tuple[str, Origin]]]:
    """Returns, for each table that is joined to the requests, its columns and those that they must equal.

    Tables come in order of distance from `requests`, and are linked only to nearer ones.
    """
    sides = [(node.this, node.expression) for node in feed.nodes.values() if isinstance(node, exp.EQ | exp.NullSafeEQ)]
    sides += [pair for relation in feed.relations for pair in using(lineage, relation)]
    origins = [(lineage.origin(left), lineage.origin(right)) for left, right in sides]
    pairs = sorted({(a, b) for left, right in origins if left and right for a, b in ((left, right), (right, left))})
    found: dict[str, list[tuple[str, Origin]]] = {}
    while True:
        reached = {REQUESTS, *found}
        if not (new := [(own, other) for own, other in pairs if other.table in reached and own.table not in reached]):
            return found
        for own, other in new:
            found.setdefault(own.table, []).append((own.column, other))


def pruning(text: SqlText, lineage: Lineage, feed: Feed) -> list[Patch]:
    """Returns patches that take out the joins and CTEs that a feed does not read."""
    patches = []
    for select in feed.selects.values():
        with suppress(NotLocatedError):
            patches += list(_pruned(text, lineage, feed, select))
    used = used_ctes(lineage, feed)
    return [*patches, *(Patch(*text.body(cte), "select null") for cte in lineage.tree.ctes if id(cte) not in used)]


def _pruned(text: SqlText, lineage: Lineage, feed: Feed, select: exp.Select) -> Iterator[Patch]:
    unread = [r for r in lineage.relations(select) if r not in feed.relations and r.join]
    is_last = select is lineage.tree and not any(map(aggregates, select.expressions))
    for item in select.expressions if unread or is_last else []:
        if item.is_star and isinstance(item, exp.Column | exp.Star):
            if any(item.text("table").lower() == relation.alias for relation in unread):
                yield from text.replace(item, "null")
        elif id(item.unalias()) not in feed.nodes:
            yield from text.replace(item.unalias(), "null")
    yield from (text.drop_join(relation.join) for relation in unread if relation.join)


def spare_aggregates(text: SqlText, feed: Feed) -> dict[Patch, str]:
    """Returns patches that take out the aggregates which a feed does not read, each with the column's name."""
    found: dict[Patch, str] = {}
    for select in feed.selects.values():
        spare = [item for item in select.expressions if id(item.unalias()) not in feed.nodes]
        # With none left, the SELECT might no longer aggregate.
        is_last = sum(map(aggregates, spare)) == sum(map(aggregates, select.expressions))
        for item in spare:
            if (
                isinstance(item, exp.Alias)
                and item.find(exp.AggFunc, exp.Select)
                and not (is_last and aggregates(item))
            ):
                with suppress(NotLocatedError):
                    found |= dict.fromkeys(text.replace(item.this, "null"), item.alias.lower())
    return found


def spare_columns(text: SqlText, lineage: Lineage, feed: Feed, pruned: Sequence[Patch]) -> dict[Patch, str]:
    """Returns patches that take out the columns which nothing names, each with its name. Even a null takes planning."""
    found: dict[Patch, str] = {}
    by_place = (exp.SetOperation, exp.PositionalColumn)
    if lineage.tree.find(*by_place) or any(relation.renamed for relation in feed.relations):
        return found
    uses = Counter(words(text.patched(pruned)))
    for select in feed.selects.values():
        if any(map(select.args.get, ("group", "order", "distinct"))) or any(map(aggregates, select.expressions)):
            continue
        for item in select.expressions[1:]:
            if uses[name := item.alias_or_name.lower()] == 1 and id(item.unalias()) not in feed.nodes:
                with suppress(NotLocatedError):
                    found[text.drop_item(item)] = name
    return found


def words(sql: str) -> list[str]:
    return re.findall(r"\w+", sql.lower())


def used_ctes(lineage: Lineage, feed: Feed) -> dict[int, Node]:
    """Returns the outermost CTEs that a feed reads, in order and by `id`."""
    read = {id(relation.query) for relation in feed.relations}
    return {id(cte): cte for cte in lineage.tree.ctes if id(cte.this) in read}


def dependents(ctes: Mapping[int, Node], feed: Feed) -> dict[int, set[int]]:
    """Returns, for each of these CTEs, itself and those that must be computed again if it changes."""
    found = {key: {key} for key in ctes}
    for key, cte in reversed([*ctes.items()]):
        for reader in (relation for relation in feed.relations if relation.query is cte.this):
            outer: Node | None = reader.select
            while outer is not None and id(outer) not in ctes:
                outer = outer.parent
            found[key] |= found.get(id(outer), set())
    return found


def from_spark(sql: str) -> str:
    """Returns a query in Spark's SQL as DuckDB's."""

    def translated(node: Node) -> Node:
        template = _FROM_SPARK.get(node.name.lower() if isinstance(node, exp.Anonymous) else type(node))
        if template is None:
            return node
        arguments = [part.transform(translated).sql("duckdb") for part in node.iter_expressions()]
        return sqlglot.parse_one(template.format(*arguments), read="duckdb")

    return sqlglot.parse_one(sql, read="spark").transform(translated).sql("duckdb")
