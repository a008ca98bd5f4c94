"""The rows of each side that the metrics are about, and the sample of whole requests that bounds them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from skewcheck.common.errors import SkewcheckError
from skewcheck.compare.comparison import Comparison
from skewcheck.join.accounting import COUNTED
from skewcheck.join.rows import Rows
from skewcheck.join.sampling import Sampler, sample
from skewcheck.rules.impact import ImpactRules

# So that this sample is independent of `--sample`.
_SALT = "impact"
_GIANT_ROWS = 100


@dataclass(frozen=True)
class SideRows:
    offline: Rows
    serving: Rows | None
    """None for the whole offline population, which is paired with nothing."""
    request: list[str]
    sampler: Sampler
    most_rows: int
    """Neither side has more."""
    are_matched: bool = False
    """Whether every row is on both sides."""

    def sampled(self, comparison: Comparison, wanted: int, at_most: float = 1.0) -> "SideRows":
        """Returns whole requests that hold up to `wanted` rows of a side, or one request if it alone holds more."""
        if self.most_rows <= wanted and at_most == 1:
            return self
        sides = [rows for rows in (self.offline, self.serving) if rows]
        sampler = sample(comparison.engine, sides, self.sampler.by, share=at_most, rows=wanted, salt=self.sampler.salt)
        serving = self.serving and sampler.keep(self.serving)
        return replace(self, offline=sampler.keep(self.offline), serving=serving, sampler=sampler)


def shared_requests(comparison: Comparison, rules: ImpactRules) -> SideRows:
    """In ranking, each side's full list for the requests that both have. Otherwise the matched rows."""
    serving, offline = comparison.serving, comparison.offline
    request, sampler = _request(comparison, rules)
    if rules.task != "ranking":
        return SideRows(offline.matched, serving.matched, request, sampler, comparison.matched_rows, are_matched=True)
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
    return SideRows(known, served, request, sampler, most_rows)


def all_offline_requests(comparison: Comparison, rules: ImpactRules) -> SideRows | None:
    """None where offline does not say which request a row belongs to."""
    offline, (request, sampler) = comparison.offline.unique, _request(comparison, rules)
    if not all(name in offline.types for name in request):
        return None
    if COUNTED in offline.types:
        offline = offline.where(COUNTED, [COUNTED])
    return SideRows(offline, None, request, sampler, comparison.offline.counts.rows)


def _request(comparison: Comparison, rules: ImpactRules) -> tuple[list[str], Sampler]:
    """Returns the columns of a request, and how requests are sampled."""
    key = [name for name in comparison.key if name != comparison.rules.variant]
    if rules.task != "ranking":
        # A few giant requests, such as shops, cannot be sampled fairly; their rows can.
        rows = comparison.sample.serving.head(comparison.sample.uniform)
        are_giants = rows.select(comparison.request).n_unique() * _GIANT_ROWS < len(rows)
        return comparison.request, Sampler(key if are_giants else comparison.request, salt=_SALT)
    if not rules.group and len(key) < 2:
        raise SkewcheckError("Ranking needs `impact.group`: the columns that say which list a row is in.")
    sides = (comparison.serving.unique, comparison.offline.unique)
    on_both = all(name in side.types for name in rules.group for side in sides)
    request = comparison.request if rules.group and on_both else rules.group or key[:1]
    return request, Sampler(request, salt=_SALT)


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
