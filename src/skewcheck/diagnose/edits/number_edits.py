"""Candidate edits that need a number to be fitted: constants, factors, caps and defaults."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from sqlglot import exp

from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.context import HOUR
from skewcheck.diagnose.edits.candidates import (
    INEQUALITIES,
    Candidate,
    Facts,
    Family,
    Proposal,
    Target,
    candidate,
    number_steps,
    rounded,
    tidy,
)
from skewcheck.diagnose.edits.text import HOLE
from skewcheck.diagnose.edits.time_sql import UNITS
from skewcheck.diagnose.lag import TIME_STEPS
from skewcheck.diagnose.sql_lineage import Node


def fitted_numbers(target: Target, nodes: list[Node], facts: Facts) -> Iterator[Proposal]:
    """Yields edits that scale a source column, clip it, or fill it where it is missing."""
    if factor := _ratio(target):
        patches = target.text.replace_all(nodes, f"({HOLE} * {target.literal(factor)})")
        yield candidate(patches, "scale", 0.9, values=[tidy(factor)], **facts)
    events, column = target.events.get(facts.get("table", "")), facts["column"]
    if not (events and column in events.rows and target.may_quote(column)) or nodes[0].find_ancestor(exp.Predicate):
        return
    numbers, has_nulls = as_numbers(events.rows[column]), events.rows[column].has_nulls()
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return

    def make(function: str, value: float) -> Candidate:
        bound, beyond = target.literal(value), ">" if function == "least" else "<"
        # LEAST and GREATEST would turn a null into the bound.
        keeps_nulls = f"case when {HOLE} {beyond} {bound} then {bound} else {HOLE} end"
        patches = target.text.replace_all(nodes, keeps_nulls if has_nulls else f"{function}({HOLE}, {bound})")
        return candidate(patches, "clip", 0.8, serving=function, values=[tidy(value)], **facts)

    def filled(value: float) -> Candidate:
        patches = target.text.replace_all(nodes, f"coalesce({HOLE}, {target.literal(value)})")
        return candidate(patches, "nulls", 0.6, offline=column, serving="filled", values=[tidy(value)], **facts)

    if has_nulls:
        middle = sorted({rounded(value) for value in np.quantile(numbers, (0.1, 0.5, 0.9))})
        yield Family(filled, middle, number_steps(middle[len(middle) // 2], False))
    if numbers.min() < 0:
        yield make("greatest", 0.0)
    coarse = sorted({rounded(value) for value in np.quantile(numbers, (0.75, 0.95, 0.995))})
    yield Family(partial(make, "least"), coarse, number_steps(coarse[len(coarse) // 2], False))


def _typical(values: np.ndarray) -> float | None:
    """The value that most of them have, if there is one."""
    if len(values := values[np.isfinite(values)]) < 3:
        return None
    middle = float(np.median(values))
    if (near := np.isclose(values, middle, rtol=1e-4)).mean() <= 0.6:
        return None
    # As few digits as the values' own scatter allows.
    scatter = max(3 * float(np.median(np.abs(values[near] - middle))), 1e-10 * abs(middle))
    return next(short for digits in range(1, 18) if abs((short := rounded(middle, digits)) - middle) <= scatter)


def _ratio(target: Target) -> float | None:
    if target.type.kind not in ("integer", "number") or not target.may_quote(target.name):
        return None
    return _typical(as_numbers(target.served) / as_numbers(target.offline))


def straight_line(target: Target, output: Node) -> Iterator[Proposal]:
    """Yields the edit that multiplies a feature and adds to it, if one line goes through most of the wrong values."""
    offline, served = as_numbers(target.offline), as_numbers(target.served)
    slope = _typical(np.diff(served) / np.diff(offline)) if target.may_quote(target.name) else None
    if slope and (shift := _typical((served - slope * offline).round(3))) is not None:
        times = f" * {target.literal(slope)}" if slope != 1 else ""
        plus = f" {'+' if shift > 0 else '-'} {target.literal(abs(shift))}" if shift else ""
        patches = target.text.extend(output, times + plus)
        if times and not plus:
            yield candidate(patches, "scale", 1.5, column=target.name, values=[tidy(slope)])
        elif plus:
            yield candidate(patches, "column", 1.5, column=target.name, serving=target.name + times + plus)


def other_members(target: Target, test: exp.In) -> Iterator[Proposal]:
    """Yields a list of whole numbers, such as months or weekdays, with one fewer or with a neighbour more."""
    if target.lineage.origin(test.this) or not all(item.is_int for item in test.expressions):
        return
    now = [int(item.to_py()) for item in test.expressions]
    near = sorted({number + step for number in now for step in (-1, 1)} - {*now})
    for numbers in [*(sorted([*now, more]) for more in near), *([n for n in now if n != less] for less in now)]:
        spelt = ", ".join(map(str, numbers))
        if numbers:
            patches = target.text.replace(test, f"{target.text.of(test.this)} in ({spelt})")
            yield candidate(patches, "function", 0.5, offline=target.text.shown(test), serving=f"in ({spelt})")


def constants(target: Target, nodes: list[exp.Literal]) -> Iterator[Proposal]:
    """Yields the family of other values for one number, which may be written in several places."""
    first, now = nodes[0], float(nodes[0].name)
    if isinstance(first.parent, exp.Ordered) or not math.isfinite(now) or not first.meta:
        return
    around = first.parent.parent if isinstance(first.parent, exp.Neg) and first.parent.parent else first.parent
    sign = -1 if isinstance(first.parent, exp.Neg) else 1
    is_whole = first.is_int and not isinstance(around, exp.Binary | exp.Coalesce | exp.Least | exp.Greatest)
    facts = target.about(around) if isinstance(around, exp.Condition) else {}

    elapsed = around.this if isinstance(around, (*INEQUALITIES, exp.Between)) else None
    unit = UNITS.get(elapsed.text("unit").lower() or "day") if isinstance(elapsed, exp.DateDiff) and now > 1 else None
    if isinstance(around, exp.Sub) and first.is_int and target.kind(around.this) == "time":
        # A whole number is taken from a date as days.
        unit, is_whole = UNITS["day"], True
    shown = f"{'-' * (sign < 0)}{first.name}"
    if isinstance(around, exp.WindowSpec | exp.Limit):
        shown = f"limit {shown}" if isinstance(around, exp.Limit) else f"{shown} preceding"
    elif isinstance(around, exp.Binary | exp.Func) and not isinstance(around, exp.If | exp.Case):
        shown = f"{shown}, in {target.text.shown(around)}"
    is_seconds = now >= HOUR and now % HOUR == 0

    def make(value: float) -> Candidate:
        spelt = target.literal(float(value)) if first.is_int else repr(float(value))
        patches = target.text.replace_all(
            list(nodes),
            f"({spelt})" if (value < 0 and isinstance(around, exp.Sub)) or value < 0 > sign else spelt,
        )
        if unit:
            table = facts.get("table")
            return candidate(patches, "window_length", table=table, offline_seconds=now * unit, seconds=value * unit)
        return candidate(patches, "constant", offline=shown, values=[tidy(sign * float(value))], **facts)

    if isinstance(around, exp.Coalesce | exp.Nullif):
        return
    fitted = [sign * value for value in target.common_served if isinstance(value, int | float)]
    if ratio := _ratio(target):
        fitted += [rounded(now * ratio, 5), rounded(now / ratio, 5)]
    if (
        isinstance(around, exp.Add | exp.Sub)
        and target.type.kind in ("integer", "number")
        and target.may_quote(target.name)
    ):
        gap = _typical(as_numbers(target.served) - as_numbers(target.offline))
        fitted += [now + gap, now - gap] if gap else []
    if first.find_ancestor(exp.Exp, exp.Pow):
        # A half-life taken for a time constant, or the other way.
        fitted += [now * math.log(2), now / math.log(2)]
    scaled = [rounded(now * share, 2) for share in (0.1, 0.5, 0.8, 1.25, 2, 10)] if now else [0.5, 5, 20, 100]
    scaled = [max(1, round(value / HOUR)) * HOUR for value in scaled] if is_seconds else scaled
    coarse = {float(round(v) if is_whole else v) for v in (0, *scaled, *fitted, *([now - 1, now + 1] * first.is_int))}
    yield Family(make, sorted(coarse - {now}), TIME_STEPS if is_seconds else number_steps(now or 1, is_whole), now)
