"""Sending with a deadline and bounded retries. No message from here holds an address, which may be a secret."""

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from skewcheck.errors import SkewcheckError
from skewcheck.http_calls import asked_wait, call, describe_silence, within
from skewcheck.rules.alerts import AlertRules
from skewcheck.wording import duration

FIRST_PAUSE_SECONDS = 1.0
# Asked to wait longer than this in all, a run gives up and leaves the alert for the next.
MOST_WAIT_SECONDS = 90.0


class DeliveryError(SkewcheckError):
    """A message did not arrive."""


@dataclass(frozen=True)
class Reply:
    status: int
    accepted: bool
    retry_after: str | None = None
    # The receiver's reason, where it is known to hold no secret.
    word: str = ""


def secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise DeliveryError(f"the environment variable {variable} is not set")
    return value


def address_in(variable: str) -> str:
    address = secret(variable)
    if not re.fullmatch(r"https?://[!-~]+", address):
        raise DeliveryError(f"{variable} does not hold an address that starts with https:// or http://")
    return address


def persist(attempt: Callable[[], Reply], rules: AlertRules) -> None:
    """Try until the receiver accepts, refuses for good, or the retries are spent."""
    timeout, waited = rules.timeout.total_seconds(), 0.0
    for tries in range(1, rules.retries + 2):
        pause = FIRST_PAUSE_SECONDS * 2 ** (tries - 1)
        try:
            reply = within(timeout, attempt)
        except Exception as error:
            problem = describe_silence(error, timeout)
        else:
            if reply.accepted:
                return
            problem = f"it answered {reply.status} {reply.word}".rstrip()
            if reply.status < 500 and reply.status not in (408, 429):
                raise DeliveryError(problem)
            pause = asked_wait(reply.retry_after, pause)
        if waited + pause > MOST_WAIT_SECONDS:
            raise DeliveryError(f"{problem}, and asked for a wait of {duration(pause)}")
        if tries <= rules.retries:
            time.sleep(pause)
            waited += pause
    raise DeliveryError(f"{problem} ({rules.retries + 1} tries)" if rules.retries else problem)


def send(method: str, address: str, body: bytes, headers: Mapping[str, str], rules: AlertRules) -> None:
    def attempt() -> Reply:
        response = call(method, address, body, headers, rules.timeout.total_seconds(), read=False)
        return Reply(response.status, 200 <= response.status < 300, response.retry_after)

    persist(attempt, rules)
