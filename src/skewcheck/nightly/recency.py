"""What a check recalls of earlier dates, and what tells its serving log from theirs."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from skewcheck.common.text import digest
from skewcheck.health.usual import EarlierTraffic
from skewcheck.join.period import FIRST_REAL
from skewcheck.join.rows import OWN
from skewcheck.rules.model import UNNAMED, Rules

if TYPE_CHECKING:
    import polars as pl

    from skewcheck.join.joined import Joined

# A day's partition may hold a few requests from just after its midnight.
OVERRUN = dt.timedelta(hours=1)


@dataclass(frozen=True)
class Recalled:
    """What a check takes from the runs of earlier dates."""

    # Those that the previous run compared.
    features: Collection[str] = ()
    # None for a run that keeps no history, and so has no usual volume.
    traffic: Sequence[EarlierTraffic] | None = None
    # The date on which the log of each digest was checked.
    logs: Mapping[str, dt.date] = field(default_factory=dict)


NO_HISTORY = Recalled()


@dataclass(frozen=True)
class Recency:
    # Of the log's files, and of its times or rows. A run that shares one with an earlier run has no new rows.
    digests: tuple[str, ...] = ()
    # The source is named by `{date}`, and its rows end before that date.
    predates_run: bool = False


def measure_recency(joined: "Joined", undated: Rules, sample: "pl.DataFrame", now: dt.datetime) -> Recency:
    """`sample` is of the serving rows."""
    rules, log = joined.rules, joined.serving.logged
    # The same requests may well be replayed every day.
    has_history = rules.name != UNNAMED and not rules.serving.requests
    source = undated.serving
    by_date = "{date}" in f"{source.path} {source.where} {source.query} {source.table}" and not rules.period
    digests, predates_run, found = [], False, {}
    files = [(read.location, read.fingerprint) for read in joined.inputs if read.role == "serving"]
    if files and all(fingerprint for _, fingerprint in files):
        period = rules.period and rules.period.bounds(rules.date)
        digests.append(digest(files, rules.serving.table, rules.serving.query, rules.serving.where, period))
    if (has_history or by_date) and rules.time and rules.time in log.types:
        time = joined.engine.dialect.quote(rules.time)
        midnight = dt.datetime.combine(rules.date, dt.time(), ZoneInfo(rules.serving.timezone))
        start, grace, end = (int(moment.timestamp() * 1e6) for moment in (midnight, midnight + OVERRUN, now))
        found = joined.engine.row(
            f"select count({time}) as timed, max({time}) as newest, count(case when {time} < {start} then 1 end) "
            f"as earlier, max(case when {time} between {FIRST_REAL} and {end} then {time} end) as newest_real "
            f"from {log.select([rules.time])} t"
        )
    if found.get("timed"):
        digests.append(digest(found["timed"], found["newest"]))
        predates_run = by_date and found["newest"] < grace and found["earlier"] > found["timed"] / 2
        if found["newest_real"] and not by_date:
            # A log that has stopped still changes while its oldest rows expire.
            digests.append(digest(found["newest_real"]))
    elif has_history and not by_date and sample.height:
        # A table, or a file that is exported again, has only its rows to tell.
        plain = [name for name, type_ in sample.schema.items() if not (type_.is_nested() or name.startswith(OWN))]
        digests += [digest(joined.serving.counts.rows, sample[plain].hash_rows().sum())] if plain else []
    expects_rows = has_history and not rules.health.expects_no_traffic(rules.date)
    return Recency(tuple(digests) if expects_rows else (), predates_run)
