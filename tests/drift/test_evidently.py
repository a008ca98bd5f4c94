"""With the real package."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import polars as pl
import pytest
from scipy import stats

import skewcheck

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("evidently"), reason="needs Evidently")]

FOR_NUMBERS = (
    "anderson cramer_von_mises ed es hellinger jensenshannon kl_div ks mannw empirical_mmd psi t_test wasserstein"
)
FOR_TEXT = "chisquare fisher_exact g_test TVD z psi abs_text_content_drift"


def sides(rows=200):
    random = np.random.default_rng(3)
    offline = pl.DataFrame(
        {
            "id": np.arange(rows),
            "x": random.normal(size=rows),
            "word": random.choice(["aa", "bb"], rows, p=[0.8, 0.2]),
            "email": [f"secret{i % 3}@example.com" for i in range(rows)],
            "salary": 98765.25 + np.arange(rows) % 2,
        }
    )
    return offline.with_columns(pl.col("x") + 1, word=random.choice(["aa", "bb"], rows, p=[0.2, 0.8])), offline


@pytest.mark.parametrize(
    ("name", "test"), [*(("x", test) for test in FOR_NUMBERS.split()), *(("word", test) for test in FOR_TEXT.split())]
)
def test_every_test_can_fail_a_feature_that_is_within_its_budget(name, test):
    rules = {"*": {"max_mismatch_rate": 1}, name: {"drift_test": test}}
    feature = skewcheck.check(*(side.select("id", name) for side in sides(100)), key="id", features=rules).feature(name)
    assert (feature.status, feature.drift.statistic, feature.drift.drifted) == ("fail", f"evidently:{test}", True)
    assert "finds drift" in feature.reason


def test_with_no_key_the_score_is_evidentlys_and_the_threshold_decides():
    serving, offline = (side.select("x") for side in sides())
    serving = serving - 0.8
    expected = stats.ks_2samp(serving["x"], offline["x"]).pvalue
    for factor, status in ((2, "fail"), (0.5, "pass")):
        result = skewcheck.check(
            serving, offline, features={"x": {"drift_test": "ks", "drift_threshold": expected * factor}}
        )
        assert (result.status, result.feature("x").drift.effect) == (status, pytest.approx(expected))


def test_a_glob_passes_over_what_its_test_does_not_suit_or_may_not_see():
    offline = sides()[1].with_columns(constant=1.0)
    rules = {"*": {"drift_test": "t_test"}, "salary": {"sensitive": True}}
    result = skewcheck.check(offline, offline, key="id", features=rules)
    assert (result.status, [feature.name for feature in result.features if feature.drift]) == ("pass", ["x"])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"x": {"drift_test": "wasserstien"}}, "Did you mean wasserstein"),
        ({"word": {"drift_test": "ks"}}, "word is not numerical"),
        ({"salary": {"drift_test": "ks", "sensitive": True}}, "may not see it"),
        ({"x": {"drift_threshold": 0.1}}, "needs a `drift_test`"),
    ],
)
def test_a_test_that_cannot_run_is_an_error(features, message):
    with pytest.raises(skewcheck.SkewcheckError, match=message):
        skewcheck.check(*sides(), key="id", features=features)


def export(date="2026-03-01", shift=0, **evidently):
    markup = {"</script><b>name": pl.lit("</script><b>value"), "empty": pl.lit(None, float), "label": pl.col("id") % 2}
    serving, offline = (side.with_columns(**markup) for side in sides())
    serving = serving.with_columns(score=pl.col("id") % 3 / 3, x=offline["x"] + (offline["id"] < 50 + shift))
    return skewcheck.check(
        serving,
        offline.with_columns(score=pl.col("label") / 2),
        key="id",
        name="shop",
        date=date,
        features={"email": {"sensitive": True}, "salary": {"sensitive": True}},
        impact={"label": "label", "score": "score", "metric": "auc"},
        evidently=evidently,
        out="out",
    )


def test_the_report_and_workspace_hold_no_sensitive_value_and_no_markup():
    result = export(report=True, workspace="space")
    assert "evidently/export" not in [finding.id for finding in result.findings]
    (snapshot,) = Path("space").glob("*/snapshots/*.json")
    for text in (Path("out/evidently.html").read_text(), snapshot.read_text()):
        assert '"bb"' in text
        assert not any(word in text for word in ("secret1", "98765", "</script><b>"))


def test_a_workspace_that_cannot_be_written_warns_and_keeps_the_verdict():
    Path("space").write_text("a file")
    result = export(workspace="space")
    assert (result.status, result.findings[-1].id) == ("fail", "evidently/export")


@pytest.mark.server
def test_evidentlys_ui_draws_one_line_for_a_figure_and_one_point_for_a_night():
    results = [
        export(date, shift, workspace="space")
        for date, shift in (("2026-03-01", 0), ("2026-03-02", 10), ("2026-03-02", 50))
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(path, body=None):
        request = Request(
            f"http://127.0.0.1:{port}/api/{path}",
            body and json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        return json.load(build_opener(ProxyHandler({})).open(request, timeout=30))

    command = [
        Path(sys.executable).with_name("evidently"),
        "ui",
        "--workspace",
        "space",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, env=os.environ | {"DO_NOT_TRACK": "1"}) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            (project,) = ask("projects")
            panels = {panel["title"]: panel for panel in ask(f"v2/dashboards/{project['id']}")["panels"]}
            lines = {}
            for title, panel in panels.items():
                found = ask(f"v2/snapshots/{project['id']}/data_series_batch", {"series_filter": panel["values"]})
                lines |= {(title, line["params"]["of"]): line["values"] for line in found["series"]}
        finally:
            server.terminate()
    assert lines["Mismatch rate", "x"] == [0.25, 0.5]
    assert lines["Metric gap", "auc"] == [results[0].impact.metrics["auc"].gap] * 2
    # The third is the score, which differs on rows whose features match.
    assert lines["Failing features", "all"] == [3, 3]
