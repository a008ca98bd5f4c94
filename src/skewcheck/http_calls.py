"""One try at an HTTP call, for alerts and for models. Nothing said here holds an address, which may be a secret."""

import base64
import math
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from skewcheck.wording import duration

T = TypeVar("T")


@dataclass(frozen=True)
class Response:
    status: int
    retry_after: str | None
    body: bytes


def basic_login(address: str) -> str:
    """The user and password in an address, as basic authentication spells them. Empty if it has none."""
    return base64.b64encode(unquote(urlsplit(address).netloc.rpartition("@")[0]).encode()).decode()


def call(
    method: str, address: str, body: bytes | None, headers: Mapping[str, str], timeout: float, *, read: bool
) -> Response:
    """`read` is whether to wait for the response's body."""
    parts, sent = urlsplit(address), dict(headers)
    if login := basic_login(address):
        sent.setdefault("Authorization", f"Basic {login}")
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(public, body, sent, method=method)
    try:
        response = urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Response(response.status, response.headers.get("Retry-After"), response.read() if read else b"")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the token to another host, and turn a POST into a GET whose 200 passes for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def within(seconds: float, attempt: Callable[[], T]) -> T:
    """A socket's time-out is for each read, so it bounds neither a name look-up nor a response that trickles."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(attempt())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future.result(seconds)


def asked_wait(retry_after: str | None, otherwise: float) -> float:
    try:
        asked = float(retry_after or "")
    except ValueError:
        return otherwise
    return asked if 0 <= asked < math.inf else otherwise


def describe_silence(error: Exception, timeout: float) -> str:
    """Whatever a client raises may quote the address, so only its kind is told."""
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, TimeoutError):
        return f"it did not answer within {duration(timeout)}"
    if isinstance(cause, ssl.SSLError):
        return f"the secure connection failed ({cause.reason})"
    reason = cause.strerror if isinstance(cause, OSError) else None
    return f"it could not be reached ({reason or type(cause).__name__})"
