"""Several variants on the same requests: each request counts once, and each variant is set against the control."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from tests.impact.shop import check, offline_side, ranker, scores_of, spoilt, statuses
from tests.support import cli

OFFLINE = offline_side(300)
SERVING = spoilt(OFFLINE, quality=0.9)
MODELS = {"old": {"python": lambda frame: -frame["price"], "inputs": ["price"]}, "new": ranker}
SCORES = {"old": lambda frame: -frame["price"].to_numpy(), "new": scores_of}


def logged(shadowed=300, serving=SERVING):
    new = serving.filter(pl.col("req") < shadowed)
    return pl.concat([serving.with_columns(arm=pl.lit("old")), new.with_columns(arm=pl.lit("new"))])


def run(serving, **impact):
    return check(serving, OFFLINE, {"model": None, "models": MODELS, **impact}, variant="arm")


def reciprocal_ranks(arm, frame):
    scores, bought = SCORES[arm](frame).reshape(-1, 6), OFFLINE["bought"].to_numpy().reshape(-1, 6) > 0
    return 1 / (scores >= scores[bought][:, None]).sum(axis=1)


@pytest.mark.parametrize("shadowed", [300, 120])
def test_leads_are_paired_and_each_request_counts_once(shadowed):
    impact = run(logged(shadowed)).impact
    old, new = impact.leads.variants
    assert (impact.evaluated, impact.leads.control, old.evaluated, new.paired) == (300, "old", 300, shadowed)
    for side, frame in (("offline", OFFLINE), ("replay", SERVING)):
        theirs, ours = reciprocal_ranks("old", frame), reciprocal_ranks("new", frame)[:shadowed]
        assert (getattr(old, side), getattr(new, side)) == pytest.approx((theirs.mean(), ours.mean()))
        assert getattr(new, f"{side}_lead") == pytest.approx((ours - theirs[:shadowed]).mean())
        expected = stats.ttest_rel(ours, theirs[:shadowed]).confidence_interval()
        assert getattr(new, f"{side}_interval") == pytest.approx(expected, abs=0.012)
        once = np.append((ours + theirs[:shadowed]) / 2, theirs[shadowed:])
        assert getattr(impact.main, side) == pytest.approx(once.mean())
    assert [(s.name, s.effect) for s in new.steps] == [("quality", pytest.approx(new.replay_lead - new.offline_lead))]


def test_logging_a_request_twice_changes_no_figure():
    once, twice = check(SERVING, OFFLINE).impact, check(logged(), OFFLINE, variant="arm").impact
    assert twice.evaluated == once.evaluated
    assert (twice.main.gap, *twice.main.interval) == pytest.approx((once.main.gap, *once.main.interval))
    assert twice.leads.variants[1].steps == []


def test_classifiers_scores_are_not_pooled_across_models():
    impact = run(logged(), task="classification").impact
    old, new = (roc_auc_score(OFFLINE["bought"], SCORES[arm](SERVING)) for arm in ("old", "new"))
    assert (impact.evaluated, impact.confusion) == (1800, {})
    assert (impact.main.replay, impact.leads.variants[1].replay_lead) == pytest.approx(((old + new) / 2, new - old))


def test_logged_scores_alone_give_the_lead_in_serving():
    serving = logged().with_columns(score=np.append(SCORES["old"](SERVING), SCORES["new"](SERVING)))
    _, new = run(serving, models=None, score="score", control="old").impact.leads.variants
    expected = (reciprocal_ranks("new", SERVING) - reciprocal_ranks("old", SERVING)).mean()
    assert (new.offline_lead, new.replay_lead) == (None, pytest.approx(expected))


def test_variants_that_share_no_request_have_no_lead():
    impact = run(logged().filter((pl.col("req") < 150) == (pl.col("arm") == "new"))).impact
    assert (impact.evaluated, impact.leads) == (300, None)


def test_a_mistyped_control_warns():
    result = run(logged(), control="odl")
    assert (result.impact.leads, statuses(result)["impact/no-control"]) == (None, "warn")


def test_a_sensitive_variant_is_not_named():
    serving, private = logged().with_columns(pl.col("arm") + "-secret"), {"arm": {"sensitive": True}}
    result = check(serving, OFFLINE, {"control": "old-secret"}, variant="arm", features=private)
    assert result.impact.leads and "secret" not in result.model_dump_json()


def test_the_table_is_in_every_output_and_in_the_history(tmp_path):
    logged().write_parquet("log.parquet")
    OFFLINE.write_parquet("offline.parquet")
    (tmp_path / "old.py").write_text("def model(rows):\n    return -rows['price']\n")
    (tmp_path / "new.py").write_text("def model(rows):\n    return 2 * rows['quality'] - rows['price']\n")
    (tmp_path / "rules.yaml").write_text(
        "name: shop\ndate: 2026-03-01\nserving: log.parquet\noffline: offline.parquet\nkey: [req, item]\nvariant: arm\n"
        "impact: {group: req, label: bought, models: {old: old.py, new: new.py}}\n"
    )
    outputs = [cli("check", "rules.yaml").said, cli("history", "rules.yaml").said]
    outputs.append(cli("report", "reports/shop/2026-03-01", "--markdown").said)
    outputs += [
        (tmp_path / "reports/shop" / page).read_text("utf-8") for page in ("2026-03-01/report.html", "index.html")
    ]
    for output in outputs:
        assert "ead lost to" in output and "quality (-0." in output.replace("−", "-")


def test_a_table_of_labels_gives_the_same_leads():
    labels = {"frame": OFFLINE.select("req", "item", "bought")}
    impact = check(logged(120), OFFLINE.drop("bought"), {"models": MODELS, "labels": labels}, variant="arm").impact
    assert (impact.evaluated, impact.leads) == (300, run(logged(120)).impact.leads)
