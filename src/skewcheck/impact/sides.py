"""The rows of each side that the metrics are about, and the sample of whole requests that bounds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.dialect import Dialect
from skewcheck.join.accounting import COUNTED
from skewcheck.join.rows import Rows
from skewcheck.rules.impact import ImpactRules

DRAW_RANGE = 2**32
_STEPS = 2**18


def draw_of(dialect: Dialect, values: Sequence[str]) -> str:
    """A hash below `DRAW_RANGE` that is the same in every engine, and unrelated to that of `--sample`."""
    parts = (f"coalesce(cast({value} as string), '')" for value in values)
    return dialect.md5_prefix(" || '/' || ".join(["'impact'", *parts]))


@dataclass(frozen=True)
class Sides:
    offline: Rows
    serving: Rows | None
    """None for the whole offline population, which is paired with nothing."""
    request: list[str]
    drawn_by: list[str]
    most_rows: int
    """Neither side has more."""
    share: float = 1.0

    def sampled(self, comparison: Comparison, wanted: int, at_most: float = 1.0) -> "Sides":
        """Whole requests that hold up to `wanted` rows of a side, or one request if it alone holds more."""
        if self.most_rows <= wanted and at_most == 1:
            return self
        engine, dialect = comparison.engine, comparison.engine.dialect
        draw = draw_of(dialect, [dialect.quote(name) for name in self.drawn_by])
        step = f"cast(floor({draw} / {DRAW_RANGE // _STEPS}) as bigint)"

        def sizes(rows: Rows) -> np.ndarray:
            steps = f"(select {step} as step from {rows.select(self.drawn_by)} t)"
            found = engine.fetch(f"select step, count(*) as n from {steps} t group by step")
            return np.bincount(found["step"].to_numpy(), found["n"].to_numpy(), _STEPS)

        sides = [rows for rows in (self.offline, self.serving) if rows]
        held = np.cumsum(np.max(engine.each(sizes, sides), axis=0))
        steps = max(int(np.searchsorted(held, wanted, "right")), int(np.argmax(held > 0)) + 1)
        share = min(steps / _STEPS, at_most)
        if share == 1 or (at_most == 1 and held[steps - 1] == held[-1]):
            return self
        offline, *serving = (rows.where(f"{draw} < {round(share * DRAW_RANGE)}", self.drawn_by) for rows in sides)
        return replace(self, offline=offline, serving=serving[0] if serving else None, share=share)


def shared_requests(comparison: Comparison, rules: ImpactRules) -> Sides:
    """In ranking, each side's full list for the requests that both have. Otherwise the matched rows."""
    serving, offline = comparison.serving, comparison.offline
    request, drawn_by = _request(comparison, rules)
    if rules.task != "ranking":
        return Sides(offline.matched, serving.matched, request, drawn_by, comparison.matched_rows)
    served = _with_columns(serving.unique, offline.unique, request, comparison.key)
    known = _with_columns(offline.unique, serving.unique, request, comparison.key)
    both = [*request, *filter(None, [comparison.rules.variant])]
    most_rows = max(serving.counts.rows, offline.counts.rows) + serving.counts.rows * (COUNTED in known.types)
    if COUNTED in known.types:
        known = _for_each_variant(known, served, request, both[-1])
    elif offline.counts.unmatched:
        known = known.having_key_in(served.select(both), both)
    if serving.counts.unmatched:
        served = served.having_key_in(known.select(both), both)
    return Sides(known, served, request, drawn_by, most_rows)


def all_offline_requests(comparison: Comparison, rules: ImpactRules) -> Sides | None:
    """None where offline does not say which request a row belongs to."""
    offline, (request, drawn_by) = comparison.offline.unique, _request(comparison, rules)
    if not all(name in offline.types for name in request):
        return None
    if COUNTED in offline.types:
        offline = offline.where(COUNTED, [COUNTED])
    return Sides(offline, None, request, drawn_by, comparison.offline.counts.rows)


def _request(comparison: Comparison, rules: ImpactRules) -> tuple[list[str], list[str]]:
    """The columns of a request, and those to sample by."""
    key = [name for name in comparison.key if name != comparison.rules.variant]
    if rules.task != "ranking":
        # A few giant requests, such as shops, cannot be sampled fairly; their rows can.
        sample = comparison.sample.serving.head(comparison.sample.uniform)
        giants = sample.select(comparison.request).n_unique() * 100 < len(sample)
        return comparison.request, key if giants else comparison.request
    if not rules.group and len(key) < 2:
        raise SkewcheckError("Ranking needs `impact.group`: the columns that say which list a row is in.")
    sides = (comparison.serving.unique, comparison.offline.unique)
    on_both = all(name in side.types for name in rules.group for side in sides)
    request = comparison.request if rules.group and on_both else rules.group or key[:1]
    return request, request


def _with_columns(rows: Rows, other: Rows, names: Sequence[str], key: Sequence[str]) -> Rows:
    """A side that lacks the request's columns borrows them, which only its matched rows can."""
    lacking, dialect = [name for name in names if name not in rows.types], rows.dialect
    if not lacking:
        return rows
    borrowed = {name: (f"k.{dialect.quote(name)}", other.types[name]) for name in lacking}
    return rows.adding(borrowed, key, f"join {other.select([*key, *lacking])} k on {dialect.same_key(key, 't', 'k')}")


def _for_each_variant(offline: Rows, serving: Rows, request: Sequence[str], variant: str) -> Rows:
    """Offline's whole list, once for each variant that served the request."""
    dialect = offline.dialect
    served = f"(select distinct * from {serving.select([*request, variant])} t)"
    return offline.where(COUNTED, [COUNTED]).adding(
        {variant: (f"v.{dialect.quote(variant)}", serving.types[variant])},
        request,
        f"join {served} v on {dialect.same_key(request, 't', 'v')}",
    )
