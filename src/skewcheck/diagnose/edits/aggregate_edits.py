"""Candidate edits of an aggregate: what it counts, how it averages, and which value it picks."""

from collections.abc import Iterator

from sqlglot import exp

from skewcheck.diagnose.edits.candidates import Candidate, Facts, Proposal, Target, candidate
from skewcheck.diagnose.edits.text import HOLE
from skewcheck.diagnose.sql_lineage import REQUESTS, Field, Node

# Aggregates that pick one value.
_PICKS = (exp.ArgMax, exp.ArgMin, exp.First, exp.Last, exp.Mode, exp.Quantile, exp.PercentileCont, exp.PercentileDisc)
_QUANTILES = (exp.Median, exp.Quantile, exp.PercentileCont, exp.PercentileDisc)
MOST_FIELDS, MOST_TIMES, MOST_WEIGHTS = 24, 2, 4


def other_aggregates(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """Yields the aggregates that serving may have in place of one, which may be written in several places."""
    first, text = nodes[0], target.text
    if is_distinct := isinstance(first.this, exp.Distinct):
        patches = [patch for node in nodes for patch in text.replace_nearby(node.this, "distinct", "", -1, node)]
        yield candidate(patches, "distinct_dropped", **target.about(first))
    if isinstance(first, exp.Count | exp.CountIf):
        yield from _counts(target, nodes)
    elif isinstance(first, (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, *_PICKS)) and not is_distinct:
        yield from _summaries(target, nodes)


def _rewritten(target: Target, nodes: list[Node], sql: str, cost: float) -> Candidate:
    facts: Facts = {"offline": target.text.shown(nodes[0]), "serving": sql, **target.about(nodes[0])}
    return candidate(target.text.replace_all(nodes, sql), "function", cost, **facts)


def _fields(target: Target, aggregate: Node) -> dict[str, Field]:
    """The columns that an aggregate could read, other than the request's, by their spelling."""
    select = aggregate.find_ancestor(exp.Select)
    relations = [r for r in target.lineage.relations(select) if r.table != REQUESTS] if select else []
    fields = (Field(r, name) for r in relations for name in target.lineage.names(r))
    own = [of for of in fields if not target.is_from_request(of)][:MOST_FIELDS]
    return {target.name_of(of.name, of.relation): of for of in own}


def _counts(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    first, argument = nodes[0], nodes[0].this
    is_distinct = isinstance(argument, exp.Distinct)
    counted = argument.expressions[0] if is_distinct else argument
    condition = counted if isinstance(first, exp.CountIf) else None
    if isinstance(counted, exp.Case) and len(branches := counted.args["ifs"]) == 1:
        condition = branches[0].this

    def over_same_rows(function: str, value: str) -> str:
        return function.format(f"case when {target.text.shown(condition)} then {value} end" if condition else value)

    for column, of in _fields(target, first).items():
        origin, each_once = target.lineage.origin(of), over_same_rows("count(distinct {})", column)
        if is_distinct:
            yield _rewritten(target, nodes, each_once, 0.5)
        else:
            facts: Facts = {"table": origin and origin.table, "column": of.name}
            yield candidate(target.text.replace_all(nodes, each_once), "distinct_added", 0.2, **facts)
        if target.kind(of) == "time":
            yield _rewritten(target, nodes, over_same_rows("count(distinct {})", f"cast({column} as date)"), 0.5)
        if target.kind(of) == "number" and not is_distinct:
            yield _rewritten(target, nodes, over_same_rows("sum({})", column), 0.6)
    if not isinstance(argument, exp.Star | None):
        yield _rewritten(target, nodes, "count(*)", 0.3)


def _summaries(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    first, text, facts = nodes[0], target.text, target.about(nodes[0])
    argument = first.this.this if isinstance(first.this, exp.Order) else first.this
    value, arguments, fields = text.of(argument), [node.this for node in nodes], _fields(target, first)
    times, numbers = ([name for name, of in fields.items() if target.kind(of) == kind] for kind in ("time", "number"))
    others = {f"{function}({value}, {time})": 0.5 for time in times[:MOST_TIMES] for function in ("max_by", "min_by")}
    if isinstance(first, _PICKS):
        others |= {f"{function}({value})": 0.4 for function in ("max", "min", "avg", "sum", "median", "mode")}
    share = first.args.get("quantile") or first.args.get("expression") or exp.Literal.number(0.5)
    if isinstance(first, _QUANTILES) and share.is_number and not target.is_spark:
        # The nearest rank, from below and from above.
        others |= {f"quantile_disc({value}, {rank:g})": 0.3 for rank in (float(share.name), float(share.name) - 1)}
    if isinstance(first, exp.Sum | exp.Avg):
        yield candidate(text.replace_all(arguments, f"distinct {HOLE}"), "distinct_added", 0.4, **facts)
        others[f"{text.function_name(first)}(abs({value}))"] = 0.5
    if isinstance(first, exp.Avg):
        weighted = "(sum(({0}) * {1}) / sum({1}))" if target.is_spark else "weighted_avg({0}, {1})"
        others |= {weighted.format(value, weight): 0.7 for weight in numbers[:MOST_WEIGHTS] if weight != value}
    if isinstance(first, exp.Sum):
        others[f"count(distinct {value})"] = 0.8
    elif target.kind(argument) != "time" and not isinstance(first, _PICKS):
        patches = text.replace_all(arguments, f"coalesce({HOLE}, 0)")
        yield candidate(patches, "nulls", 0.3, offline=text.shown(argument), serving="filled", values=[0], **facts)
        patches = text.replace_all(arguments, f"nullif({HOLE}, 0)")
        yield candidate(patches, "filter_added", 0.9, serving="<>", values=[0], **facts)
    yield from (_rewritten(target, nodes, sql, cost) for sql, cost in others.items())
