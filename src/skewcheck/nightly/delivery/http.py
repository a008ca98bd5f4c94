"""Where an alert goes, and whether it arrived. No message from here holds an address, which may be a secret."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.http import Response, call, persist
from skewcheck.common.text import duration
from skewcheck.rules.alerts import AlertRules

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
