"""The page in headless Chromium. `show` fails a test on any console message, dialog or request."""

import duckdb
import pytest

from skewcheck.common.text import printable
from skewcheck.report.html import render_html
from skewcheck.report.page import anchor
from skewcheck.result.feature import Histogram
from skewcheck.result.finding import Finding
from tests.report.results import MARKUP, grouped, result_of, wide
from tests.support import check_sql

expect = pytest.importorskip("playwright.sync_api").expect

NAMES = "#features tr[data-status]:visible > th"
OURS = "img, u, svg[onload], [onerror], script:not(:last-child)"


def names(page):
    return page.locator(NAMES).all_inner_texts()


def test_the_first_screen_answers_the_reader_on_call(show, demo):
    page = show(demo.to_html())
    expect(page.locator("h1")).to_have_text("Fail 6 of 15 features are skewed, by 4 faults")
    tiles = page.locator(".tile")
    answers = dict(zip(tiles.locator("dt").all_text_contents(), tiles.locator("b").all_text_contents(), strict=True))
    assert list(answers) == ["Cost", "Fix first, of 4 faults", "Why", "Where", "Since"]
    assert answers["Cost"] == f"−{-demo.impact.metrics['mrr'].gap:.3f} MRR"
    assert (answers["Fix first, of 4 faults"], answers["Where"]) == ("price", "platform is ios")
    assert "100 times" in answers["Why"]
    assert answers["Since"].startswith("14:0")
    expect(page.locator("#findings li").first).to_contain_text("price is 100 times")
    expect(page.locator("#findings li").nth(2)).to_be_in_viewport(ratio=1)


def test_the_waterfall_runs_from_offline_to_serving(show, demo):
    page = show(demo.to_html())
    dots = page.locator(".waterfall circle").evaluate_all("dots => dots.map(dot => dot.cx.baseVal.value)")
    bars = page.locator(".waterfall line:is(.worse, .better)").evaluate_all(
        "bars => bars.map(bar => [bar.x1.baseVal.value, bar.x2.baseVal.value])"
    )
    assert [start for start, _ in bars] + dots[1:] == pytest.approx(dots[:1] + [end for _, end in bars], abs=0.2)
    price = (bars[0][1] - bars[0][0]) / (dots[1] - dots[0])
    assert price == pytest.approx(demo.feature("price").impact.share, abs=0.005)


def test_sorting_by_mouse_and_keyboard(show, demo):
    demo.features.remove(demo.feature("score"))
    demo.feature("rating").impact = None
    page = show(demo.to_html())
    everything = [feature.name for feature in demo.features]
    assert names(page) == everything
    page.get_by_role("button", name="Feature").click()
    assert names(page) == sorted(everything)
    page.keyboard.press("Enter")
    assert names(page) == sorted(everything, reverse=True)
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Feature")
    # As numbers: as text, 7.6% would come before 21%.
    page.get_by_role("button", name="Differs").click()
    assert [names(page)[at] for at in (0, 3, 5)] == ["offer_views_1h", "price", "member_avg_basket"]
    # The greatest loss first, and a feature with no figure last in both directions.
    page.get_by_role("button", name="MRR").click()
    assert (names(page)[0], names(page)[-1]) == ("price", "rating")
    page.keyboard.press("Space")
    assert names(page)[-2:] == ["price", "rating"]


def test_search_and_filters_combine(show, demo):
    page = show(demo.to_html())
    page.keyboard.press("/")
    page.keyboard.type("MEMBER_")
    assert sorted(names(page)) == sorted(f.name for f in demo.features if "member_" in f.name)
    page.get_by_label("Status", exact=True).select_option("Fail")
    assert sorted(names(page)) == sorted(f.name for f in demo.features if "member_" in f.name and f.status == "fail")
    expect(page.locator("output")).to_have_text("4 of 15")
    page.get_by_label("Type", exact=True).select_option("text")
    expect(page.locator("output")).to_have_text("Nothing matches")


def test_a_long_table_is_searched_whole_and_keeps_its_headings_and_the_focus(show):
    page = show(render_html(wide(200, 1)))
    assert len(names(page)) == 20
    page.get_by_role("searchbox").fill("feature_199_")
    assert names(page) == ["member_feature_199_last_30_days"]
    page.get_by_role("searchbox").fill("")
    page.locator("button.more").press("Enter")
    assert len(names(page)) == 200
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("member_feature_21_last_30_days")
    page.locator(NAMES).nth(150).scroll_into_view_if_needed()
    bar, heading = (page.locator(part).first.bounding_box() for part in (".bar", "#features thead th"))
    assert heading["y"] == pytest.approx(bar["height"], abs=1)


@pytest.mark.slow
def test_on_a_phone_one_of_a_thousand_passing_features_opens_its_own_chart(show):
    result = wide(1000, 3)
    feature = result.features[876]
    feature.histogram = Histogram(edges=[0, 1500, 3000], offline=[0.6, 0.4], serving=[0.3, 0.7])
    page = show(render_html(result), width=390)
    page.get_by_role("searchbox").fill("feature_876")
    page.get_by_role("link", name=feature.name).click()
    chart = page.locator(".opened figure")
    expect(chart).to_be_in_viewport(ratio=1)
    expect(chart.locator("figcaption")).to_have_text(f"Distributions of {feature.name}OfflineServing")
    rows = [text.split() for text in chart.locator("tbody tr").all_inner_texts()]
    assert rows == [["0", "to", "1,500", "60%", "30%"], ["1,500", "to", "3,000", "40%", "70%"]]
    widths = [bar.bounding_box()["width"] for bar in chart.locator("td i").all()]
    assert widths[0] == pytest.approx(2 * widths[1], abs=1)
    assert page.url.endswith(anchor(feature.name))
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_groups_stand_by_the_verdict_with_every_member(show):
    result = grouped(wide(100, 100), 60, 25, 15)
    page = show(render_html(result))
    expect(page.locator("#groups")).to_be_in_viewport()
    members = [group.locator(".small a").all_text_contents() for group in page.locator("#groups li").all()]
    assert members == [fault.features for fault in result.faults]
    page.get_by_role("link", name="15 features").click()
    expect(page.locator(".fault.current h3")).to_have_text(f"{result.faults[2].root} and 14 more")


def test_links_are_copied_the_address_follows_and_back_returns(show, demo):
    page = show(demo.to_html(), permissions=["clipboard-read"])
    address = page.url
    page.locator("#join").get_by_role("button", name="Copy link").click()
    assert page.evaluate("navigator.clipboard.readText()") == f"{address}#join"

    heading = page.locator("#feature-offer_views_1h h3")
    heading.click()
    assert page.url == f"{address}#feature-offer_views_1h"
    heading.click()
    assert page.url == address

    # This link opens a section above itself, which moves it down the page.
    heading.click()
    link = page.locator("#feature-offer_views_1h a[href^='#fault']")
    link.scroll_into_view_if_needed()
    before = link.bounding_box()["y"]
    link.click()
    expect(page.locator("#fault-offer_views_1h .diff")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(before, abs=1)
    page.go_forward()
    expect(page.locator("#fault-offer_views_1h .diff")).to_be_in_viewport()


def test_every_link_has_one_target(show, demo, marked_up):
    for result in (demo, marked_up):
        page = show(result.to_html())
        ids = page.locator("[id]").evaluate_all("found => found.map(element => element.id)")
        links = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
        assert len(ids) == len(set(ids))
        assert {f"#{anchor(feature.name)}" for feature in result.features} <= set(links) <= {f"#{id}" for id in ids}


def test_links_open_closed_packed_and_cut_off_features(show):
    result = wide(120, 80)
    html = render_html(result)
    closed, packed, passing = (result.features[index].name for index in (5, 79, 119))
    assert f'id="{anchor(packed)}"' not in html
    page = show(html, f"#{anchor(packed)}")
    expect(page.locator(f"#{anchor(packed)} .plot").first).to_be_in_viewport()
    page.locator("#features").get_by_role("link", name=closed).click()
    expect(page.locator(f"#{anchor(closed)} .plot").first).to_be_in_viewport()
    expect(show(html, f"#{anchor(passing)}").locator(f"#{anchor(passing)}")).to_be_in_viewport()


def test_markup_in_names_and_values_is_text(show, marked_up):
    page = show(marked_up.to_html())
    assert page.locator(OURS).count() == 0
    assert MARKUP[1] in page.title()
    shown = page.locator(NAMES).all_text_contents()
    assert {printable(name) for name in MARKUP} <= set(shown)
    assert f'"{MARKUP[0]}"' in page.locator(".values td").all_text_contents()
    assert "\u202e" not in page.locator("main").inner_text()
    page.locator("#features").get_by_role("link", name=MARKUP[3]).click()
    expect(page.locator(".feature.current h3")).to_have_text(MARKUP[3])
    expect(page.locator(".feature.current .facts")).to_be_in_viewport()


def test_copied_sql_counts_the_mismatches(show):
    result = check_sql(
        """select id, x "a<b & 'c'" from x([1, 9, 9, 4])""", """select id, x "a<b & 'c'" from x([1, 2, 3, 4])"""
    )
    page = show(result.to_html(), permissions=["clipboard-read"])
    page.get_by_text("SQL that counts the mismatches").click()
    page.get_by_role("button", name="Copy with").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    sql = page.evaluate("navigator.clipboard.readText()")
    assert sql.startswith("-- For DuckDB.\n")
    assert "\n    from source_1" in sql
    assert duckdb.connect().execute(sql).fetchall() == [(2,)]


def test_nothing_spills_over_a_phone_screen(show, demo, marked_up):
    error = result_of(status="error", join=None, findings=[Finding(id="run/error", status="error", summary="x" * 300)])
    for result in (demo, marked_up, error, result_of([wide(1, 1).features[0].model_copy(update={"name": "n" * 200})])):
        page = show(render_html(result), width=360)
        page.locator("details").evaluate_all("all => all.forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_legible_in_both_schemes(show, demo, scheme):
    page = show(demo.to_html(), color_scheme=scheme)
    pairs = page.locator("body *").evaluate_all(
        """all => all.filter(e => [...e.childNodes].some(n => n.nodeType === 3 && n.data.trim())).map(e => {
            let behind = e;
            while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
            return getComputedStyle(e).color + "|" + getComputedStyle(behind).backgroundColor;
        })"""
    )

    def luminance(colour):
        channels = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    for pair in set(pairs):
        dark, light = sorted(map(luminance, pair.split("|")))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, pair
    assert (luminance(page.evaluate("getComputedStyle(document.body).backgroundColor")) < 0.1) == (scheme == "dark")


def test_printing_after_a_search_shows_every_row_and_section_legibly(show, demo):
    # The width of A4 within its margins.
    demo.features += wide(25, 0).features
    page = show(demo.to_html(), width=718, color_scheme="dark")
    page.get_by_role("searchbox").fill("price")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(names(page)) == 40
    assert page.locator("details:not([open]):visible").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 718
    pixels = page.locator("main :is(text, p, th, td, dt, .badge):visible").evaluate_all(
        """all => all.map(e =>
            parseFloat(getComputedStyle(e).fontSize) * (e.ownerSVGElement?.getScreenCTM().a ?? e.currentCSSZoom))"""
    )
    assert min(pixels) * 72 / 96 >= 7
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator(".feature[open]").count() == 3


def test_charts_and_tables_need_no_script(show, demo):
    page = show(demo.to_html(), java_script_enabled=False)
    assert len(names(page)) == len(demo.features)
    expect(page.locator("#feature-price .plot").first).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_count(0)


def test_in_a_notebook_the_report_stays_in_its_frame(show, marked_up):
    page = show(f"<!doctype html><meta charset=utf-8><link rel=icon href=data:,>{marked_up._repr_html_()}")
    assert page.locator(f"{OURS}, style").count() == 0
    expect(page.locator("body")).to_contain_text(MARKUP[0])
    page.get_by_text("The full report").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="This run").click()
    expect(frame.locator("#run h2")).to_be_in_viewport()
    assert page.frames[1].url == "about:srcdoc"
