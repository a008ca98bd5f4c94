"""What a check recalls of earlier dates, and what tells its serving log from theirs."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from skewcheck.common.text import digest
from skewcheck.health.usual import EarlierTraffic
from skewcheck.rules.model import UNNAMED, Rules

if TYPE_CHECKING:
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
    # Of the log's files, and of its times. Two runs that share one checked the same rows.
    digests: tuple[str, ...] = ()
    # The source is named by `{date}`, and its rows end before that date.
    predates_run: bool = False


def measure_recency(joined: "Joined", undated: Rules) -> Recency:
    rules, log = joined.rules, joined.serving.logged
    # The same requests may well be replayed every day.
    has_history = rules.name != UNNAMED and not rules.serving.requests
    by_date = "{date}" in f"{undated.serving.path} {undated.serving.where} {undated.serving.query}" and not rules.period
    digests, predates_run = [], False
    files = [(read.location, read.fingerprint) for read in joined.inputs if read.role == "serving"]
    if has_history and files and all(fingerprint for _, fingerprint in files):
        period = rules.period and rules.period.bounds(rules.date)
        digests.append(digest(files, rules.serving.table, rules.serving.query, rules.serving.where, period))
    if (has_history or by_date) and rules.time and rules.time in log.types:
        time = joined.engine.dialect.quote(rules.time)
        midnight = dt.datetime.combine(rules.date, dt.time(), ZoneInfo(rules.serving.timezone))
        start, grace = (int(moment.timestamp() * 1e6) for moment in (midnight, midnight + OVERRUN))
        found = joined.engine.row(
            f"select count({time}) as timed, max({time}) as newest, count(case when {time} < {start} then 1 end) "
            f"as earlier from {log.select([rules.time])} t"
        )
        if found["timed"]:
            digests.append(digest(found["timed"], found["newest"]))
            predates_run = by_date and found["newest"] < grace and found["earlier"] > found["timed"] / 2
    return Recency(tuple(digests) if has_history else (), predates_run)
