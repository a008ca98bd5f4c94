from types import SimpleNamespace

import pytest

from tests.nightly.receivers import HOOK, Receiver


@pytest.fixture
def receiver(monkeypatch):
    """A server that the Slack and webhook variables point at, in place of any real ones."""
    server = Receiver()
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("SLACK_WEBHOOK_URL", server.address + HOOK)
    monkeypatch.setenv("HOOK_URL", f"{server.address}/hook")
    yield server
    server.close()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits between retries, recorded and not slept."""
    waits = []
    monkeypatch.delenv("SLACK_WEBHOOK_URL", raising=False)
    monkeypatch.setattr("skewcheck.common.http.time", SimpleNamespace(sleep=waits.append))
    return waits
