"""What a healthy service looks like in its log: each rule is "not beyond this threshold for this long"."""

from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from skewcheck.rules.base import Duration, Section, Share

FIVE_MINUTES = timedelta(minutes=5)
Percentile = Annotated[float, Field(gt=0, lt=100)]
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_WEEKDAYS = get_args(Weekday)


class VolumeRules(Section):
    min_share: Share = 0.5
    max_times: Annotated[float, Field(gt=1)] = 3
    for_: Duration = Field(default=timedelta(hours=1), alias="for")
    max_gap: Duration = timedelta(minutes=10)
    since: date | None = None


class FallbackRules(Section):
    min_personalised: Share = 0.9
    for_: Duration = Field(default=FIVE_MINUTES, alias="for")


class FreshnessRules(Section):
    column: str
    max_lag: Duration = timedelta(minutes=10)
    percentile: Percentile = 50
    for_: Duration = Field(default=FIVE_MINUTES, alias="for")


class LatencyRules(Section):
    column: str
    unit: Literal["s", "ms", "us", "ns"] = "ms"
    objective: Duration = timedelta(milliseconds=100)
    percentile: Percentile = 99
    for_: Duration = Field(default=FIVE_MINUTES, alias="for")


def _as_list(value: Any) -> Any:
    return [{"column": e} if isinstance(e, str) else e for e in (value if isinstance(value, list) else [value])]


def _as_days(value: Any) -> Any:
    def day(given: Any) -> Any:
        text = str(given).lower()
        with suppress(ValueError):
            return date.fromisoformat(text)
        if weekday := next((name for name in _WEEKDAYS if text in (name, name[:3])), None):
            return weekday
        raise ValueError(f"{given} is neither a weekday, such as saturday, nor a date, such as 2026-12-25")

    return list(map(day, value if isinstance(value, list) else [value]))


def _on_or_off(value: Any) -> Any:
    return (None if value is False else {}) if isinstance(value, bool) else value


class HealthRules(Section):
    volume: Annotated[
        VolumeRules | None, BeforeValidator(_on_or_off, json_schema_input_type=VolumeRules | bool | None)
    ] = Field(default_factory=VolumeRules)
    fallback: Annotated[
        FallbackRules | None, BeforeValidator(_on_or_off, json_schema_input_type=FallbackRules | bool | None)
    ] = Field(default_factory=FallbackRules)
    freshness: Annotated[
        list[FreshnessRules],
        BeforeValidator(_as_list, json_schema_input_type=list[FreshnessRules | str] | FreshnessRules | str),
    ] = []
    latency: Annotated[
        list[LatencyRules],
        BeforeValidator(_as_list, json_schema_input_type=list[LatencyRules | str] | LatencyRules | str),
    ] = []
    no_traffic: Annotated[
        list[Weekday | date], BeforeValidator(_as_days, json_schema_input_type=list[Weekday | date] | Weekday | date)
    ] = []

    def expects_no_traffic(self, day: date) -> bool:
        return day in self.no_traffic or _WEEKDAYS[day.weekday()] in self.no_traffic

    def roles(self) -> list[str]:
        """Columns that describe the service, not features."""
        return [*(rule.column for rule in self.freshness), *(rule.column for rule in self.latency)]
