"""Candidate edits about how a value is computed: functions, columns, constants, nulls and division."""

from collections.abc import Iterator
from functools import partial

from sqlglot import exp

from skewcheck.diagnose.context import DAY
from skewcheck.diagnose.edits.aggregate_edits import other_aggregates
from skewcheck.diagnose.edits.candidates import (
    Candidate,
    Facts,
    Proposal,
    Target,
    alone_and_together,
    candidate,
    proposals_for,
)
from skewcheck.diagnose.edits.number_edits import constants, fitted_numbers, other_members, straight_line
from skewcheck.diagnose.edits.row_edits import suspect_values
from skewcheck.diagnose.edits.text import HOLE, Patch, SqlText
from skewcheck.diagnose.edits.time_sql import UNITS
from skewcheck.diagnose.sql_lineage import Field, Node, Relation
from skewcheck.result.base import Value

# Functions that take the same arguments and are mistaken for each other. Those after `|` are only ever replaced.
_ALIKE = (
    "sum avg median min max count | mean",
    "stddev_samp stddev_pop var_samp var_pop | stddev std variance",
    "max_by min_by | arg_max arg_min argmax argmin",
    "first last",
    "first_value last_value",
    "lag lead",
    "rank dense_rank row_number percent_rank",
    "floor ceil round trunc round_even | ceiling",
    "ln log10 log2 sqrt | log log1p",
    "least greatest",
    "lower upper",
    "bool_or bool_and",
    "quantile_cont quantile_disc | quantile",
    "percentile percentile_approx",
    "date_diff date_sub | datediff",
)
_REMOVABLE = (
    exp.Abs, exp.Round, exp.Floor, exp.Ceil, exp.Lower, exp.Upper, exp.Trim, exp.Ln, exp.Log, exp.Sqrt,
    exp.Least, exp.Greatest, exp.DateTrunc, exp.TimestampTrunc, exp.Cast, exp.AtTimeZone, exp.Left,
)  # fmt: skip
# In DuckDB's SQL, and in Spark's.
_WEEKDAYS = {
    "Monday = 0": ("(isodow({}) - 1)", "((dayofweek({}) + 5) % 7)"),
    "Monday = 1": ("isodow({})", "((dayofweek({}) + 5) % 7 + 1)"),
    "Sunday = 0": ("dayofweek({})", "(dayofweek({}) - 1)"),
    "Sunday = 1": ("(dayofweek({}) + 1)", "dayofweek({})"),
}
_OPPOSITES = {"add": ("+", "-"), "sub": ("-", "+"), "mul": ("*", "/"), "div": ("/", "*")}
_OPPOSITES |= {"and": ("and", "or"), "or": ("or", "and")}
_ELAPSED = ("second", "minute", "hour", "day", "week")
MOST_COLUMNS = 12


def value_edits(target: Target) -> list[Proposal]:
    functions = [node for node in target.nodes(exp.Func) if not isinstance(node, exp.Connector | exp.Case | exp.If)]
    columns = [node for node in target.nodes(exp.Column) if _is_replaceable(target, node)]
    numbers = [
        node
        for node in target.nodes(exp.Literal)
        if node.is_number and not node.find_ancestor(exp.Interval, exp.DataType)
    ]
    return [
        *proposals_for(
            alone_and_together(
                functions, lambda node: (type(node), node.name if isinstance(node, exp.Anonymous) else "")
            ),
            partial(_renamed, target),
        ),
        *proposals_for(alone_and_together(functions, lambda node: node), partial(_removed, target)),
        *proposals_for(
            alone_and_together(target.nodes(exp.AggFunc), lambda node: node), partial(other_aggregates, target)
        ),
        *proposals_for(functions, partial(_calendar, target)),
        *proposals_for(target.nodes(exp.DateDiff, exp.Sub), partial(_within_a_day, target)),
        *proposals_for(target.nodes(exp.Ordered), partial(_reversed, target)),
        *proposals_for(alone_and_together(target.nodes(exp.Like, exp.ILike), type), partial(_letter_case, target)),
        *proposals_for(target.nodes(exp.In), partial(other_members, target)),
        *proposals_for(alone_and_together(columns, target.lineage.resolve), partial(_other_columns, target)),
        *proposals_for(alone_and_together(numbers, lambda node: node.name), partial(constants, target)),
        *proposals_for(target.nodes(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv), partial(_arithmetic, target)),
        *proposals_for(target.nodes(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.And, exp.Or), partial(_operators, target)),
        *proposals_for(
            alone_and_together(target.nodes(exp.Coalesce, exp.Nullif, exp.Case), type), partial(_nulls, target)
        ),
        *proposals_for(filter(None, [target.output]), partial(_finishing, target)),
    ]


def _renamed(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    name = target.text.function_name(nodes[0])
    for group in (group for group in _ALIKE if name in group.split()):
        for other in (other for other in group.partition("|")[0].split() if other != name):
            patches = [patch for node in nodes for patch in target.text.replace_word(node, [name], other)]
            yield candidate(patches, "function", 0.1, offline=name, serving=other, **target.about(nodes[0]))


def _removed(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    """Serving does not apply a function."""
    first, text = nodes[0], target.text
    is_zone = isinstance(
        first, exp.Anonymous | exp.FromTimeZone | exp.ConvertTimezone
    ) and "timezone" in text.function_name(first)
    if not (isinstance(first, _REMOVABLE) or is_zone):
        return
    for argument in (part for part in first.iter_expressions() if part.find(exp.Column)):
        kept = f"({text.of(argument)})" if isinstance(argument, exp.Binary) else text.of(argument)
        yield candidate(
            target.text.replace_all(nodes, kept),
            "function",
            0.1,
            offline=text.shown(first),
            serving=text.shown(argument),
        )
    if isinstance(first, exp.Ln):
        patches = target.text.replace_all([node.this for node in nodes], f"1 + {HOLE}")
        yield candidate(
            patches, "function", 0.3, offline=text.shown(first), serving=f"ln(1 + {text.shown(first.this)})"
        )
    if isinstance(first, exp.DateTrunc | exp.TimestampTrunc):
        for unit in sorted({"hour", "day", "week", "month"} - {first.text("unit").lower()}):
            other = f"date_trunc('{unit}', {text.of(first.this)})"
            yield candidate(
                target.text.replace_all(nodes, other), "function", 0.3, offline=text.shown(first), serving=other
            )


def _calendar(target: Target, node: Node) -> Iterator[Proposal]:
    """Weekdays numbered otherwise, and elapsed time counted otherwise."""
    text = target.text
    is_extracted = isinstance(node, exp.Extract) and node.name.lower() in ("dow", "isodow", "dayofweek", "weekday")
    if is_extracted or isinstance(node, exp.DayOfWeek | exp.DayOfWeekIso) or node.name.lower() == "weekday":
        time = text.of(
            node.expression if is_extracted else next(node.find_all(exp.Column)) if target.is_spark else node.this
        )
        for numbering, templates in _WEEKDAYS.items():
            patches = text.replace(node, templates[target.is_spark].format(time))
            yield candidate(patches, "function", offline=text.shown(node), serving=f"weekdays from {numbering}")
    if isinstance(node, exp.DateDiff) and (size := UNITS.get(node.text("unit").lower() or "day")):
        later, earlier = (
            text.of(side.this if isinstance(side, exp.TsOrDsToDate) else side) for side in (node.this, node.expression)
        )
        epoch = "unix_timestamp" if target.is_spark else "epoch"
        elapsed = f"({epoch}({later}) - {epoch}({earlier})) / {size}"
        ways = {"floor": "rounded down", "ceil": "rounded up", "round": "rounded", "": "not rounded"}
        for function, way in ways.items():
            patches = text.replace(node, f"{function}({elapsed})")
            yield candidate(patches, "function", offline=text.shown(node), serving=f"the elapsed time, {way}")
        for unit in sorted({*_ELAPSED} - {node.text("unit").lower()}) if not target.is_spark else ():
            other = f"date_diff('{unit}', {earlier}, {later})"
            yield candidate(text.replace(node, other), "function", 0.3, offline=text.shown(node), serving=other)


def _within_a_day(target: Target, gap: Node) -> Iterator[Proposal]:
    """An elapsed time that loses its whole days, as Python's `timedelta.seconds` does."""
    in_seconds = (exp.TimeToUnix, exp.Extract)
    if isinstance(gap.parent, in_seconds):
        gap = gap.parent
    elif isinstance(gap, exp.Sub) and not isinstance(gap.this, in_seconds):
        return
    size = UNITS.get(gap.text("unit").lower() or "day", DAY) if isinstance(gap, exp.DateDiff) else 1
    if size < DAY:
        patches = target.text.replace(gap, f"(({HOLE}) % {DAY // size})")
        serving = "the elapsed time without its whole days"
        yield candidate(patches, "function", 0.3, offline=target.text.shown(gap), serving=serving)


def _reversed(target: Target, ordered: exp.Ordered) -> Iterator[Proposal]:
    key = ordered.this
    facts: Facts = {"offline": f"order by {target.text.shown(key)}", "serving": "the opposite order"}
    if ordered.args.get("desc") is None:
        yield candidate(target.text.replace(key, f"{HOLE} desc"), "function", 0.2, **facts)
    else:
        old, new = ("desc", "asc") if ordered.args["desc"] else ("asc", "desc")
        yield candidate(target.text.replace_nearby(key, old, new, 1, key), "function", 0.2, **facts)


def _letter_case(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    old, new = ("ilike", "like") if isinstance(nodes[0], exp.ILike) else ("like", "ilike")
    patches = [patch for node in nodes for patch in target.text.replace_word(node, [old], new)]
    serving = f"a comparison that {'ignores' if new == 'ilike' else 'respects'} case"
    yield candidate(patches, "function", 0.3, offline=target.text.shown(nodes[0]), serving=serving)


def _is_replaceable(target: Target, column: exp.Column) -> bool:
    """False for the request's own columns, and for the keys that tables are joined on."""
    origin, keys = target.lineage.origin(column), target.links
    is_key = origin is not None and any(own == origin.column for own, _ in keys.get(origin.table, []))
    return bool(target.relation_of(column)) and not (column.is_star or is_key or target.is_from_request(column))


def _other_columns(target: Target, nodes: list[exp.Column]) -> Iterator[Proposal]:
    first, lineage = nodes[0], target.lineage
    relation, kind, facts = target.relation_of(first), target.kind(first), target.about(first)
    assert relation
    facts["column"] = name = first.name.lower()
    if isinstance(first.parent, exp.EQ) and all(
        isinstance(side, exp.Column) for side in first.parent.iter_expressions()
    ):
        return
    alike = [Field(relation, other) for other in lineage.names(relation) if other != name]
    alike += [Field(other, name) for other in _beside(target, relation) if name in lineage.names(other)]
    alike = [of for of in alike if target.kind(of) == kind and not target.is_from_request(of)]
    # Those whose names start alike are the likeliest to be confused.
    alike.sort(key=lambda of: -sum(a == b for a, b in zip(of.name, name, strict=False)))
    for of in alike[:MOST_COLUMNS]:
        other = target.name_of(of.name, of.relation if first.table or of.relation is not relation else None)
        serving = of.name if of.relation is relation else other
        # A time and its date are told apart by few requests, so a window's length or edge is the likelier mistake.
        cost = 2 if kind == "time" else 0.3
        yield candidate(target.text.replace_all(list(nodes), other), "column", cost, serving=serving, **facts)
        if kind == "number" and target.offline.is_null().all():
            patches = target.text.replace_all(list(nodes), f"coalesce({HOLE}, {other})")
            yield candidate(patches, "column", 0.6, serving=f"coalesce({name}, {serving})", **facts)
        if kind == "number" and relation.table and len(alike) <= 4 and not first.find_ancestor(exp.Predicate):
            patches = [patch for node in nodes for patch in target.text.replace(node, f"({HOLE} * {other})")]
            yield candidate(patches, "column", 0.8, serving=f"{name} * {serving}", **facts)
    if not relation.table:
        return
    if kind == "text":
        for function in ("lower", "upper", "trim"):
            yield candidate(
                target.text.replace_all(list(nodes), f"{function}({HOLE})"),
                "column",
                0.6,
                serving=f"{function}({name})",
                **facts,
            )
    if kind == "number":
        for function in ("abs", "round", "floor"):
            yield candidate(
                target.text.replace_all(list(nodes), f"{function}({HOLE})"),
                "column",
                0.7,
                serving=f"{function}({name})",
                **facts,
            )

        for value in dict.fromkeys([0, *target.common_served]):
            patches = target.text.replace_all(list(nodes), f"coalesce({HOLE}, {target.literal(value)})")
            yield candidate(patches, "nulls", 0.6, offline=name, serving="filled", values=[value], **facts)
        yield from fitted_numbers(target, list(nodes), facts)


def _beside(target: Target, relation: Relation) -> list[Relation]:
    return [r for r in target.lineage.relations(relation.select) if r is not relation and r in target.feed.relations]


def _arithmetic(target: Target, node: Node) -> Iterator[Proposal]:
    text, left, right = target.text, node.this, node.expression
    if "time" in (target.kind(left), target.kind(right)) or node.find(exp.Interval):
        return
    shown, facts = text.shown(node), target.about(node)

    def rewritten(patches: list[Patch], serving: str, cost: float) -> Candidate:
        return candidate(patches, "function", cost, offline=shown, serving=serving, **facts)

    if isinstance(node, exp.Div):
        yield candidate(text.replace(node, f"floor({HOLE})"), "integer_division", offline=shown)
        towards_zero = f"(sign({HOLE}) * floor(abs({HOLE})))" if target.is_spark else f"trunc({HOLE})"
        yield candidate(text.replace(node, towards_zero), "integer_division", 0.1, offline=shown)
        for function in ("round", "ceil"):
            yield rewritten(text.replace(node, f"{function}({HOLE})"), f"{function}({shown})", 0.5)
        yield from _other_ratios(target, node)
        yield from _boundaries_crossed(target, node)
        yield rewritten(text.replace(node, f"(1 / nullif({HOLE}, 0))"), "its inverse", 0.6)
    if isinstance(node, exp.IntDiv):
        yield rewritten(text.replace_word(node, ["//", "div"], "/"), "a division that keeps the fraction", 0)
    if isinstance(node, exp.Sub):
        yield rewritten(text.replace(node, f"(-({HOLE}))"), "the opposite sign", 0.5)
        yield rewritten(text.replace(node, f"abs({HOLE})"), "its absolute value", 0.5)
    for kept in _terms(node):
        bracketed = isinstance(kept, exp.Binary) and isinstance(node.parent, exp.Binary)
        yield rewritten(text.replace(node, f"({text.of(kept)})" if bracketed else text.of(kept)), text.shown(kept), 0.3)


def _boundaries_crossed(target: Target, node: exp.Div) -> Iterator[Proposal]:
    """Where offline divides an elapsed time into days or hours, serving may count the midnights or hours between."""
    gap = node.this.find(exp.DateDiff, exp.Sub)
    if not (gap and node.expression.is_number) or target.is_spark:
        return
    sides = [side.this if isinstance(side, exp.TimeToUnix) else side for side in (gap.expression, gap.this)]
    size = UNITS.get(gap.text("unit").lower() or "second", 0) * float(node.expression.to_py())
    for unit in (unit for unit in _ELAPSED if UNITS[unit] == size):
        other = f"date_diff('{unit}', {', '.join(map(target.text.of, sides))})"
        yield candidate(
            target.text.replace(node, other), "function", 0.3, offline=target.text.shown(node), serving=other
        )


def _terms(node: Node) -> Iterator[Node]:
    """Each part of a sum or product that is not a constant, at any depth."""
    for side in (side.unnest() for side in (node.this, node.expression) if side.find(exp.Column, exp.Star)):
        yield side
        if isinstance(side, exp.Add | exp.Sub | exp.Mul | exp.Div):
            yield from _terms(side)


def _other_ratios(target: Target, node: exp.Div) -> Iterator[Proposal]:
    """A ratio with another guard against zero or another prior, and a mean of ratios for a ratio of sums."""
    text, facts = target.text, target.about(node)
    tops = dict.fromkeys([text.of(node.this), _spelt(text, _unguarded(node.this))])
    bottom = _unguarded(node.expression)
    if not bottom.find(exp.Column, exp.Star):
        return
    divisor = _spelt(text, bottom)
    guards = (f"nullif({divisor}, 0)", f"greatest({divisor}, 1)", f"({divisor} + 1)")
    ratios = [f"{top} / {guard}" for top in tops for guard in guards]
    ratios += [f"coalesce({top} / {guards[0]}, 0)" for top in tops]
    ratios += [f"({_spelt(text, _unguarded(node.this))} + 1) / ({divisor} + {prior})" for prior in (1, 2)]
    top = _unguarded(node.this)
    if isinstance(top, exp.Sum) and isinstance(bottom, exp.Sum):
        ratios.append(f"avg({_spelt(text, top.this)} / nullif({_spelt(text, bottom.this)}, 0))")
    for other in ratios:
        yield candidate(text.replace(node, other), "function", 0.4, offline=text.shown(node), serving=other, **facts)


def _unguarded(node: Node) -> Node:
    """One side of a ratio, without the prior that is added to it or the guard that keeps it from zero."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.Nullif | exp.Greatest | exp.Add):
        varying = [part for part in node.iter_expressions() if part.find(exp.Column, exp.Star)]
        return varying[0] if len(varying) == 1 else node
    return node


def _spelt(text: SqlText, node: Node) -> str:
    return f"({text.of(node)})" if isinstance(node, exp.Binary) else text.of(node)


def _operators(target: Target, node: Node) -> Iterator[Proposal]:
    """The opposite operator, in a formula."""
    is_join = isinstance(node, exp.And) and node.find_ancestor(exp.Join, exp.Where)
    if not (is_join or node.find(exp.Interval) or "time" in map(target.kind, node.iter_expressions())):
        text, (_, new) = target.text, _OPPOSITES[node.key]
        other = f"{text.of(node.this)} {new} {text.of(node.expression)}"
        patches = text.replace(node, f"({other})" if isinstance(node.parent, exp.Binary) else other)
        yield candidate(patches, "function", 0.6, offline=text.shown(node), serving=other, **target.about(node))


def _nulls(target: Target, nodes: list[Node]) -> Iterator[Proposal]:
    first, text = nodes[0], target.text
    if isinstance(first, exp.Case):
        defaults = [node.args.get("default") for node in nodes]
        if len(nodes) == 1 and first.find_ancestor(exp.AggFunc):
            if defaults[0] is None:
                patches = text.replace(first.args["ifs"][-1].args["true"], f"{HOLE} else 0")
                yield candidate(
                    patches, "nulls", 0.3, offline="the rows that the CASE leaves out", serving="filled", values=[0]
                )
            else:
                yield candidate(
                    text.replace(defaults[0], "null"),
                    "nulls",
                    0.3,
                    offline=f"else {text.shown(defaults[0])}",
                    serving="kept",
                )
        return
    facts = target.about(first)
    kept = [text.of(node.this) for node in nodes]
    bare = [f"({sql})" if isinstance(node.this, exp.Binary) else sql for node, sql in zip(nodes, kept, strict=True)]
    patches = [patch for node, sql in zip(nodes, bare, strict=True) for patch in text.replace(node, sql)]
    if isinstance(first, exp.Nullif):
        yield candidate(patches, "function", 0.3, offline=text.shown(first), serving=text.shown(first.this), **facts)
        return
    if not all(node.expressions for node in nodes):
        return
    default = text.shown(first.expressions[-1])
    yield candidate(patches, "nulls", offline=default, serving="kept", **facts)
    usual: list[Value] = [0, 1, -1]
    if first.expressions[-1].is_string:
        origin = target.lineage.origin(first.this)
        usual = suspect_values(target, origin) if origin and origin.table in target.events else []
    for value in dict.fromkeys([*usual, *target.common_served]):
        patches = target.text.replace_all([node.expressions[-1] for node in nodes], target.literal(value))
        yield candidate(patches, "nulls", 0.1, offline=default, serving="default", values=[value], **facts)


def _finishing(target: Target, output: Node) -> Iterator[Proposal]:
    """What serving does last to the value: fill it, round it or cap it."""
    text, name = target.text, target.name
    for value in target.common_served if target.offline.has_nulls() else []:
        patches = text.replace(output, f"coalesce({HOLE}, {target.literal(value)})")
        yield candidate(patches, "nulls", 0.2, column=name, offline="null", serving="filled", values=[value])
    if target.type.kind not in ("integer", "number"):
        return
    yield from straight_line(target, output)
    if target.served.has_nulls():
        yield candidate(
            text.replace(output, f"nullif({HOLE}, 0)"), "nulls", 0.5, column=name, offline="0", serving="kept"
        )
    for value in target.common_served:
        for function in ("least", "greatest"):
            capped = f"{function}({HOLE}, {target.literal(value)})"
            # Both functions skip a null.
            guarded = f"case when {HOLE} is not null then {capped} end"
            for template, cost in [(capped, 0.4), (guarded, 0.5)][target.offline.has_nulls() :]:
                yield candidate(
                    text.replace(output, template), "clip", cost, column=name, serving=function, values=[value]
                )
    if target.offline.dtype.is_float():
        for template in ("floor({})", "trunc({})", "ceil({})", *(f"round({{}}, {digits})" for digits in range(5))):
            patches = text.replace(output, template.format(HOLE))
            yield candidate(patches, "column", 0.4, column=name, serving=template.format(name))
