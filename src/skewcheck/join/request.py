"""What a request is, and the sample of whole requests that `--sample` keeps."""

from collections.abc import Sequence

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.rows import Rows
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
    key = sorted(rules.key, key=lambda name: name == _inexact_time(rules))
    if len(key) < 2:
        return key
    first = serving.select(key[:1])
    for limit in (f"limit {_HEAD_ROWS}", ""):
        values = f"(select distinct * from (select * from {first} t {limit}) head limit {FEW_VALUES})"
        if engine.count(values) == FEW_VALUES:
            return key[:1]
    return key


def sample_columns(rules: Rules, request: Sequence[str]) -> list[str]:
    """Never a time that is only near its partner's, which would put the two in different samples."""
    exact = ([name for name in names if name != _inexact_time(rules)] for names in (request, rules.key))
    return next(filter(None, exact), [])


def sample_share(engine: Engine, rules: Rules, serving: Rows, request: Sequence[str]) -> float:
    """`sample` is a share, or a number of requests; the latter gives the share that holds just that many."""
    wanted, request = rules.sample, sample_columns(rules, request)
    if wanted is None or wanted == 1 or wanted >= SAMPLE_RANGE / 2:
        return 1.0
    if not request:
        raise SkewcheckError("`sample` needs a key, or an entity that both sides have, to choose rows by.")
    if wanted < 1:
        return wanted
    requests = f"(select distinct * from {serving.select(request)} t where {serving.all_present(request)})"
    lowest = f"select {_position(serving, request)} as p from {requests} t order by p nulls last limit {int(wanted)}"
    found = engine.row(f"select max(p) as highest, count(p) as requests from ({lowest}) t")
    return 1.0 if found["requests"] < wanted else float(found["highest"] + 1) / SAMPLE_RANGE


def sampled(engine: Engine, rules: Rules, rows: Rows, request: Sequence[str], share: float) -> Rows:
    """Rows with no request id are drawn singly: as one request they would all be left out, and their loss unseen."""
    if share == 1:
        return rows
    by, key, below = sample_columns(rules, request), sample_columns(rules, rules.key), round(share * SAMPLE_RANGE)
    has_id = rows.all_present(by)
    if key and not set(by) <= set(key):
        position = f"case when {has_id} then {_position(rows, by)} else {_position(rows, key)} end"
        return rows.where(f"{position} < {below}", [*by, *key])
    kept, nameless = rows.where(f"{has_id} and {_position(rows, by)} < {below}", by), rows.where(f"not ({has_id})", by)
    if not engine.count(f"(select * from {nameless.select(by)} t limit 1)"):
        return kept
    # These have no partner to stay with. With no time to tell equal rows apart, they are numbered.
    content = rows.hash_of(rows.types)
    copy = "0" if rules.time in rows.types else f"row_number() over (partition by {content} order by {content})"
    drawn = f"select *, {rows.dialect.hash(content, copy)} as _sc_draw from {nameless.select(rows.types)} t"
    return kept.plus(engine.store(f"select * from ({drawn}) t where _sc_draw % {SAMPLE_RANGE} < {below}", "nameless"))


def _inexact_time(rules: Rules) -> str | None:
    return rules.time if rules.match_within is not None else None


def _position(rows: Rows, request: Sequence[str]) -> str:
    """The hash that docs/scale.md promises: the same in every engine, and easy to compute in a service."""
    dialect = rows.dialect
    parts = (f"coalesce(cast({dialect.quote(name)} as string), '')" for name in request)
    return dialect.md5_prefix(f" || {dialect.string(_BETWEEN_PARTS)} || ".join(parts))
