"""What a log says of itself in the logger's own columns: its sample, the columns added to it, and the rows it lost."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, replace

from skewcheck.common.log_format import ADDED, COUNTS_ONLY, DROPPED, LOG_COLUMNS, SAMPLE, SAMPLE_BY, UNWRITTEN
from skewcheck.result.model import LostRows
from skewcheck.rules.model import Rules
from skewcheck.sources.raw import Load, RawTable
from skewcheck.sources.table import LoggedSample
from skewcheck.sources.types.parsers import as_micros


@dataclass(frozen=True)
class LogNotes:
    sample: LoggedSample | None = None
    lost: LostRows | None = None


def read_log_columns(
    load: Load, raw: RawTable, rules: Rules | None, filtered: Callable[[RawTable], str]
) -> tuple[RawTable, LogNotes]:
    """Returns the table without the logger's own columns and rows, and what they say of the rules' period.

    `filtered` gives a query for the rows that pass `where`. Losses are counted before it, as any row may carry them.
    """
    if not raw.types.keys() & LOG_COLUMNS:
        return raw, LogNotes()
    engine, in_period = load.engine, _in_period(load, raw, rules)

    def column(name: str, type_: str) -> str:
        return f"try_cast({name if name in raw.types else 'null'} as {type_})"

    is_note = f"coalesce({column(COUNTS_ONLY, 'boolean')}, false)"
    sums = {"dropped": column(DROPPED, "bigint"), "unwritten": column(UNWRITTEN, "bigint")}
    sums["written"] = f"cast(not {is_note} as int)"
    selected = ", ".join(f"coalesce(sum(if({in_period}, {sql}, 0)), 0) as {name}" for name, sql in sums.items())
    counts = engine.row(f"select {selected}, count_if({is_note}) as notes from {raw.rows} t")
    lost = LostRows(**{name: int(counts[name]) for name in sums})
    described = f"{column(SAMPLE, 'double')} as share, {column(SAMPLE_BY, 'string')} as request"
    kinds = engine.fetch(
        f"select distinct {described}, {column(ADDED, 'string')} as added from ({filtered(raw)}) t "
        f"where {in_period} and not {is_note}"
    ).rows()

    # A column that the service gave on any row is its own.
    added = [set(_columns(load, raw, names)) for _, _, names in kinds]
    rows = f"(select * from {raw.rows} t where not {is_note})" if counts["notes"] else raw.rows
    types = {name: type_ for name, type_ in raw.types.items() if name not in LOG_COLUMNS}
    parsed = {name: kind for name, kind in raw.parsed.items() if name in types}
    plain = replace(raw, rows=load.select(rows, raw.types, load.as_they_are(types)), types=types, parsed=parsed)
    samples = {(share, by) for share, by, _ in kinds if share is not None and share != 1}
    notes = LogNotes(_sample(load, raw, samples), lost if lost.dropped or lost.unwritten else None)
    return plain.with_incidental(set.intersection(*added) if added else ()), notes


def _in_period(load: Load, raw: RawTable, rules: Rules | None) -> str:
    if not (rules and rules.period and rules.time and rules.time in raw.types):
        return "true"
    dialect = load.engine.dialect
    time = as_micros(dialect, dialect.quote(rules.time), raw.types[rules.time], load.source.timezone)
    start, end = (int(bound.timestamp() * 1e6) for bound in rules.period.bounds(rules.date))
    # Rows lost just before midnight may be counted on a row from just after it.
    after = rules.period.margin // dt.timedelta(microseconds=1)
    return f"coalesce({time} >= {start} and {time} < {end + after}, true)"


def _columns(load: Load, raw: RawTable, names: str | None) -> list[str]:
    """Returns names that the logger joined by commas, as the table now has them."""
    renamed = (load.final_name(name) for name in (names or "").split(",") if name)
    return [raw.find(name) or name for name in renamed]


def _sample(load: Load, raw: RawTable, samples: set[tuple[float, str | None]]) -> LoggedSample | None:
    """Returns the smallest of the log's samples, which every larger one holds."""
    if not samples:
        return None
    requests = {tuple(_columns(load, raw, by)) for _, by in samples}
    if len(requests) > 1:
        ways = " and by ".join(sorted(", ".join(by) or "nothing" for by in requests))
        raise load.error(f"it was sampled by {ways}. Choose the rows of one kind with `period` or `where`.")
    by = requests.pop()
    if not by or not set(by) <= raw.types.keys() or not all(0 < share < 1 for share, _ in samples):
        raise load.error(f"{SAMPLE} must be a share above 0 and up to 1, and {SAMPLE_BY} must name its columns.")
    return LoggedSample(min(share for share, _ in samples), by)
