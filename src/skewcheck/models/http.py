"""JSON to and from a model's server. No error names a credential."""

import json
import os
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.http import basic_login, call, persist
from skewcheck.common.text import plural
from skewcheck.rules.model_source import ModelRules

# A 500 that outlasts the retries is how many servers say that the model raised.
_INPUT_STATUSES = {400, 422, 500}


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
        rules, address = self._rules, self._address._replace(path=path).geturl()
        timeout = rules.timeout.total_seconds()
        attempt = partial(call, "POST" if data else "GET", address, data, self._headers, timeout, read=True)
        response = persist(attempt, timeout, rules.retries, first_pause=0.25, longest_pause=30)
        if response.succeeded:
            try:
                return json.loads(response.body)
            except ValueError:
                raise SkewcheckError(f"The model {rules.describe()} did not answer in JSON.") from None
        if optional and response.status in (400, 404, 405, 501):
            return None
        if data and response.status in _INPUT_STATUSES:
            raise RefusedError(f"status {response.status}, {self._redact(response.body.decode(errors='replace'))}")
        why = response.silence or f"it answered with status {response.status}"
        raise SkewcheckError(
            f"Could not call the model {rules.describe()} in {plural(response.tries, 'attempt')}: {why}. "
            "Check its `url` and `token_env`, or give it a longer `timeout` or smaller `batch_rows`."
        )

    def _redact(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text
