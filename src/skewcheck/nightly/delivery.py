"""Sending to Slack, a webhook and Prometheus. No error from here holds an address, which may be a secret."""

import datetime as dt
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from skewcheck.common.errors import SkewcheckError, describe_error
from skewcheck.common.files import write_text
from skewcheck.common.http import Response, call, persist
from skewcheck.common.text import duration
from skewcheck.nightly.notifications import IncidentChange, Notification
from skewcheck.report.alerts import render_webhook, render_webhook_test
from skewcheck.report.slack import Sharer, render_slack, render_slack_test
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules, PrometheusRules, SlackRules, WebhookRules
from skewcheck.rules.model import RunRules

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

    from skewcheck.nightly.store import Store

TITLES = {"slack": "Slack", "webhook": "The webhook", "textfile": "The Prometheus textfile", "push": "The Pushgateway"}


@contextmanager
def noting(problems: list[str], receiver: str, then: str = "") -> Iterator[None]:
    """Adds a sentence to `problems` if the block fails, so that one receiver does not stop the others."""
    try:
        yield
    except Exception as error:
        problems.append(f"{TITLES[receiver]} was not reached: {describe_error(error).rstrip('.')}.{then}")


class Outgoing(NamedTuple):
    """What a run has to send."""

    rules: RunRules
    result: Result
    notifications: Mapping[str, Notification]
    # Whether there is a report to link to.
    linked: bool


class Delivery:
    """The sending of one run's alerts. The caller holds the lock of its `store`, if it has one."""

    def __init__(self, outgoing: Outgoing, store: "Store | None") -> None:
        self.rules, self._result, notifications, self.linked = outgoing
        self._alerts, self._store = self.rules.alerts or AlertRules(), store
        self._unsent, self._failures = dict(notifications), dict[str, list[str]]()
        # By incident, the model whose Slack message has told of it.
        self._told_with: dict[str, str] = {}
        self.problems: list[str] = []
        self.warnings: list[str] = []

    @property
    def result(self) -> Result:
        """The run's result, with what could not be delivered."""
        history = (self._result.history or History()).model_copy(update={"undelivered": list(self.problems)})
        return self._result.model_copy(update={"history": history}) if self.problems else self._result

    def tell_slack(self, others: Sequence["Delivery"]) -> None:
        """Also speaks for the `others` that have the same news for the same channel."""
        if not (self._alerts.slack and (notification := self._unsent["slack"]).is_due):
            return
        own = {change.fingerprint for change in notification.news if change.fingerprint}
        shared = {
            other: changes
            for other in others
            if other is not self and self._channel and other._channel == self._channel
            if (changes := [change for change in other._unsent["slack"].news if change.fingerprint in own])
        }
        sharers = [Sharer(other.rules, changes, other.linked) for other, changes in shared.items()]
        with self._sending("slack"):
            message = render_slack(
                self._result, self.rules, notification, linked=self.linked, sharers=sharers, told_with=self._told_with
            )
            send_to_slack(message, self._alerts.slack, self._alerts)
            self._acknowledge("slack", notification.news)
            for other, changes in shared.items():
                other._acknowledge("slack", changes)
                other._told_with |= {change.id: self.rules.name for change in changes}

    def tell_webhook(self) -> None:
        if (webhook := self._alerts.webhook) and (self._unsent["webhook"].is_due or webhook.every_run):
            with self._sending("webhook"):
                notification = self._unsent["webhook"]
                message = render_webhook(self._result, self.rules, notification, linked=self.linked)
                send_to_webhook(message, webhook, self._alerts)
                self._acknowledge("webhook", notification.news)

    def finish(self) -> None:
        """Sends the gauges, which tell whether the alerts arrived."""
        if self._alerts.slack and not self._unsent["slack"].is_due:
            # Another model's message may have told all that this one's could not.
            self._failures.pop("slack", None)
        self.problems += chain(*self._failures.values())
        result, store = self._result, self._store
        # Gauges tell how things stand now, which a run of an old date does not know.
        if not (result.history and result.history.later_date):
            success = store.last_success() if store else None if result.status == "error" else result.run.started
            self.problems += send_gauges(self.result, self._alerts, success)
        self.warnings += [] if self.problems else unready(self._alerts)

    @property
    def _channel(self) -> str:
        return os.environ.get(self._alerts.slack.webhook_env, "").strip() if self._alerts.slack else ""

    def _sending(self, receiver: str) -> AbstractContextManager[None]:
        then = " The next run will send this alert." if self._store and self._unsent[receiver].is_due else ""
        return noting(self._failures.setdefault(receiver, []), receiver, then)

    def _acknowledge(self, receiver: str, told: list[IncidentChange]) -> None:
        unsent, keys = self._unsent[receiver], {change.key for change in told}
        self._unsent[receiver] = unsent.only({change.key for change in unsent.news} - keys)
        if told and self._store and not self._store.acknowledge(receiver, keys):
            self.warnings.append("An alert was sent, but the history could not note that. The next run will repeat it.")


def send_alerts(deliveries: Sequence[Delivery]) -> None:
    for delivery in deliveries:
        delivery.tell_slack(deliveries)
    for delivery in deliveries:
        delivery.tell_webhook()
        delivery.finish()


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
