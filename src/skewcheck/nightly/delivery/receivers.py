"""One function for each kind of receiver. Each raises `SkewcheckError` with a clause that says what went wrong."""

import json
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewcheck.common.files import write_text
from skewcheck.common.http import Response
from skewcheck.nightly.delivery.http import address_in, deliver, secret, send, undelivered
from skewcheck.rules.alerts import AlertRules, PrometheusRules, SlackRules, WebhookRules

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


def send_to_slack(message: dict[str, Any], slack: SlackRules, rules: AlertRules) -> None:
    from slack_sdk.webhook import WebhookClient

    # The client logs errors that can quote the address, and its own retries would wait as long as Slack asks.
    unheard = logging.Logger("slack", logging.CRITICAL)
    timeout = int(rules.timeout.total_seconds()) + 1
    client = WebhookClient(address_in(slack.webhook_env), timeout=timeout, retry_handlers=[], logger=unheard)

    def attempt() -> Response:
        reply = client.send_dict(message)
        wait = next((value for name, value in reply.headers.items() if name.lower() == "retry-after"), None)
        return Response(reply.status_code, wait, reply.body.strip().encode())

    response = deliver(attempt, rules)
    # An unknown address is redirected to a web page, which also answers 200.
    if (response.status, response.body) != (200, b"ok"):
        word = response.body.decode() if re.fullmatch(rb"[a-z_]{1,40}", response.body) else ""
        raise undelivered(response, word or "but not as a Slack webhook does" * response.succeeded)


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
