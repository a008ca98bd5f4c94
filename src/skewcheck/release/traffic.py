"""The requests that the models are tested on."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

import numpy as np

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.log_format import POSITIONS
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.base import Engine
from skewcheck.impact.classes import Classes
from skewcheck.impact.fetch import RequestReader
from skewcheck.impact.labels import LabelTable
from skewcheck.impact.requests import Requests
from skewcheck.impact.sides import SideRows, shared_requests
from skewcheck.join.align import align
from skewcheck.join.columns import check_named_columns
from skewcheck.join.period import Window
from skewcheck.rules.model import Period, Rules
from skewcheck.sources.load import load_serving, load_sides


def zone_of(rules: Rules) -> str:
    """Returns the zone in which days begin and end."""
    return rules.period.timezone if rules.period else "UTC"


def latest_days(engine: Engine, rules: Rules, days: int, now: dt.datetime) -> Period:
    """Returns that many calendar days, back from that of the newest logged row whose label is due."""
    assert rules.time and rules.impact
    period = rules.period or Period()
    limit = (now - (rules.impact.labels.delay if rules.impact.labels else dt.timedelta())).timestamp() * 1e6
    if rules.period or "date" in rules.model_fields_set:
        limit = min(limit, Window.of(period, rules.date, rules.time).end)
    whole = rules.dated().before_replay().model_copy(update={"period": None})
    table = load_serving(engine, whole) if rules.serving.requests else load_sides(engine, whole).serving
    aligned = align(engine.dialect, whole, table, table)
    check_named_columns(whole, aligned, offline_is_known=False)
    time = engine.dialect.quote(rules.time)
    query = f"select max({time}) as newest from {aligned.serving.select([rules.time])} t where {time} < {int(limit)}"
    if (newest := engine.row(query)["newest"]) is None:
        raise SkewcheckError(
            f"`gate.last_days` found no serving row with a {rules.time} before "
            f"{dt.datetime.fromtimestamp(limit / 1e6, dt.UTC):%Y-%m-%d %H:%M} UTC, the latest that can be tested."
        )
    last = dt.datetime.fromtimestamp(newest // 1_000_000, ZoneInfo(period.timezone)).date()
    end = dt.datetime.combine(last + dt.timedelta(days=1), dt.time())
    return period.model_copy(update={"start": end - dt.timedelta(days=days), "end": end})


@dataclass(frozen=True)
class GateTraffic:
    comparison: Comparison
    reader: RequestReader
    sides: SideRows
    rows_before_cutoff: int
    sample: Requests
    share: float
    classes: Classes | None = None

    @classmethod
    def read(
        cls, comparison: Comparison, undated: Rules, now: dt.datetime, inputs: Sequence[str], others: Sequence[str]
    ) -> "GateTraffic":
        """`others` are read as segments, beside the time."""
        rules = comparison.rules.impact
        assert rules
        columns = list(dict.fromkeys([*others, *filter(None, [comparison.rules.time])]))
        reader = RequestReader(comparison, rules, now, LabelTable.load(comparison, undated, now), inputs, columns)
        sides = shared_requests(comparison, rules)
        whole = sides.request if rules.task == "ranking" else comparison.key
        request = [name for name in whole if name != comparison.rules.variant] or whole
        sides, early = _after_cutoff(comparison, _each_request_once(comparison, sides, request), request)
        sampled = sides.sampled(comparison, reader.room())
        return cls(comparison, reader, sides, early, _fetch(reader, sampled), sampled.sampler.share)

    def with_classes(self, classes: Classes) -> "GateTraffic":
        """Returns the traffic with its labels read as these classes, which only the models' scores can tell."""
        return replace(self, sample=classes.read(self.sample), classes=classes)

    def rest(self) -> Iterator[Requests]:
        """Yields what the sample leaves out, in parts of about its size."""
        assert self.sides.serving and self.classes
        sampler, step = self.sides.sampler, round(self.share * POSITIONS)
        for low in range(step, POSITIONS, step):
            inside = f"{sampler.position(self.comparison.engine.dialect)} between {low} and {low + step - 1}"
            offline, serving = (rows.where(inside, sampler.by) for rows in (self.sides.offline, self.sides.serving))
            yield self.classes.read(_fetch(self.reader, replace(self.sides, offline=offline, serving=serving)))


def _fetch(reader: RequestReader, sides: SideRows) -> Requests:
    rows = reader.fetch(sides)
    # The gate's models score them all, whichever model or variant served them.
    return replace(rows, variant=np.zeros_like(rows.variant), offline_score=None, serving_score=None)


def _each_request_once(comparison: Comparison, sides: SideRows, request: Sequence[str]) -> SideRows:
    """A request that several variants logged is still one case."""
    if (variant := comparison.rules.variant) is None or variant in request:
        return sides
    assert sides.serving
    dialect, both = comparison.engine.dialect, [*request, variant]
    names, named = dialect.names(request), dialect.quote(variant)
    first = comparison.engine.store(
        f"select {names}, min({named}) as {named} from {sides.serving.select(both)} t group by {names}",
        "first_variants",
    )
    offline, serving = (rows.having_key_in(first, both) for rows in (sides.offline, sides.serving))
    return replace(sides, offline=offline, serving=serving)


def _after_cutoff(comparison: Comparison, sides: SideRows, request: Sequence[str]) -> tuple[SideRows, int]:
    """A request goes whole if any of its rows is too early, or has no time to show that it is not."""
    rules, engine = comparison.rules, comparison.engine
    if rules.gate is None or (cutoff := rules.gate.training_cutoff) is None:
        return sides, 0
    assert rules.time and sides.serving
    micros = round((cutoff if cutoff.tzinfo else cutoff.replace(tzinfo=ZoneInfo(zone_of(rules)))).timestamp() * 1e6)
    early = sides.serving.where(f"coalesce({engine.dialect.quote(rules.time)} < {micros}, true)", [rules.time])
    seen = engine.store(f"select distinct * from {early.select(request)} t", "before_cutoff")
    count = engine.count(sides.serving.having_key_in(seen, request).select([]))
    offline, serving = (rows.lacking_key_in(seen, request) for rows in (sides.offline, sides.serving))
    return replace(sides, offline=offline, serving=serving), count
