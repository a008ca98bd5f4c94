"""HTTP calls with a deadline and bounded retries. Nothing said here holds an address, which may be a secret."""

import base64
import math
import os
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import duration


@dataclass(frozen=True)
class Response:
    # 0 where nothing answered; `silence` then says why.
    status: int
    retry_after: str | None = None
    body: bytes = b""
    silence: str = ""
    tries: int = 1
    # The pause before a further try, where that was too long to wait.
    refused_pause: float | None = None

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_worth_retrying(self) -> bool:
        return self.status in (0, 408, 429) or (self.status >= 500 and self.status != 501)


def basic_login(address: str) -> str:
    """The user and password in an address, as basic authentication spells them. Empty if it has none."""
    return base64.b64encode(unquote(urlsplit(address).netloc.rpartition("@")[0]).encode()).decode()


class Login:
    """The headers that carry a server's secrets, read from the environment. `owner` names the server in errors."""

    def __init__(self, address: str, token_env: str | None, headers_env: Mapping[str, str], owner: str) -> None:
        def secret(variable: str) -> str:
            if not (value := os.environ.get(variable, "").strip()) or not value.isprintable():
                raise SkewcheckError(f"Set {variable} to the token of {owner}.")
            return value

        parts, token = urlsplit(address), secret(token_env) if token_env else ""
        self.headers = {name: secret(variable) for name, variable in headers_env.items()}
        self._secrets = [token, *self.headers.values(), basic_login(address), parts.query]
        self._secrets += [unquote(parts.password or ""), *(v for _, v in parse_qsl(parts.query) if len(v) >= 8)]
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def redact(self, text: str) -> str:
        """Returns the server's text without any secret that it repeats."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def call(
    method: str,
    address: str,
    body: bytes | None,
    headers: Mapping[str, str],
    timeout: float,
    *,
    read: bool,
    opener: urllib.request.OpenerDirector | None = None,
) -> Response:
    """`read` is whether to wait for the response's body. Many calls share an `opener`, which is slow to make."""
    parts, sent = urlsplit(address), dict(headers)
    if login := basic_login(address):
        sent.setdefault("Authorization", f"Basic {login}")
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(public, body, sent, method=method)
    try:
        response = (opener or new_opener()).open(request, timeout=timeout)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Response(response.status, response.headers.get("Retry-After"), response.read() if read else b"")


def new_opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_NoRedirects)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would take the token to another host, and turn a POST into a GET whose 200 passes for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def persist(
    attempt: Callable[[], Response],
    timeout: float,
    retries: int,
    *,
    first_pause: float,
    longest_pause: float = math.inf,
    most_waiting: float = math.inf,
    before_each: Callable[[], None] = lambda: None,
) -> Response:
    """The first response that is worth no further try, or else the last. Pauses double, unless the server names one."""
    tries = 1
    before_each()
    while (response := _within(timeout, attempt)).is_worth_retrying and tries <= retries:
        pause = min(_asked_pause(response.retry_after, first_pause * 2 ** (tries - 1)), longest_pause)
        if pause > most_waiting:
            return replace(response, tries=tries, refused_pause=pause)
        time.sleep(pause)
        before_each()
        tries, most_waiting = tries + 1, most_waiting - pause
    return replace(response, tries=tries)


def _within(seconds: float, attempt: Callable[[], Response]) -> Response:
    """A socket's time-out is for each read, so it bounds neither a name look-up nor a response that trickles."""
    future: Future[Response] = Future()

    def work() -> None:
        try:
            future.set_result(attempt())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return future.result(seconds)
    except Exception as error:
        return Response(0, silence=_describe_silence(error, seconds))


def _asked_pause(retry_after: str | None, otherwise: float) -> float:
    try:
        asked = float(retry_after or "")
    except ValueError:
        return otherwise
    return asked if 0 <= asked < math.inf else otherwise


def _describe_silence(error: Exception, timeout: float) -> str:
    """Whatever a client raises may quote the address, so only its kind is told."""
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    if isinstance(cause, TimeoutError):
        return f"it did not answer within {duration(timeout)}"
    if isinstance(cause, ssl.SSLError):
        return f"the secure connection failed ({cause.reason})"
    reason = cause.strerror if isinstance(cause, OSError) else None
    return f"it could not be reached ({reason or type(cause).__name__})"
