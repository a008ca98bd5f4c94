"""The rules of one check, as typed and validated settings."""

import datetime as dt
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import ByteSize, Field, PrivateAttr, ValidationInfo, field_serializer, field_validator, model_validator

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.alerts import AlertRules, HistoryRules
from skewcheck.rules.base import Duration, Location, Names, Section, Share
from skewcheck.rules.evidently import EvidentlyRules
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.rules.features import FeatureRules, matches
from skewcheck.rules.gate import GateRules
from skewcheck.rules.health import HealthRules
from skewcheck.rules.impact import ImpactRules
from skewcheck.rules.sides import OfflineSource, ServingSource
from skewcheck.rules.source import Zone
from skewcheck.rules.spark import SparkRules

UNNAMED = "adhoc"
SMALLEST_MEMORY_LIMIT = 500_000_000
DEFAULT_FEATURE_RULES = FeatureRules.model_construct()


def _yesterday() -> dt.date:
    return dt.datetime.now(dt.UTC).date() - dt.timedelta(days=1)


class Period(Section):
    """`length` back from the end of the run's date, or from `start` to `end`."""

    length: Duration = dt.timedelta(days=1)
    start: dt.datetime | None = None
    end: dt.datetime | None = None
    timezone: Zone = "UTC"
    margin: Duration = dt.timedelta(hours=1)

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"length": "1d" if value == "day" else value} if isinstance(value, str) else value

    def bounds(self, date: dt.date) -> tuple[dt.datetime, dt.datetime]:
        """The start and the end, in UTC, for a run of that date."""

        def zoned(moment: dt.datetime) -> dt.datetime:
            return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(self.timezone))

        if self.start and not self.end:
            end = zoned(self.start) + self.length
        else:
            end = zoned(self.end or dt.datetime.combine(date + dt.timedelta(days=1), dt.time()))
        start = zoned(self.start) if self.start else end - self.length
        return start.astimezone(dt.UTC), end.astimezone(dt.UTC)


class RunRules(Section):
    """What names a run and where its news goes: enough to report that the rest is unusable."""

    # With the length in it, the pattern would take a thirtieth of a short run to compile.
    name: Annotated[str, Field(pattern=r"^\w[\w .-]*$", max_length=100)] = UNNAMED
    date: dt.date = Field(default_factory=_yesterday)
    reports: Location = "reports"
    out: Location | None = None
    alerts: AlertRules | None = None
    history: HistoryRules = Field(default_factory=HistoryRules)
    features: dict[str, FeatureRules] = {}
    _named_after: Path | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _can_be_written_down(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if _holds_non_text(value):
                raise ValueError(
                    f"`{key}` holds a character that is not text. Write text with a backslash in single quotes"
                )
        return given

    @model_validator(mode="after")
    def _note_file(self, info: ValidationInfo) -> Self:
        self._named_after = (info.context or {}).get("named_after")
        return self

    @property
    def named_after(self) -> Path | None:
        """The rules file, if it gives no `name`."""
        return self._named_after

    @field_serializer("features", when_used="json")
    def _keep_overrides(self, features: dict[str, FeatureRules]) -> dict[str, Any]:
        """A setting that is back at its default still overrides an earlier entry, when `explain` reads it again."""
        return {pattern: entry.model_dump(mode="json", exclude_unset=True) for pattern, entry in features.items()}

    @property
    def home(self) -> Path:
        """The folder of all runs of this name."""
        return Path(self.reports) / self.name

    @property
    def folder(self) -> Path:
        """The folder of this run's outputs."""
        return Path(self.out) if self.out else self.home / self.date.isoformat()

    def for_column(self, name: str) -> FeatureRules:
        settings = {
            field: getattr(entry, field)
            for pattern, entry in self.features.items()
            if matches(name, pattern)
            for field in entry.model_fields_set
        }
        return DEFAULT_FEATURE_RULES.model_copy(update=settings) if settings else DEFAULT_FEATURE_RULES


class Rules(RunRules):
    serving: ServingSource
    offline: OfflineSource
    key: Names = []
    match_within: Duration | None = None
    expect: Literal["both", "serving", "offline"] | None = None
    min_coverage: Share = 0.95
    time: str | None = None
    period: Period | None = None
    variant: str | None = None
    fallback: str | None = None
    entities: Names = []
    segments: Names = []
    ignore: Names = []
    accepted: Location | None = None
    examples: Annotated[int, Field(ge=0, le=100)] = 5
    sample: Annotated[float, Field(gt=0)] | None = None
    engine: Literal["duckdb", "spark"] = "duckdb"
    memory_limit: ByteSize | None = None
    spill_folder: Location | None = None
    spark: SparkRules = Field(default_factory=SparkRules)
    impact: ImpactRules | None = None
    health: HealthRules = Field(default_factory=HealthRules)
    gate: GateRules | None = None
    experiment: ExperimentRules | None = None
    evidently: EvidentlyRules | None = None

    @model_validator(mode="before")
    @classmethod
    def _times_online_reads(cls, given: Any) -> Any:
        """Feast's online store holds the values of now, so its requests need no time of their own."""
        serving = given.get("serving") if isinstance(given, dict) else None
        return {"time": "replayed_at", **given} if isinstance(serving, dict) and serving.get("feast") else given

    @field_validator("serving", "offline", "key", mode="before")
    @classmethod
    def _is_not_blank(cls, value: Any) -> Any:
        """An unset shell variable would have the working folder read, or the rows left unpaired."""
        text = value.get("path") if isinstance(value, dict) else value
        if isinstance(text, str) and not text.strip():
            raise ValueError("it is empty. Is a variable not set? Give a value, or leave it out")
        return value

    @field_validator("sample", mode="before")
    @classmethod
    def _read_sample(cls, value: Any) -> Any:
        return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_timed = any(part.needs_time for part in self.offline.all_parts)
        allows_lag = any(entry.max_lag for entry in self.features.values())
        needs = {
            "match_within": (self.match_within is not None, ["key", "time"]),
            "period": (self.period, ["time"]),
            "a recomputed offline side": (self.offline.recomputed, ["key", "time"] if is_timed else ["key"]),
            "a replay": (self.serving.requests, ["key"]),
            "max_lag": (allows_lag and self.offline.recomputed, ["time"]),
        }
        for what, (asked, keys) in needs.items():
            if asked and (lacking := [key for key in keys if not getattr(self, key)]):
                raise ValueError(f"{what} needs `{'` and `'.join(lacking)}`")
        moments = [self.date, self.period.start, self.period.end] if self.period else [self.date]
        # Spans are added to them, and must stay within the calendar.
        if not all(1000 <= moment.year <= 9000 for moment in moments if moment):
            raise ValueError("check the year in `date` or `period`")
        if self.sample and not (self.key or self.entities):
            raise ValueError("sample needs `key` or `entities` to choose rows by")
        if self.sample and self.sample > 1 and not self.sample.is_integer():
            raise ValueError("sample is a share up to 1, or a whole number of requests")
        if allows_lag and not self.offline.recomputed:
            raise ValueError("max_lag needs an offline side with `sql`, `python`, `feast`, `as_of` or `histories`")
        if self.memory_limit is not None and self.memory_limit < SMALLEST_MEMORY_LIMIT:
            raise ValueError("memory_limit is at least 500MB; write it with its unit")
        return self

    @property
    def expected_sides(self) -> list[Literal["serving", "offline"]]:
        expect = self.expect or ("serving" if self.offline.recomputed or self.serving.requests else "both")
        return ["serving", "offline"] if expect == "both" else [expect]

    @property
    def falls_back_by_variant(self) -> bool:
        """Whether `fallback` reads the variant, as where fallback rows are logged under a name of their own."""
        return bool(self.variant and self.fallback and self.variant.casefold() in self.fallback.casefold())

    @property
    def checks_health(self) -> bool:
        """A look at two files says nothing of the service unless it is asked to. Nor does a replay."""
        return (self.name != UNNAMED and not self.serving.requests) or "health" in self.model_fields_set

    @property
    def follows_date(self) -> bool:
        """Whether another date would check other rows."""
        return bool(self.period and not (self.period.start or self.period.end)) or self.dated() != self

    def require_dates(self) -> None:
        if not self.follows_date:
            raise SkewcheckError("Every date would check the same rows. Put {date} in a source, or set `period: day`.")

    def roles(self) -> list[str]:
        """The columns that are never features."""
        sections = [self.impact, self.health, self.gate, self.experiment]
        named = [name for section in sections if section for name in section.roles()]
        return [*self.key, *filter(None, [self.time, self.variant]), *named]

    def ignores(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self.ignore)

    def before_replay(self) -> Self:
        """These rules with a replay's requests as the log, for steps that need only their times."""
        if not self.serving.requests:
            return self
        return self.model_copy(update={"serving": self.serving.requests, "key": [], "variant": None, "fallback": None})

    def dated(self) -> Self:
        """These rules with the run's date in place of every `{date}`."""
        filled: Self = _fill_date(self, self.date.isoformat())
        return filled


def _holds_non_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_non_text, [*value, *value.values()] if isinstance(value, dict) else value))
    return isinstance(value, str) and any(sign == "\0" or "\ud800" <= sign <= "\udfff" for sign in value)


def _fill_date(value: Any, date: str) -> Any:
    if isinstance(value, str):
        return value.replace("{date}", date)
    if isinstance(value, Section):
        return value.model_copy(
            update={field: _fill_date(getattr(value, field), date) for field in value.model_fields_set}
        )
    if isinstance(value, dict):
        return {key: _fill_date(item, date) for key, item in value.items()}
    return [_fill_date(item, date) for item in value] if isinstance(value, list) else value
