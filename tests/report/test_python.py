"""The result in a notebook and in a test suite."""

import re
import runpy

import polars as pl
import pytest

import skewcheck
from skewcheck.testing import assert_no_skew
from tests.support import ROOT

OFFLINE = pl.DataFrame({"id": range(1000), "price": [float(i) for i in range(1000)], "tier": "gold"})


def served(wrong):
    return OFFLINE.with_columns(price=pl.when(pl.col("id") < wrong).then(-1.0).otherwise("price"))


def test_frames_of_features_findings_and_rows():
    result = skewcheck.check(served(50), OFFLINE, key="id")
    features = result.features_frame().select("name", "status", "rate", "mismatches")
    assert features.rows() == [("price", "fail", 0.05, 50), ("tier", "pass", 0, 0)]
    assert result.findings_frame().select("id", "status", "features").rows() == [("feature/price", "fail", ["price"])]
    rows = result.mismatching_rows("price").sort("id").select("id", "price_offline", "price_serving")
    assert rows.rows() == [(i, i, -1) for i in range(50)]


def test_frames_keep_their_types_when_empty(demo):
    result = skewcheck.check(OFFLINE, OFFLINE, key="id")
    assert result.findings_frame().is_empty()
    assert result.findings_frame().schema == demo.findings_frame().schema
    assert result.features_frame().schema == demo.features_frame().schema


def test_a_stored_run_gives_its_cause_slice_onset_and_rows(demo):
    price = demo.features_frame().row(0, named=True)
    assert (price["name"], price["cause"], price["slice"]) == ("price", "scale", "platform is ios")
    assert (price["onset"], price["effect"]) == (demo.features[0].onset, demo.features[0].impact.effect)
    assert demo.mismatching_rows("price").height == price["mismatches"]


def test_repr_is_short_and_html_is_saved(demo):
    assert repr(demo) == "<CheckResult shop 2026-03-01 fail: 6 of 15 features are skewed, by 4 faults>"
    assert len(repr(demo.feature("price"))) < 4000
    assert demo.save_html("new/page.html").read_text("utf-8") == demo.to_html()


def test_assert_no_skew():
    assert assert_no_skew(OFFLINE, OFFLINE, key="id").status == "pass"
    warned = assert_no_skew(served(1), OFFLINE, key="id")
    with pytest.raises(AssertionError, match=r"^WARN"):
        assert_no_skew(warned, allow_warnings=False)
    with pytest.raises(AssertionError, match=r"(?s)^FAIL +1 of 2 features is skewed.*price"):
        assert_no_skew(serving=served(50), offline=OFFLINE, key="id")
    with pytest.raises(skewcheck.SkewcheckError, match="takes no more rules"):
        assert_no_skew(warned, ignore="price")


def test_a_check_that_compared_nothing_never_passes():
    apart = OFFLINE.with_columns(pl.col("id") + 5000)
    with pytest.raises(skewcheck.SkewcheckError, match="No row matched"):
        assert_no_skew(apart, OFFLINE, key="id", out="run")
    with pytest.raises(AssertionError, match="No row matched"):
        assert_no_skew(skewcheck.load("run"))


@pytest.mark.slow
def test_the_worked_investigation(demo_folder, monkeypatch, capsys):
    monkeypatch.chdir(demo_folder.parent)
    ended = runpy.run_path(str(ROOT / "examples/investigation/investigate.py"))
    said = capsys.readouterr().out
    assert "Most often wrong: offer_views_1h. Costs most: price." in said
    assert ended["rows"].select("platform", ended["ratio"]).unique().rows() == [("ios", 100)]
    assert "No skew in 1 feature" in said


def test_the_documented_examples_run(capsys):
    defined = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), flags=re.S):
        exec(block, defined)
    assert "2000.0" in capsys.readouterr().out
