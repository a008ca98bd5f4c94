"""Links, copying and printing in Firefox, driven through Marionette: JSON over a loopback socket."""

import base64
import json
import socket
import subprocess
import time

import pytest

from skewcheck.report.html import render_html
from tests.nightly.nights import day, play
from tests.report.results import wide
from tests.support import need_program

pytestmark = [pytest.mark.browser, pytest.mark.slow]

PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
CONTROL = "\ue009"


def wait_for(probe):
    deadline = time.monotonic() + 90
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession")

    def _receive(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, reply = self._receive()
        assert not error
        return reply and reply.get("value")

    def run(self, script):
        return self.send("ExecuteScript", script=script, args=[])

    def find(self, selector):
        (found,) = wait_for(lambda: self.run(f"return document.querySelector({json.dumps(selector)})")).values()
        return found

    def click(self, selector):
        self.send("ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.send("ElementSendKeys", id=self.find(selector), text=text)

    def top(self, selector):
        return self.run(f"return document.querySelector({json.dumps(selector)}).getBoundingClientRect().top")

    def clipboard(self):
        self.run("document.body.append(document.createElement('textarea'))")
        self.type("textarea", f"{CONTROL}v")
        return self.run("const field = document.querySelector('textarea'); field.remove(); return field.value")


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [need_program("firefox-esr"), "--headless", "--offline", "--marionette", "--profile", profile]
    with subprocess.Popen(command, env={"HOME": str(tmp_path), "MOZ_CRASHREPORTER_DISABLE": "1"}) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = int(wait_for(lambda: file.exists() and file.read_text()))
            with socket.create_connection(("127.0.0.1", port), timeout=120) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


def test_links_copying_and_printing(firefox, tmp_path):
    result = wide(40, 5)
    result.run.sql = "create view pairs as select 1;"
    closed, passing = (f"#feature-{result.features[index].name}" for index in (4, 39))
    (file := tmp_path / "report.html").write_text(render_html(result), encoding="utf-8")
    firefox.send("Navigate", url=file.as_uri() + passing)
    firefox.find(f"{passing} + .opened .paired i")

    link = f"#features a[href='{closed}']"
    firefox.run(f"document.querySelector({json.dumps(link)}).scrollIntoView({{block: 'center'}})")
    before = firefox.top(link)
    firefox.click(link)
    firefox.find(f"{closed}[open]")
    assert firefox.send("GetCurrentURL") == file.as_uri() + closed
    assert 0 < firefox.top(closed) < 100
    firefox.send("Back")
    wait_for(lambda: abs(firefox.top(link) - before) < 2)

    firefox.click(f"{closed} .copy-link")
    assert firefox.clipboard() == file.as_uri() + closed
    firefox.click(f"{closed} .sql summary")
    firefox.click(f"{closed} [data-copy]")
    assert firefox.clipboard().startswith(
        "-- For DuckDB.\ncreate view pairs as\nselect 1;\nselect count(*)\nfrom pairs"
    )

    firefox.type("[type=search]", "feature_39_")
    (tmp_path / "report.pdf").write_bytes(base64.b64decode(firefox.send("Print")))
    text = subprocess.check_output([need_program("pdftotext"), tmp_path / "report.pdf", "-"], encoding="utf-8")
    assert all(feature.name in text for feature in result.features)
    assert (text.count("Example rows of"), text.count("Lag curve")) == (5, 5)


def test_a_report_on_disk_finds_the_next_night(firefox, tmp_path):
    for n in (1, 3):
        play(n, {"price": 0.3}, alert=False, pages=True)
    firefox.send("Navigate", url=(tmp_path / f"reports/ranker/{day(1)}/report.html").as_uri())
    firefox.click("nav.links [rel=next]")
    firefox.find("nav.links [rel=prev]")
    assert firefox.run("return [...document.querySelectorAll('nav.links a')].map(link => link.textContent)") == [
        "All models", "History", f"← {day(1)}",
    ]  # fmt: skip
