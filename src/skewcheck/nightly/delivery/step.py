"""Telling every receiver in the rules. One that fails does not stop the others."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from skewcheck.common.errors import SkewcheckError, describe_error
from skewcheck.common.files import write_text
from skewcheck.nightly.delivery.http import address_in, secret
from skewcheck.nightly.delivery.receivers import push, send_to_slack, send_to_webhook, write_textfile
from skewcheck.nightly.news import News
from skewcheck.report.slack import render_slack, render_slack_test
from skewcheck.report.webhook import render_webhook, render_webhook_test
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules
from skewcheck.rules.model import RunRules

TITLES = {"slack": "Slack", "webhook": "The webhook", "textfile": "The Prometheus textfile", "push": "The Pushgateway"}


@contextmanager
def noting(problems: list[str], receiver: str, then: str = "") -> Iterator[None]:
    """Turn a failure to deliver into a sentence."""
    try:
        yield
    except Exception as error:
        problems.append(f"{TITLES[receiver]} was not reached: {describe_error(error).rstrip('.')}.{then}")


def send_news(
    result: Result,
    rules: RunRules,
    alerts: AlertRules,
    news: Mapping[str, News],
    *,
    linked: bool,
    settle: Callable[[str], None] | None,
) -> list[str]:
    """Returns what was not delivered. `settle` is called for each receiver that was; None where nothing is kept."""
    problems: list[str] = []
    for receiver, own in news.items():
        failures = len(problems)
        with noting(problems, receiver, " The next run will send this alert." if settle and own.worth_sending else ""):
            if receiver == "slack" and alerts.slack and own.worth_sending:
                send_to_slack(render_slack(result, rules, own, linked=linked), alerts.slack, alerts)
            elif receiver == "webhook" and alerts.webhook and (own.worth_sending or alerts.webhook.every_run):
                send_to_webhook(render_webhook(result, rules, own, linked=linked), alerts.webhook, alerts)
        if settle and own.worth_sending and len(problems) == failures:
            settle(receiver)
    return problems


def send_gauges(result: Result, alerts: AlertRules, last_success: dt.datetime | None) -> list[str]:
    problems: list[str] = []
    if prometheus := alerts.prometheus:
        from skewcheck.report.prometheus import render_prometheus

        if prometheus.textfile:
            with noting(problems, "textfile"):
                write_textfile(render_prometheus(result, last_success), prometheus.textfile)
        if prometheus.pushgateway or prometheus.pushgateway_env:
            with noting(problems, "push"):
                push(render_prometheus(result, last_success), {"check": result.name}, prometheus, alerts)
    return problems


def unready(alerts: AlertRules) -> list[str]:
    """Why an alert would not get through, said on the quiet nights before one is needed."""
    needs = [(address_in, alerts.slack.webhook_env)] if alerts.slack else []
    if webhook := alerts.webhook:
        needs += [(address_in, webhook.url_env), *([(secret, webhook.token_env)] if webhook.token_env else [])]
    problems = []
    for read, variable in needs:
        try:
            read(variable)
        except SkewcheckError as error:
            problems.append(f"Nothing had to be sent, but nothing could be: {error}.")
    return problems


def send_tests(rules: RunRules, alerts: AlertRules) -> Iterator[tuple[str, str | None]]:
    """Each receiver's title, and its problem if it has one. No real gauge is touched."""
    tests: dict[str, Callable[[], None]] = {}
    if slack := alerts.slack:
        tests["slack"] = lambda: send_to_slack(render_slack_test(rules), slack, alerts)
    if webhook := alerts.webhook:
        tests["webhook"] = lambda: send_to_webhook(render_webhook_test(rules), webhook, alerts)
    if prometheus := alerts.prometheus:
        from prometheus_client import CollectorRegistry

        if textfile := prometheus.textfile:
            tests["textfile"] = lambda: _write_beside(textfile)
        if prometheus.pushgateway or prometheus.pushgateway_env:
            tests["push"] = lambda: push(CollectorRegistry(), {"test": rules.name}, prometheus, alerts)
    for receiver, test in tests.items():
        problems: list[str] = []
        with noting(problems, receiver):
            test()
        yield TITLES[receiver], problems[0] if problems else None


def _write_beside(textfile: str) -> None:
    probe = Path(f"{textfile}.test")
    write_text(probe, "")
    probe.unlink()
