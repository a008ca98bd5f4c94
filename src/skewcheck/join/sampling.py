"""What a request is, and the one way to sample whole requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.log_format import BETWEEN_PARTS, POSITIONS
from skewcheck.engine.base import Engine
from skewcheck.engine.dialect import HASH_RANGE, Dialect, in_share
from skewcheck.join.rows import REQUEST, ROW, UNIT, Rows
from skewcheck.rules.model import Rules
from skewcheck.sources.table import LoggedSample

# A first key column with fewer values than this, such as a country, does not name a request.
FEW_VALUES = 50
# Rows are counted in this many ranges of positions, to find the share that holds a given number of them.
_STEPS = 2**18
_HEAD_ROWS = 50_000


@dataclass(frozen=True)
class Sampler:
    """Keeps the rows whose `by` columns hash into the lowest `share`. A smaller share is a subset of a larger one.

    The hash is MD5, as docs/scale.md promises: the same in every engine, and easy to compute in a service. The
    exception is `by=[ROW]`, `[REQUEST]` or `[UNIT]`, which already hold the engine's own, much faster, hash.
    Samples with different salts are independent.
    """

    by: Sequence[str]
    share: float = 1.0
    salt: str = ""

    def position(self, dialect: Dialect, values: Sequence[str] | None = None) -> str:
        """Returns SQL for a row's hash, below `POSITIONS`. `values` is SQL for the `by` columns, if not their names."""
        values = values or [dialect.quote(name) for name in self.by]
        if self._is_hashed:
            return f"cast(floor({values[0]} / {HASH_RANGE // POSITIONS}) as bigint)"
        parts = [f"coalesce(cast({value} as string), '')" for value in values]
        salted = [dialect.string(self.salt), *parts] if self.salt else parts
        return dialect.md5_prefix(f" || {dialect.string(BETWEEN_PARTS)} || ".join(salted))

    def holds(self, dialect: Dialect) -> str:
        """Returns SQL for whether a row is in the sample."""
        if self._is_hashed:
            return in_share(self.by[0], self.share)
        return f"{self.position(dialect)} < {round(self.share * POSITIONS)}"

    def keep(self, rows: Rows) -> Rows:
        return rows if self.share >= 1 else rows.where(self.holds(rows.dialect), self.by)

    @property
    def _is_hashed(self) -> bool:
        return len(self.by) == 1 and self.by[0] in (ROW, REQUEST, UNIT)


def sample(
    engine: Engine,
    sides: Sequence[Rows],
    by: Sequence[str],
    *,
    share: float = 1.0,
    requests: int | None = None,
    rows: int | None = None,
    salt: str = "",
) -> Sampler:
    """Returns the sampler of the largest share, up to `share`, that keeps within the limits on every side.

    `requests` limits the distinct values of `by`, and `rows` their rows. One request is kept however large it is.
    """
    sampler = Sampler(by, share, salt)
    position = sampler.position(engine.dialect)

    def share_of_requests(side: Rows) -> float:
        distinct = f"(select distinct * from {side.select(by)} t where {side.all_present(by)})"
        lowest = f"select {position} as p from {distinct} t order by p limit {requests}"
        found = engine.row(f"select max(p) as highest, count(p) as n from ({lowest}) t")
        return 1.0 if found["n"] < requests else float(found["highest"] + 1) / POSITIONS

    def rows_by_step(side: Rows) -> np.ndarray:
        steps = f"(select cast(floor({position} / {POSITIONS // _STEPS}) as bigint) as step from {side.select(by)} t)"
        found = engine.fetch(f"select least(step, {_STEPS - 1}) as step, count(*) as n from {steps} t group by 1")
        return np.bincount(found["step"].to_numpy(), found["n"].to_numpy(), _STEPS)

    if requests is not None:
        share = min(share, *engine.each(share_of_requests, sides))
    if rows is not None:
        held = np.cumsum(np.max(engine.each(rows_by_step, sides), axis=0))
        steps = max(int(np.searchsorted(held, rows, "right")), int(np.argmax(held > 0)) + 1)
        share = share if held[steps - 1] == held[-1] else min(share, steps / _STEPS)
    return replace(sampler, share=share)


def request_columns(engine: Engine, rules: Rules, serving: Rows, offline: Rows) -> list[str]:
    """Returns the columns that name a request: `impact.group`, else the key's first, else the first entity."""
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


def user_sample(
    engine: Engine, rules: Rules, serving: Rows, request: Sequence[str], logged: LoggedSample | None = None
) -> Sampler:
    """Returns the sampler that the rules' `sample` asks for, a share or a number of requests, within the log's own."""
    wanted = rules.sample
    by, most = (list(logged.by), logged.share) if logged else (_exact(rules, request), 1.0)
    if wanted is None or wanted == 1 or wanted >= POSITIONS / 2:
        return Sampler(by, most)
    if not by:
        raise SkewcheckError("`sample` needs a key, or an entity that both sides have, to choose rows by.")
    return (
        Sampler(by, min(wanted, most))
        if wanted < 1
        else sample(engine, [serving], by, share=most, requests=int(wanted))
    )


def logged_sample(rules: Rules, logged: LoggedSample | None, offline: Rows) -> LoggedSample | None:
    """Returns the log's sample if offline can be cut to it. Rows that are not paired need not be."""
    if logged is None or not (lacking := [name for name in logged.by if name not in offline.types]):
        return logged
    if rules.key and "offline" in rules.expected_sides:
        raise SkewcheckError(
            f"The log is a sample by {lacking[0]}, which the offline side lacks. Add that column, or set "
            "`expect: serving`."
        )
    return None


def keep_user_sample(engine: Engine, rules: Rules, rows: Rows, sampler: Sampler) -> Rows:
    """Rows with no request id are drawn singly: as one request they would all be left out, and their loss unseen."""
    if sampler.share == 1:
        return rows
    by, key, has_id = sampler.by, _exact(rules, rules.key), rows.all_present(sampler.by)
    if key and not set(by) <= set(key):
        by_key = replace(sampler, by=key).holds(rows.dialect)
        return rows.where(f"case when {has_id} then {sampler.holds(rows.dialect)} else {by_key} end", [*by, *key])
    kept, nameless = sampler.keep(rows.where(has_id, by)), rows.where(f"not ({has_id})", by)
    if not engine.count(f"(select * from {nameless.select(by)} t limit 1)"):
        return kept
    # These have no partner to stay with. With no time to tell equal rows apart, they are numbered.
    content = rows.hash_of(rows.types)
    copy = "0" if rules.time in rows.types else f"row_number() over (partition by {content} order by {content})"
    drawn = f"select *, {rows.dialect.hash(content, copy)} as {UNIT} from {nameless.select(rows.types)} t"
    is_drawn = replace(sampler, by=[UNIT]).holds(rows.dialect)
    return kept.plus(engine.store(f"select * from ({drawn}) t where {is_drawn}", "nameless"))


def _exact(rules: Rules, names: Sequence[str]) -> list[str]:
    """Returns the names less a time that is only near its partner's, which would put the two in different samples."""
    exact = ([name for name in each if name != _inexact_time(rules)] for each in (names, rules.key))
    return next(filter(None, exact), [])


def _inexact_time(rules: Rules) -> str | None:
    return rules.time if rules.match_within is not None else None
