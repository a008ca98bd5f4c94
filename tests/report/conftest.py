import datetime as dt

import polars as pl
import pytest

import skewcheck
from tests.report.results import MARKUP
from tests.support import need_program

NO_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def demo(demo_folder):
    return skewcheck.load(demo_folder / "reports/shop/2026-03-01")


@pytest.fixture(scope="session")
def marked_up():
    """A run whose name, key, segments, features and values are all markup."""
    rows = range(600)
    start = dt.datetime(2026, 3, 1)
    key, segment = f"key{MARKUP[0]}", f"segment{MARKUP[0]}"
    shared = {key: [f"{MARKUP[1]}{i}" for i in rows], "ts": [start + dt.timedelta(minutes=i) for i in rows]}
    offline = shared | {name: [MARKUP[i % 3] for i in rows] for name in MARKUP} | {f"absent{MARKUP[0]}": list(rows)}
    serving = shared | {name: [MARKUP[i % 3 + 3 * (i % 2)] for i in rows] for name in MARKUP}
    serving[segment] = [MARKUP[i % 2] for i in rows]
    result = skewcheck.check(pl.DataFrame(serving), pl.DataFrame(offline), key=[key], time="ts", segments=[segment])
    return result.model_copy(update={"name": MARKUP[1]})


# Playwright's event loop would break later tests that start their own, so it ends with the module.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = need_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)


@pytest.fixture
def show(browser, tmp_path):
    """Open HTML in the browser. The test fails if a page complains, opens a dialog or asks for anything."""
    contexts, trouble = [], []

    def show(html, fragment="", width=1280, **options):
        file = tmp_path / f"page{len(contexts)}.html"
        file.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(viewport={"width": width, "height": 720}, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or trouble.append(request.url))
        page.goto(file.as_uri() + fragment)
        return page

    yield show
    for context in contexts:
        context.close()
    assert not trouble
