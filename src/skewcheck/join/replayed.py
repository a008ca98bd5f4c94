"""The serving side made now, by sending past requests through the serving code."""

import datetime as dt
import io
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import polars as pl

from skewcheck.common.errors import NoDataError, SkewcheckError, suggestion
from skewcheck.common.text import listed
from skewcheck.engine.base import Engine
from skewcheck.join.align import align
from skewcheck.join.common_type import Reader, common_type
from skewcheck.join.parts import same_values, selected
from skewcheck.join.period import Window
from skewcheck.join.rows import OWN, Rows
from skewcheck.join.sampling import Sampler, keep_user_sample, request_columns, user_sample
from skewcheck.result.base import as_value
from skewcheck.result.model import Input
from skewcheck.result.replay import FailedRequests, Replay
from skewcheck.rules.model import Rules
from skewcheck.rules.source import Source
from skewcheck.sources.load import load_source
from skewcheck.sources.raw import COMPANIONS, Load, folded
from skewcheck.sources.table import Table

# In the replayed rows, the request's own columns start with this. The others are what the service returned.
SENT = "request."
MOST_REASONS, MOST_KEYS = 5, 3


@dataclass(frozen=True)
class Sent:
    """The requests as they were sent, one row for each key."""

    table: Table
    key: Sequence[str]
    # The columns that the service did not return; and those, with any that it returned unchanged.
    passed: Collection[str]
    as_sent: Collection[str]

    def unchanged_in(self, engine: Engine, offline: Sequence[Table]) -> set[str]:
        """Returns the `passed` columns that no offline table gives other values. They would always match."""
        dialect, sent, unchanged = engine.dialect, self.table, set(self.passed)
        for table in offline:
            differs = dict[str, str]()
            for name in unchanged.intersection(table.types).difference(self.key):
                if (common := common_type(sent.types[name], table.types[name])) is None:
                    unchanged.remove(name)
                    continue
                ours, theirs = (
                    Reader(dialect, side.timezone).value(f"{alias}.{dialect.quote(name)}", side.types[name], common)
                    for alias, side in (("r", sent), ("p", table))
                )
                differs[name] = f"count(case when ({ours}) is distinct from ({theirs}) then 1 end) as n{len(differs)}"
            if differs and set(self.key) <= table.types.keys():
                on = same_values(dialect, self.key, sent.types, "p", table.types)
                pairs = f"{sent.relation} r join {table.relation} p on {on}"
                found = engine.row(f"select {', '.join(differs.values())} from {pairs}")
                unchanged -= {name for name, count in zip(differs, found.values(), strict=True) if count}
        return unchanged


@dataclass(frozen=True)
class Replayed:
    # The rules, with the served rows as the frame of `serving`.
    rules: Rules
    sent: Sent
    # The columns that are no features: how the requests were stored, and the time of each of Feast's values.
    incidental: frozenset[str]
    # None where the rows are those that a run saved.
    summary: Replay | None
    sampler: Sampler | None
    inputs: Sequence[Input]


def replayed(engine: Engine, rules: Rules, window: Window | None, progress: Callable[[str], None]) -> Replayed:
    """Returns the served rows. Nothing is called if `serving.frame` holds those of an earlier replay."""
    rows, summary, sampler, inputs = rules.serving.frame, None, None, list[Input]()
    if rows is None:
        assert rules.serving.requests
        table = load_source(engine, rules.serving.requests, "serving.requests")
        requests, sampler = _choose(engine, rules, table, window)
        rows, summary = _send(engine, rules, requests, progress)
        inputs = table.inputs
    sent = rows.select(pl.selectors.starts_with(SENT)).rename(lambda name: name.removeprefix(SENT))
    # A key and a time that come back as JSON text are no longer what was sent.
    own = {folded(name) for name in sent.columns if name in (*rules.key, rules.time)}
    returned = rows.select(pl.col(n) for n in rows.columns if not n.startswith(SENT) and folded(n) not in own)
    by_folded = {folded(name): name for name in returned.columns}
    passed = [name for name in sent.columns if folded(name) not in by_folded]
    as_sent = [n for n in sent.columns if n in passed or sent[n].equals(returned[by_folded[folded(n)]])]
    key = [name for name in rules.key if name in sent.columns]
    once = Source(frame=sent.unique(key, keep="first"), timezone=rules.serving.timezone)
    table = load_source(engine, once, "serving.requests")
    serving = rules.serving.model_copy(update={"frame": pl.DataFrame([*sent.select(passed), *returned])})
    times = [name for name in returned.columns if rules.serving.feast and name.endswith(COMPANIONS)]
    return Replayed(
        rules.model_copy(update={"serving": serving}),
        Sent(table, key, passed, as_sent),
        frozenset(times),
        summary,
        sampler,
        inputs,
    )


def _choose(engine: Engine, rules: Rules, table: Table, window: Window | None) -> tuple[pl.DataFrame, Sampler]:
    """Returns the requests in the period and the sample, oldest first, so that no other is sent."""
    dialect, spelling = engine.dialect, {folded(name): name for name in [*rules.entities, *rules.roles()]}
    names = {name: spelling.get(folded(name), name) for name in table.types if name not in table.incidental}
    names |= {name: name for name in table.incidental if name in table.types and name in spelling.values()}
    if not (key := [name for name in rules.key if name in names.values()]):
        raise SkewcheckError(
            f"`key` names {listed(rules.key)}, which `serving.requests` lacks. {suggestion(rules.key[0], table.types)}"
        )
    table = selected(engine, table, {new: dialect.quote(old) for old, new in names.items()})
    rules = rules.model_copy(update={"key": key, "fallback": None, "variant": None})
    group = rules.impact.group if rules.impact else []
    chosen_by = [name for name in dict.fromkeys([*key, *group, rules.time]) if name and name in table.types]
    common = align(dialect, rules, table, table).serving.types
    reader = Reader(dialect, table.timezone)
    columns = {n: (reader.value(dialect.quote(n), table.types[n], common[n]), common[n]) for n in chosen_by}
    whole = {f"{OWN}{n}": (dialect.quote(name), type_) for n, (name, type_) in enumerate(table.types.items())}
    rows = Rows.reading(dialect, table.relation, columns | whole)
    rows = window.inside(rows) if window else rows
    sampler = user_sample(engine, rules, rows, request_columns(engine, rules, rows, rows))
    order = [name for name in dict.fromkeys([rules.time, *key]) if name and name in columns]
    rows = keep_user_sample(engine, rules, rows, sampler)
    fetched = engine.fetch(f"select * from {rows.select([*order, *whole])} t").sort(order)
    requests = fetched.select(pl.col(held).alias(name) for held, name in zip(whole, table.types, strict=True))
    if requests.is_empty():
        cut = " in the period and the sample" if window or sampler.share < 1 else ""
        raise NoDataError(f"`serving.requests` has no rows{cut}, so nothing was replayed.")
    if table.timezone != "UTC":
        zoned = pl.selectors.datetime(time_zone=None).dt.replace_time_zone(
            table.timezone, ambiguous="earliest", non_existent="null"
        )
        requests = requests.with_columns(zoned)
    if rules.serving.feast and rules.time and rules.time not in requests.columns:
        requests = requests.with_columns(pl.lit(dt.datetime.now(dt.UTC)).alias(rules.time))
    return requests.fill_nan(None) if rules.serving.url else requests, sampler


def _send(
    engine: Engine, rules: Rules, requests: pl.DataFrame, progress: Callable[[str], None]
) -> tuple[pl.DataFrame, Replay]:
    from skewcheck.sources.computed.replay import Failure, replay
    from skewcheck.sources.readers.frames import from_records

    answers = replay(rules.serving, requests, progress)
    answered = [(place, row) for place, rows in enumerate(answers) if not isinstance(rows, Failure) for row in rows]
    places, rows = zip(*answered, strict=True)
    returned = pl.DataFrame(from_records(Load(engine, rules.serving, "serving"), rows))
    if taken := next((name for name in returned.columns if name.startswith(SENT)), None):
        raise SkewcheckError(f"{rules.serving.location} returns {taken}. Names that start with {SENT} are reserved.")
    frame = pl.DataFrame([*requests[list(places)].rename(lambda name: SENT + name), *returned])
    frame.write_parquet(saved := io.BytesIO())

    failed = {place: answer for place, answer in enumerate(answers) if isinstance(answer, Failure)}
    key, failures = [name for name in rules.key if name in requests.columns], []
    for reason, count in Counter(failure.reason for failure in failed.values()).most_common(MOST_REASONS):
        own = [place for place, failure in failed.items() if failure.reason == reason][:MOST_KEYS]
        keys = [{name: as_value(requests[place, name]) for name in key} for place in own]
        text = failed[own[0]].quote.removeprefix(": ")
        failures.append(FailedRequests(reason=reason, count=count, keys=keys, text=text or None))
    return frame, Replay(requests=requests.height, failed=len(failed), failures=failures, rows=saved.getvalue())


def constant_features(engine: Engine, sides: Sequence[Rows], names: Sequence[str]) -> list[str]:
    """Returns the features that have the same value, or none, in every row of each side."""
    varies = set[str]()
    for rows in sides if names else ():
        hashes = [rows.hash_of([name]) for name in names]
        tests = ", ".join(f"min({value}) <> max({value}) as v{n}" for n, value in enumerate(hashes))
        found = engine.row(f"select {tests} from {rows.select(names)} t")
        varies.update(name for name, differs in zip(names, found.values(), strict=True) if differs)
    return [name for name in names if name not in varies]
