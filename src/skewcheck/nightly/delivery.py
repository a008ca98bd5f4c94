"""Sending to Slack, a webhook and Prometheus. No error from here holds an address, which may be a secret."""

import datetime as dt
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewcheck.common.errors import SkewcheckError, describe_error
from skewcheck.common.files import write_text
from skewcheck.common.http import Response, call, persist
from skewcheck.common.text import duration
from skewcheck.nightly.notifications import Notification
from skewcheck.report.alerts import render_webhook, render_webhook_test
from skewcheck.report.slack import render_slack, render_slack_test
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules, PrometheusRules, SlackRules, WebhookRules
from skewcheck.rules.model import RunRules

TITLES = {"slack": "Slack", "webhook": "The webhook", "textfile": "The Prometheus textfile", "push": "The Pushgateway"}


@contextmanager
def noting(problems: list[str], receiver: str, then: str = "") -> Iterator[None]:
    """Adds a sentence to `problems` if the block fails, so that one receiver does not stop the others."""
    try:
        yield
    except Exception as error:
        problems.append(f"{TITLES[receiver]} was not reached: {describe_error(error).rstrip('.')}.{then}")


def send_notification(
    receiver: str, notification: Notification, result: Result, rules: RunRules, *, linked: bool
) -> None:
    """Sends it if it is due. `linked` is whether there is a report to link to."""
    alerts = rules.alerts or AlertRules()
    if receiver == "slack" and alerts.slack and notification.is_due:
        send_to_slack(render_slack(result, rules, notification, linked=linked), alerts.slack, alerts)
    elif receiver == "webhook" and alerts.webhook and (notification.is_due or alerts.webhook.every_run):
        send_to_webhook(render_webhook(result, rules, notification, linked=linked), alerts.webhook, alerts)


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
    """Returns why an alert would not get through, so that this is known before one is needed."""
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


if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


def send_to_slack(message: dict[str, Any], slack: SlackRules, rules: AlertRules) -> None:
    headers, timeout = {"Content-Type": "application/json"}, rules.timeout.total_seconds()
    post = partial(
        call, "POST", address_in(slack.webhook_env), json.dumps(message).encode(), headers, timeout, read=True
    )
    response = deliver(post, rules)
    # An unknown address is redirected to a web page, which also answers 200.
    if (response.status, answer := response.body.strip()) != (200, b"ok"):
        word = answer.decode() if re.fullmatch(rb"[a-z_]{1,40}", answer) else ""
        raise undelivered(response, word or ("but not as a Slack webhook does" if response.status < 400 else ""))


def send_to_webhook(message: dict[str, Any], webhook: WebhookRules, rules: AlertRules) -> None:
    headers = {"Content-Type": "application/json"}
    if webhook.token_env:
        headers["Authorization"] = f"Bearer {secret(webhook.token_env)}"
    send("POST", address_in(webhook.url_env), json.dumps(message).encode(), headers, rules)


def write_textfile(registry: "CollectorRegistry", path: str) -> None:
    from prometheus_client import generate_latest

    write_text(Path(path), generate_latest(registry).decode())


def push(registry: "CollectorRegistry", group: dict[str, str], prometheus: PrometheusRules, rules: AlertRules) -> None:
    """Replaces the group, so that a feature which is gone leaves no gauge behind."""
    from prometheus_client import push_to_gateway

    def handler(url: str, method: str, timeout: float, headers: list[tuple[str, str]], data: bytes) -> Any:
        return lambda: send(method, url, data, dict(headers), rules)

    gateway = prometheus.pushgateway or address_in(str(prometheus.pushgateway_env))
    push_to_gateway(gateway, "skewcheck", registry, grouping_key=group, handler=handler)


# Asked to wait longer than this in all, a run gives up and leaves the alert for the next.
MOST_WAIT_SECONDS = 90.0


def secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise SkewcheckError(f"the environment variable {variable} is not set")
    return value


def address_in(variable: str) -> str:
    address = secret(variable)
    if not re.fullmatch(r"https?://[!-~]+", address):
        raise SkewcheckError(f"{variable} does not hold an address that starts with https:// or http://")
    return address


def deliver(attempt: Callable[[], Response], rules: AlertRules) -> Response:
    return persist(attempt, rules.timeout.total_seconds(), rules.retries, first_pause=1, most_waiting=MOST_WAIT_SECONDS)


def undelivered(response: Response, reason: str = "") -> SkewcheckError:
    """`reason` is the receiver's own, where it is known to hold no secret."""
    problem = response.silence or f"it answered {response.status} {reason}".rstrip()
    if response.refused_pause:
        return SkewcheckError(f"{problem}, and asked for a wait of {duration(response.refused_pause)}")
    return SkewcheckError(f"{problem} ({response.tries} tries)" if response.tries > 1 else problem)


def send(method: str, address: str, body: bytes, headers: Mapping[str, str], rules: AlertRules) -> None:
    response = deliver(partial(call, method, address, body, headers, rules.timeout.total_seconds(), read=False), rules)
    if not response.succeeded:
        raise undelivered(response)
