"""JSON over HTTP, with a time-out and bounded retries. No error names a credential."""

import base64
import json
import os
import time
import urllib.error
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urlsplit

from skewcheck.errors import SkewcheckError
from skewcheck.rules.impact import ModelRules
from skewcheck.wording import plural

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# A 500 that outlasts the retries is how many servers say that the model raised.
_INPUT_STATUSES = {400, 422, 500}
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0


class RefusedError(Exception):
    """The server is up but would not take this body. The text is the server's, so it may quote the data."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the token and the data to a host that the rules do not name."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Client:
    def __init__(self, rules: ModelRules) -> None:
        self._rules, self._opener = rules, urllib.request.build_opener(_NoRedirects)
        parts = urlsplit(rules.url or "")
        self.path = parts.path.rstrip("/")
        self._address = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
        self._headers = {"Content-Type": "application/json"}
        self._secrets = [parts.query, unquote(parts.password or "")]
        if rules.token_env:
            token = os.environ.get(rules.token_env, "").strip()
            if not token or not token.isprintable():
                raise SkewcheckError(f"Set {rules.token_env} to the token of the model {rules.describe()}.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif parts.username:
            pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        self._secrets.append(self._headers.get("Authorization", "").partition(" ")[2])

    def call(self, path: str, body: Any = None, optional: bool = False) -> Any:
        """GET without a body, POST with one. An `optional` path that the server lacks gives None."""
        data = None if body is None else json.dumps(body, allow_nan=False, default=str).encode()
        request = urllib.request.Request(self._address._replace(path=path).geturl(), data, self._headers)
        tries = 0
        while True:
            status, asked_wait, said = None, "", ""
            try:
                with self._opener.open(request, timeout=self._rules.timeout.total_seconds()) as reply:
                    return json.load(reply)
            except urllib.error.HTTPError as error:
                with error:
                    status, asked_wait = error.code, error.headers.get("Retry-After", "")
                    said = error.read(2000).decode(errors="replace")
                fault = f"it answered with status {status}"
            except (OSError, HTTPException) as error:
                fault = self._redact(str(getattr(error, "reason", None) or error))
            except ValueError:
                raise SkewcheckError(f"The model {self._rules.describe()} did not answer in JSON.") from None
            tries += 1
            if tries > self._rules.retries or (status is not None and status not in _PASSING_STATUSES):
                break
            wait = int(asked_wait) if asked_wait.isdecimal() else _FIRST_WAIT * 2 ** (tries - 1)
            time.sleep(min(wait, _LONGEST_WAIT))
        if optional and status in (400, 404, 405, 501):
            return None
        if data and status in _INPUT_STATUSES:
            raise RefusedError(f"status {status}, {self._redact(said)}")
        raise SkewcheckError(
            f"Could not call the model {self._rules.describe()} in {plural(tries, 'attempt')}: {fault}. "
            "Check its `url` and `token_env`, or give it a longer `timeout` or smaller `batch_rows`."
        )

    def _redact(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text
