"""JSON over HTTP, with a time-out and bounded retries. No error names a credential."""

import json
import os
import time
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from skewcheck.errors import SkewcheckError
from skewcheck.http_calls import Response, asked_wait, basic_login, call, describe_silence, within
from skewcheck.rules.impact import ModelRules
from skewcheck.wording import plural

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# A 500 that outlasts the retries is how many servers say that the model raised.
_INPUT_STATUSES = {400, 422, 500}
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0


class RefusedError(Exception):
    """The server is up but would not take this body. The text is the server's, so it may quote the data."""


class Client:
    def __init__(self, rules: ModelRules) -> None:
        self._rules, self._address = rules, urlsplit(rules.url or "")
        self.path = self._address.path.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        self._secrets = [basic_login(rules.url or ""), self._address.query, unquote(self._address.password or "")]
        if rules.token_env:
            token = os.environ.get(rules.token_env, "").strip()
            if not token or not token.isprintable():
                raise SkewcheckError(f"Set {rules.token_env} to the token of the model {rules.describe()}.")
            self._headers["Authorization"] = f"Bearer {token}"
            self._secrets.insert(0, token)

    def call(self, path: str, body: Any = None, optional: bool = False) -> Any:
        """GET without a body, POST with one. An `optional` path that the server lacks gives None."""
        data = None if body is None else json.dumps(body, allow_nan=False, default=str).encode()
        response, tries = self._persist(self._address._replace(path=path).geturl(), data)
        if 200 <= response.status < 300:
            try:
                return json.loads(response.body)
            except ValueError:
                raise SkewcheckError(f"The model {self._rules.describe()} did not answer in JSON.") from None
        if optional and response.status in (400, 404, 405, 501):
            return None
        if data and response.status in _INPUT_STATUSES:
            raise RefusedError(f"status {response.status}, {self._redact(response.body.decode(errors='replace'))}")
        raise self._unreachable(tries, f"it answered with status {response.status}")

    def _persist(self, address: str, data: bytes | None) -> tuple[Response, int]:
        """The first response that is worth no further try, or else the last, and how many tries it took."""
        timeout = self._rules.timeout.total_seconds()
        attempt = partial(call, "POST" if data else "GET", address, data, self._headers, timeout, read=True)
        tries = 0
        while True:
            tries, pause = tries + 1, _FIRST_WAIT * 2**tries
            try:
                response = within(timeout, attempt)
            except Exception as error:
                if tries > self._rules.retries:
                    raise self._unreachable(tries, describe_silence(error, timeout)) from None
            else:
                if tries > self._rules.retries or response.status not in _PASSING_STATUSES:
                    return response, tries
                pause = asked_wait(response.retry_after, pause)
            time.sleep(min(pause, _LONGEST_WAIT))

    def _unreachable(self, tries: int, why: str) -> SkewcheckError:
        return SkewcheckError(
            f"Could not call the model {self._rules.describe()} in {plural(tries, 'attempt')}: {why}. "
            "Check its `url` and `token_env`, or give it a longer `timeout` or smaller `batch_rows`."
        )

    def _redact(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text
