"""Column lineage of the user's offline SQL: what feeds each output, and which outputs are formulas of others.

Importing this loads sqlglot, so import it where it is needed. Names are compared in lower case, as the engines do.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from skewcheck.engine.types import DataType
from skewcheck.join.joined import Joined

REQUESTS = "requests"
Node = exp.Expr
Schema = Mapping[str, Mapping[str, DataType]]

# sqlglot logs the text of what it cannot read, and the user's SQL may hold secrets.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


@dataclass(frozen=True, eq=False)
class Relation:
    """One item of a FROM clause: a source table, a CTE or subquery, or something opaque such as `unnest`."""

    alias: str
    node: Node
    select: exp.Select
    join: exp.Join | None
    table: str | None = None
    query: Node | None = None
    # The names in `alias(a, b)`.
    renamed: tuple[str, ...] = ()


class Field(NamedTuple):
    relation: Relation
    name: str


class Origin(NamedTuple):
    table: str
    column: str


@dataclass
class Feed:
    """All that one output depends on. Nodes are keyed by `id`, since equal text in two places is two nodes."""

    nodes: dict[int, Node] = field(default_factory=dict)
    relations: list[Relation] = field(default_factory=list)
    selects: dict[int, exp.Select] = field(default_factory=dict)
    columns: set[Origin] = field(default_factory=set)
    # As (CTE, column).
    cte_columns: set[tuple[str, str]] = field(default_factory=set)

    @property
    def tables(self) -> list[str]:
        """The source tables, other than `requests`."""
        return list(dict.fromkeys(r.table for r in self.relations if r.table and r.table != REQUESTS))


def lineage_of(joined: Joined) -> "Lineage | None":
    """Returns the lineage of the check's offline SQL, or None if there is none or it cannot be parsed."""
    if (query := joined.query) is None:
        return None
    logged = joined.aligned.stored_types["serving"] | {str(joined.rules.time): DataType("local_time")}
    tables = {name: table.types for name, table in query.tables.items()}
    tables[REQUESTS] = {name: logged[name] for name in query.request_columns}
    return read_lineage(query.statement(query.text), joined.engine.name, tables)


def read_lineage(sql: str, dialect: str, tables: Schema) -> "Lineage | None":
    """Returns None if the query cannot be parsed. `tables` has the columns of `requests` and of each source table."""
    try:
        tree = sqlglot.parse_one(sql, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    return Lineage(tree, dialect, tables) if isinstance(tree, exp.Query) else None


class Lineage:
    def __init__(self, tree: exp.Query, dialect: str, tables: Schema) -> None:
        self.tree, self.dialect = tree, dialect
        self.tables = {name.lower(): {c.lower(): t for c, t in columns.items()} for name, columns in tables.items()}
        self._relations: dict[int, list[Relation]] = {}
        self._outputs: dict[int, dict[str, Node | Field]] = {}
        self._feeds: dict[tuple[str, ...], Feed] = {}

    def feed(self, *outputs: str) -> Feed:
        """Returns what these outputs depend on: their values, and the rows that they are computed over."""
        if outputs not in self._feeds:
            walk = _Walk(self)
            for name in outputs:
                walk.output(self.tree, name.lower().partition(".")[0] if not self.has(name) else name.lower())
            self._feeds[outputs] = walk.feed
        return self._feeds[outputs]

    def has(self, output: str) -> bool:
        return output.lower() in self.outputs(self.tree)

    def formula(self, output: str) -> tuple[str, list[str]] | None:
        """Returns an output as SQL over other outputs, and their names in lower case; None if it needs anything else.

        An output `coalesce(x, 0)` is taken to stand for `x` too, so check a formula on the offline values first.
        """
        name, expanded = output.lower(), self._expanded
        if name not in expanded:
            return None
        order, used = list(expanded), list[str]()

        def over_outputs(node: Node) -> Node:
            other = self._output_of.get(node)
            is_whole = node.parent is None
            if other in (None, name) or (
                is_whole and (expanded[other] != node or order.index(other) > order.index(name))
            ):
                return node
            used.append(other)
            return exp.column(other, quoted=True)

        formula = expanded[name].transform(over_outputs)
        if not used or formula.find(exp.Placeholder):
            return None
        return formula.sql(self.dialect), list(dict.fromkeys(used))

    def relations(self, select: exp.Select) -> list[Relation]:
        if id(select) not in self._relations:
            first = next((part.this for part in select.iter_expressions() if isinstance(part, exp.From)), None)
            items = [(first, None)] if first else []
            items += [(join.this, join) for join in select.args.get("joins") or []]
            items += [(lateral, None) for lateral in select.args.get("laterals") or []]
            self._relations[id(select)] = [_relation(node, select, join, self.tables) for node, join in items]
        return self._relations[id(select)]

    def names(self, relation: Relation) -> list[str]:
        """Returns the columns of a relation."""
        own = self.tables[relation.table] if relation.table else self.outputs(relation.query) if relation.query else {}
        return [*relation.renamed, *list(own)[len(relation.renamed) :]]

    def outputs(self, query: Node) -> dict[str, Node | Field]:
        """Returns what defines each column of a query, or of the first branch of a union."""
        query = branches(query)[0]
        if id(query) not in self._outputs:
            found = self._outputs[id(query)] = {}
            for place, item in enumerate(query.expressions if isinstance(query, exp.Select) else []):
                if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
                    for name, definition in self._starred(query, item):
                        found.setdefault(name, definition)
                else:
                    found.setdefault(item.alias_or_name.lower() or f"_{place}", item.unalias())
        return self._outputs[id(query)]

    def resolve(self, column: exp.Column) -> Field | Node | None:
        """Returns the field that a column names, or the expression whose alias it is."""
        parts = [part.name.lower() for part in column.parts]
        select = column.find_ancestor(exp.Select)
        while select:
            relations = self.relations(select)
            if len(parts) > 1 and (named := next((r for r in relations if r.alias == parts[0]), None)):
                return Field(named, parts[1])
            if holder := next((r for r in relations if parts[0] in self.names(r)), None):
                return Field(holder, parts[0])
            aliased = self.outputs(select).get(parts[0])
            if isinstance(aliased, Node) and not any(node is column for node in aliased.walk()):
                return aliased
            select = select.find_ancestor(exp.Select)
        return None

    def definitions(self, of: Field) -> list[Node | Field]:
        """Returns what defines a field of a CTE or subquery, in each branch of a union."""
        names, query = self.names(of.relation), of.relation.query
        if query is None or of.name not in names:
            return []
        place = names.index(of.name)
        return [found for branch in branches(query) for found in list(self.outputs(branch).values())[place : place + 1]]

    def source(self, item: Node | Field | None) -> Origin | Node | None:
        """Follows plain columns down, and returns the source column or the expression that they pass on."""
        for _ in range(100):
            if isinstance(item, Field):
                if item.relation.table:
                    return Origin(item.relation.table, item.name)
                item = next(iter(self.definitions(item)), None)
            elif isinstance(item, exp.Column):
                item = self.resolve(item)
            elif isinstance(item, exp.Paren):
                item = item.this
            else:
                return item
        return None

    def origin(self, item: Node | Field | None) -> Origin | None:
        found = self.source(item)
        return found if isinstance(found, Origin) else None

    def _starred(self, select: Node, item: Node) -> Iterator[tuple[str, Node | Field]]:
        assert isinstance(select, exp.Select)
        star, alias = (item.this, item.table.lower()) if isinstance(item, exp.Column) else (item, "")
        left_out = {part.name.lower() for key in ("except", "except_") for part in star.args.get(key) or []}
        replaced = {part.alias.lower(): part.this for part in star.args.get("replace") or []}
        renamed = {part.this.name.lower(): part.alias.lower() for part in star.args.get("rename") or []}
        for relation in self.relations(select):
            for name in self.names(relation) if alias in ("", relation.alias) else []:
                if name not in left_out:
                    yield renamed.get(name, name), replaced.get(name) or Field(relation, name)

    @cached_property
    def _expanded(self) -> dict[str, Node]:
        """Each output with its columns written out, down to placeholders for source columns and aggregates."""
        atoms: dict[object, str] = {}

        def atom(*identity: object) -> Node:
            return exp.Placeholder(this=atoms.setdefault(identity, f"a{len(atoms)}"))

        def expand(item: Node | Field | None, path: tuple[Relation, ...]) -> Node:
            if isinstance(item, Field):
                defined = self.definitions(item)
                if len(defined) != 1 or item.relation in path:
                    return atom(path, item)
                return expand(defined[0], (*path, item.relation))
            if item is None:
                return atom(len(atoms))
            if isinstance(item, exp.Column | exp.Paren):
                inner = expand(self.resolve(item) if isinstance(item, exp.Column) else item.this, path)
                return inner.unnest() if isinstance(inner, exp.Paren) else inner
            is_grouped = isinstance(item, exp.AggFunc | exp.Filter) and not isinstance(item.parent, exp.Window)
            if is_grouped or isinstance(item, exp.Query) or (isinstance(item, exp.Window) and item.args.get("alias")):
                return atom(path, id(item.find_ancestor(exp.Select)), item)

            def argument(value: object) -> object:
                if not isinstance(value, Node):
                    return [argument(each) for each in value] if isinstance(value, list) else value
                inner = expand(value, path)
                needs_brackets = isinstance(inner, exp.Binary | exp.Not) and isinstance(item, exp.Binary | exp.Unary)
                return exp.Paren(this=inner) if needs_brackets else inner

            return type(item)(**{key: argument(value) for key, value in item.args.items()})

        is_plain = len(branches(self.tree)) == 1
        return {name: expand(item, ()) for name, item in self.outputs(self.tree).items()} if is_plain else {}

    @cached_property
    def _output_of(self) -> dict[Node, str]:
        named = [(node, name) for name, node in self._expanded.items() if node.find(exp.Placeholder)]
        unfilled = [(node.this, name) for node, name in named if isinstance(node, exp.Coalesce)]
        return dict(reversed([*named, *unfilled]))


class _Walk:
    """Collects a `Feed`."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage, self.feed, self._fields = lineage, Feed(), set[Field]()

    def output(self, query: Node, name: str) -> None:
        names = list(self._lineage.outputs(query))
        for branch in branches(query):
            self._rows(branch)
            defined = list(self._lineage.outputs(branch).values())
            # An output that cannot be traced, such as one made by PIVOT, may depend on anything.
            for item in defined[names.index(name) :][:1] if name in names else defined:
                self._item(item)

    def _item(self, item: Node | Field | None) -> None:
        if isinstance(item, Field):
            self._field(item)
        elif item is not None and id(item) not in self.feed.nodes:
            self.feed.nodes[id(item)] = item
            if isinstance(item, exp.Select | exp.SetOperation):
                self.output(item, "")
            elif isinstance(item, exp.Column):
                self._item(self._lineage.resolve(item))
            else:
                for child in item.iter_expressions():
                    self._item(child)
            if isinstance(item, exp.Window) and item.alias and (select := item.find_ancestor(exp.Select)):
                for window in select.args.get("windows") or []:
                    self._item(window if window.name.lower() == item.alias.lower() else None)

    def _field(self, of: Field) -> None:
        if of in self._fields:
            return
        self._fields.add(of)
        self._relation(of.relation)
        if of.relation.table:
            self.feed.columns.add(Origin(of.relation.table, of.name))
        elif isinstance(of.relation.node, exp.Table):
            self.feed.cte_columns.add((of.relation.node.name.lower(), of.name))
        for item in self._lineage.definitions(of):
            self._item(item)

    def _relation(self, relation: Relation) -> None:
        if relation in self.feed.relations:
            return
        self.feed.relations.append(relation)
        if relation.query:
            for branch in branches(relation.query):
                self._rows(branch)
        elif not relation.table:
            self._item(relation.node)
        if relation.join:
            self._item(relation.join.args.get("on"))
            for pair in using(self._lineage, relation):
                for side in pair:
                    self._field(side)

    def _rows(self, select: Node) -> None:
        if not isinstance(select, exp.Select) or id(select) in self.feed.selects:
            return
        self.feed.selects[id(select)] = select
        for relation in self._lineage.relations(select):
            if not self._only_adds_columns(relation):
                self._relation(relation)
        for clause in ("where", "having", "qualify", "group", "distinct", "limit", "order"):
            self._item(select.args.get(clause))
        group, distinct = select.args.get("group"), select.args.get("distinct")
        places = {int(key.name) - 1 for key in group.expressions if key.is_int} if group else set()
        for place, item in enumerate(self._lineage.outputs(select).values()):
            is_key = group and group.args.get("all") and not (isinstance(item, Node) and aggregates(item))
            if place in places or is_key or (distinct and not distinct.args.get("on")):
                self._item(item)

    def _only_adds_columns(self, relation: Relation) -> bool:
        """Whether a join matters only to the outputs that read its columns."""
        select, join = relation.select, relation.join
        if join is None or join.kind in ("SEMI", "ANTI") or any(map(aggregates, select.expressions)):
            return False
        is_per_request = relation.query is not None and (
            isinstance(relation.node, exp.Lateral) or reads_requests(self._lineage, relation)
        )
        return join.side == "LEFT" or select is self._lineage.tree or is_per_request


def branches(query: Node) -> list[Node]:
    """Returns the SELECTs of a union, or the query itself."""
    if isinstance(query, exp.SetOperation):
        return [*branches(query.this), *branches(query.expression)]
    return branches(query.this) if isinstance(query, exp.Subquery) else [query]


def aggregates(node: Node) -> bool:
    """Returns whether an expression has an aggregate of its own SELECT's groups."""
    inside = node.walk(prune=lambda part: isinstance(part, exp.Query))
    return any(isinstance(part, exp.AggFunc) and not isinstance(part.parent, exp.Window) for part in inside)


def using(lineage: Lineage, relation: Relation) -> Iterator[tuple[Field, Field]]:
    """Yields the pairs of fields that a join's USING equates."""
    for part in (relation.join.args.get("using") or []) if relation.join else []:
        name = part.name.lower()
        if other := next((r for r in lineage.relations(relation.select) if name in lineage.names(r)), None):
            yield Field(other, name), Field(relation, name)


def reads_requests(lineage: Lineage, relation: Relation, seen: tuple[Relation, ...] = ()) -> bool:
    if relation.query is None or relation in seen:
        return relation.table == REQUESTS
    inner = (each for select in relation.query.find_all(exp.Select) for each in lineage.relations(select))
    return any(reads_requests(lineage, each, (*seen, relation)) for each in inner)


def _relation(node: Node, select: exp.Select, join: exp.Join | None, tables: Schema) -> Relation:
    alias, renamed = node.alias_or_name.lower(), tuple(name.lower() for name in node.alias_column_names)
    inner = node.this if isinstance(node, exp.Lateral) else node
    if isinstance(inner, exp.Subquery):
        return Relation(alias or inner.alias.lower(), node, select, join, query=inner.this, renamed=renamed)
    name = node.name.lower() if isinstance(node, exp.Table) else ""
    outer: Node | None = select
    while outer is not None:
        for cte in outer.ctes if isinstance(outer, exp.Query) else []:
            # In `with orders as (select * from orders)`, the inner name is the source table's.
            if cte.alias.lower() == name and not (name in tables and any(part is node for part in cte.walk())):
                renamed = renamed or tuple(name.lower() for name in cte.alias_column_names)
                return Relation(alias, node, select, join, query=cte.this, renamed=renamed)
        outer = outer.parent
    return Relation(alias, node, select, join, table=name if name in tables else None, renamed=renamed)
