"""Moving between the overview, an index, nights and gate decisions in Chromium, from disk and from a static host."""

import datetime as dt
import shutil
import threading
from contextlib import chdir
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.nightly.nights import day
from tests.nightly.site import LAST, build_site

expect = pytest.importorskip("playwright.sync_api").expect

NIGHT = f"ranker/{day(LAST - 1)}/report.html"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("a site #1")):
        build_site()
    return folder


@pytest.fixture(params=["disk", "host"])
def root(request, folder):
    """The address of `folder`."""
    if request.param == "disk":
        yield folder.as_uri()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(browser):
    """The test fails on a script's error, or if a page loads anything but a list of pages."""
    page, errors = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.loaded = []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.is_navigation_request() or page.loaded.append(request.url))
    yield page
    page.close()
    assert not errors and all("/skewcheck-links.css?" in url for url in page.loaded)


def links(page):
    return page.locator("nav.links a")


def follow(page, words, ending):
    page.get_by_role("link", name=words).first.click()
    page.wait_for_url(lambda url: url.endswith(ending))


def test_from_the_overview_through_the_nights_and_back(page, root):
    page.goto(f"{root}/reports/index.html")
    expect(page.locator(".model h2 a")).to_have_text(["ranker", "search", "ads", "fraud model"])
    follow(page, "price", f"ranker/{day(LAST)}/report.html#feature-price")
    expect(links(page)).to_have_text(["All models", "History", f"← {day(LAST - 1)}"])
    follow(page, "←", f"{NIGHT}#feature-price")
    # This report was written before the next night and the gate, and the night before it was missed.
    expect(links(page)).to_have_text(
        ["All models", "History", "Gate, 3 decisions", f"← {day(LAST - 3)}", f"{day(LAST)} →"]
    )
    follow(page, "History", "ranker/index.html")
    follow(page, "All models", "reports/index.html")
    follow(page, "fraud model", "fraud%20model/index.html")
    expect(links(page)).to_have_text(["All models"])


def test_gate_decisions_lead_to_each_other_and_to_their_evidence(page, root):
    gate = f"gate/{day(LAST - 1)}"
    page.goto(f"{root}/reports/{NIGHT}")
    follow(page, "Gate, 3 decisions", f"{gate}/report.html")
    follow(page, "Earlier decision", f"{gate}/earlier/2/report.html")
    follow(page, "Earlier decision", f"{gate}/earlier/1/report.html")
    expect(links(page)).to_have_text(["All models", "History", f"Check of {day(LAST - 1)}", "Later decision →"])
    follow(page, "Check of", NIGHT)
    follow(page, "History", "ranker/index.html")
    expect(page.locator("#gate .badge")).to_have_text(["Yes", "No", "No"])
    page.locator("#gate").get_by_role("link", name="price").click()
    page.wait_for_url(f"**/{NIGHT}#feature-price")


def test_what_is_sent_alone_links_only_to_what_came_with_it(page, root, folder):
    sent = folder / "sent"
    shutil.copytree(folder / "reports/ranker", sent / "model", dirs_exist_ok=True)
    shutil.copytree((folder / "reports" / NIGHT).parent, sent / str(day(LAST - 1)), dirs_exist_ok=True)
    shutil.copy(folder / "reports" / NIGHT, sent)
    page.goto(f"{root}/sent/report.html", wait_until="networkidle")
    assert not page.loaded and not page.locator("a:not([href^='#'])").count()
    page.goto(f"{root}/sent/{day(LAST - 1)}/report.html", wait_until="networkidle")
    assert page.loaded and not page.locator("a:not([href^='#'])").count()
    page.goto(f"{root}/sent/model/{day(LAST)}/report.html")
    expect(links(page)).to_have_text(["History", f"← {day(LAST - 1)}"])


def test_a_list_of_pages_can_link_nowhere_else(page, folder):
    shutil.copytree((folder / "reports" / NIGHT).parent, night := Path(str(day(LAST - 1))))
    pages = f"index.html //127.0.0.1/{day(LAST)}/report.html ../{day(1)}/report.html"
    Path("skewcheck-links.css").write_text(f':root {{ --skewcheck-model: "{pages}"; }} body {{ display: none; }}')
    page.goto((night / "report.html").resolve().as_uri())
    expect(links(page)).to_have_text(["History"])
    expect(page.locator("h1")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_the_newest_nights_are_in_view_and_the_chart_is_whole(page, folder, scheme):
    page.emulate_media(color_scheme=scheme)
    for name in ("index.html", "ranker/index.html"):
        page.goto((folder / "reports" / name).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    newest = page.locator("#map tr", has_text="price").locator("td").first
    expect(newest).to_have_attribute("title", f"{day(LAST)}: fail, 30% of rows differ")
    expect(newest).to_be_in_viewport(ratio=1)
    chart = page.locator("#gap svg:visible")
    chart.scroll_into_view_if_needed()
    expect(chart).to_be_in_viewport(ratio=1)
    assert chart.evaluate("svg => parseFloat(getComputedStyle(svg).fontSize) * svg.getScreenCTM().a") >= 10
    assert page.locator("#runs .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_pages_that_nothing_rewrites_stop_looking_green(page, folder):
    passes = page.locator(":is(h1, h2) .badge.pass:visible")
    for days_later, count in ((0, 1), (3, 0)):
        page.clock.set_fixed_time(dt.datetime.now(dt.UTC) + dt.timedelta(days=days_later))
        for name in ("index.html", "fraud model/index.html"):
            page.goto((folder / "reports" / name).as_uri())
            expect(passes).to_have_count(count)
    expect(page.locator("h1 .badge:visible")).to_have_text("Overdue")
