"""What a request is, and the sample of whole requests that `--sample` keeps."""

from collections.abc import Sequence

from skewcheck.compare.rows import Rows
from skewcheck.engine.base import Engine
from skewcheck.errors import SkewcheckError
from skewcheck.rules.model import Rules

FEW_VALUES = 50
SAMPLE_RANGE = 2**32
_HEAD_ROWS = 50_000
# The unit separator, which ids do not hold.
_BETWEEN_PARTS = "\x1f"


def request_columns(engine: Engine, rules: Rules, serving: Rows, offline: Rows) -> list[str]:
    group = rules.impact.group if rules.impact else []
    for names in (group, [] if rules.key else rules.entities[:1]):
        if names and all(name in serving.types and name in offline.types for name in names):
            return list(names)
    if len(rules.key) < 2:
        return list(rules.key)
    first = serving.select(rules.key[:1])
    for limit in (f"limit {_HEAD_ROWS}", ""):
        values = f"(select distinct * from (select * from {first} t {limit}) head limit {FEW_VALUES})"
        if engine.count(values) == FEW_VALUES:
            return rules.key[:1]
    return list(rules.key)


def sample_share(engine: Engine, wanted: float | None, serving: Rows, request: Sequence[str]) -> float:
    """`wanted` is a share, or a number of requests; the latter gives the share that holds just that many."""
    if wanted is None or wanted == 1:
        return 1.0
    if not request:
        raise SkewcheckError("`sample` needs a key, or an entity that both sides have, to choose rows by.")
    if wanted < 1:
        return wanted
    requests = f"(select distinct * from {serving.select(request)} t)"
    lowest = f"select {_position(serving, request)} as p from {requests} t order by p nulls last limit {int(wanted)}"
    found = engine.row(f"select max(p) as highest, count(p) as requests from ({lowest}) t")
    return 1.0 if found["requests"] < wanted else float(found["highest"] + 1) / SAMPLE_RANGE


def sampled(rows: Rows, request: Sequence[str], share: float) -> Rows:
    if share == 1:
        return rows
    return rows.where(f"{_position(rows, request)} < {round(share * SAMPLE_RANGE)}", request)


def _position(rows: Rows, request: Sequence[str]) -> str:
    """The hash that docs/scale.md promises: the same in every engine, and easy to compute in a service."""
    dialect = rows.dialect
    parts = (f"coalesce(cast({dialect.quote(name)} as string), '')" for name in request)
    return dialect.md5_prefix(f" || {dialect.string(_BETWEEN_PARTS)} || ".join(parts))
