"""Sending with a deadline and bounded retries. No message from here holds an address, which may be a secret."""

import base64
import math
import os
import re
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from skewcheck.errors import SkewcheckError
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
            reply = _within(timeout, attempt)
        # Whatever a client raises may quote the address, so only its kind is told.
        except Exception as error:
            problem = _describe(error, timeout)
        else:
            if reply.accepted:
                return
            problem = f"it answered {reply.status} {reply.word}".rstrip()
            if reply.status < 500 and reply.status not in (408, 429):
                raise DeliveryError(problem)
            pause = _seconds(reply.retry_after, pause)
        if waited + pause > MOST_WAIT_SECONDS:
            raise DeliveryError(f"{problem}, and asked for a wait of {duration(pause)}")
        if tries <= rules.retries:
            time.sleep(pause)
            waited += pause
    raise DeliveryError(f"{problem} ({rules.retries + 1} tries)" if rules.retries else problem)


def send(method: str, address: str, body: bytes, headers: Mapping[str, str], rules: AlertRules) -> None:
    """A user and password in the address go as basic authentication."""

    def attempt() -> Reply:
        parts, sent = urlsplit(address), dict(headers)
        login, _, host = parts.netloc.rpartition("@")
        if login:
            sent["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        request = urllib.request.Request(parts._replace(netloc=host).geturl(), body, sent, method=method)
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=rules.timeout.total_seconds()) as ok:
                return Reply(ok.status, accepted=True)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return Reply(refusal.code, accepted=False, retry_after=refusal.headers.get("Retry-After"))

    persist(attempt, rules)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST becomes a GET with no body, whose 200 would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _within(seconds: float, attempt: Callable[[], Reply]) -> Reply:
    """A socket's time-out is for each read, so it bounds neither a name look-up nor a reply that trickles."""
    future: Future[Reply] = Future()

    def work() -> None:
        try:
            future.set_result(attempt())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future.result(seconds)


def _seconds(retry_after: str | None, otherwise: float) -> float:
    try:
        asked = float(retry_after or "")
    except ValueError:
        return otherwise
    return asked if 0 <= asked < math.inf else otherwise


def _describe(error: Exception, timeout: float) -> str:
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, TimeoutError):
        return f"it did not answer within {duration(timeout)}"
    if isinstance(cause, ssl.SSLError):
        return f"the secure connection failed ({cause.reason})"
    reason = cause.strerror if isinstance(cause, OSError) else None
    return f"it could not be reached ({reason or type(cause).__name__})"
