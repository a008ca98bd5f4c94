"""Who hears of a run, and what is kept of it."""

import re
from datetime import date, timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from skewcheck.rules.base import Duration, Location, Section


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("write the name of an environment variable, such as SLACK_WEBHOOK_URL, and not its value")
    return name


def _public_address(address: str) -> str:
    if not re.fullmatch(r"https?://[^\s<>|/][^\s<>|]*", address):
        raise ValueError("write an address that starts with https:// or http:// and has no spaces")
    if "@" in urlsplit(address).netloc or re.search(r"[?#]", address):
        raise ValueError("leave out the password, and anything from ? or #, since the rules are copied into results")
    return address.rstrip("/")


Variable = Annotated[str, AfterValidator(_variable_name)]
Address = Annotated[str, AfterValidator(_public_address), Field(max_length=1000)]
Days = Annotated[Duration, Field(ge=timedelta(days=1))]


class Mute(Section):
    reason: Annotated[str, Field(min_length=1)]
    until: date


class SlackRules(Section):
    webhook_env: Variable = "SLACK_WEBHOOK_URL"
    examples: bool = False


class WebhookRules(Section):
    url_env: Variable
    token_env: Variable | None = None
    every_run: bool = False
    examples: bool = False


class PrometheusRules(Section):
    textfile: Location | None = None
    pushgateway: Address | None = None
    pushgateway_env: Variable | None = None

    @model_validator(mode="after")
    def _has_a_destination(self) -> Self:
        if not (self.textfile or self.pushgateway or self.pushgateway_env):
            raise ValueError("give `textfile`, `pushgateway` or `pushgateway_env`")
        if self.pushgateway and self.pushgateway_env:
            raise ValueError("give only one of `pushgateway` and `pushgateway_env`")
        if self.textfile and not self.textfile.endswith(".prom"):
            raise ValueError("`textfile` must end in .prom, or the collector will not read it")
        return self


class AlertRules(Section):
    slack: SlackRules | None = None
    webhook: WebhookRules | None = None
    prometheus: PrometheusRules | None = None
    base_url: Address | None = None
    level: Literal["warn", "fail"] = "fail"
    remind_after_days: Annotated[int, Field(ge=1)] | None = 7
    timeout: Annotated[Duration, Field(gt=timedelta(0), le=timedelta(minutes=1))] = timedelta(seconds=10)
    retries: Annotated[int, Field(ge=0, le=5)] = 3

    @model_validator(mode="before")
    @classmethod
    def _read_bare_receivers(cls, value: object) -> object:
        """`slack:` with nothing after it asks for the defaults; it must not mean no Slack."""
        if not isinstance(value, dict):
            return value
        return value | {key: {} for key in ("slack", "webhook", "prometheus") if value.get(key, {}) is None}


class HistoryRules(Section):
    keep: Days | None = None
    keep_reports: Days | None = None
    trend_runs: Annotated[int, Field(ge=2, le=90)] = 14
