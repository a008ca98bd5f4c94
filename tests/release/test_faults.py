"""Which faults block a candidate, what they cost it, and what would make a no a yes."""

import polars as pl
import pytest

from skewcheck.report.gate import render_gate_page
from tests.release.logs import gate, lists, model, reasons
from tests.release.test_comparison import ranked_at, reciprocal_ranks

LOG = lists()
REQUEST = pl.col("request")
LENIENT = {"max_mismatch_rate": 1}


def mrr(rows, score):
    return reciprocal_ranks(rows.with_columns(score=score), "score").mean()


def derived(rows):
    return rows.with_columns(double=pl.col("strong") * 2, cube=pl.col("strong") ** 3)


LINEAGE = {"double": {"derived_from": ["strong"]}, "cube": {"derived_from": ["strong"]}}
BROKEN = derived(LOG.with_columns(strong="noise"))


def test_a_fault_is_one_line_and_one_cost_however_many_inputs_inherit_it():
    score = pl.col("double") + pl.col("cube")
    result = gate(BROKEN, score, offline=derived(LOG), rules={"features": LINEAGE})
    assert (result.gate.blocking_faults, result.gate.other_skewed_features) == (["feature/strong"], [])
    assert result.gate.summary.endswith("is blocked by a fault in strong")
    (finding,) = (finding for finding in result.findings if finding.kind == "feature")
    loss = mrr(BROKEN, score) - mrr(derived(LOG), score)
    assert (finding.features[0], finding.effect) == ("strong", pytest.approx(loss))
    assert f"and the fault lowers its MRR by {-loss:.2g}" in finding.summary


def test_an_inherited_fault_blocks_though_the_input_is_within_its_own_budget():
    features = LINEAGE | {"double": LINEAGE["double"] | LENIENT}
    result = gate(BROKEN, "double", "noise", derived(LOG), rules={"features": features})
    assert (result.feature("double").status, result.gate.blocking_features) == ("warn", ["double"])


def test_the_figures_once_fixed_are_those_of_a_log_with_that_fault_alone_mended():
    excused = LOG.with_columns(weak=pl.col("weak") + pl.col("noise") * 3)
    ours, theirs = pl.col("strong") + pl.col("weak") / 4, pl.col("strong") + pl.col("weak")
    result = gate(excused.with_columns(strong="noise"), ours, theirs, LOG, rules={"features": {"weak": LENIENT}})
    fixed = result.gate.once_fixed.main
    assert (fixed.candidate, fixed.rival) == pytest.approx((mrr(excused, ours), mrr(excused, theirs)))
    (step,) = result.gate.to_pass
    assert step.startswith(f"Fix the fault in strong. The candidate's MRR would then be {fixed.candidate:.3g} against")
    assert step.endswith("That is enough.")
    assert gate(excused, ours, theirs, LOG, rules={"features": {"weak": LENIENT}}).status == "pass"


def test_a_fix_that_helps_the_active_model_more_is_not_promised_a_yes():
    result = gate(LOG.with_columns(strong="noise"), model("weak", "weak", "strong"), "strong", LOG)
    assert (result.gate.serving.won, result.gate.once_fixed.won) == (True, False)
    assert "not yet enough" in result.gate.to_pass[0]
    assert result.gate.to_pass[1].startswith("Improve the candidate's MRR by over")


def test_inputs_that_are_never_served_are_one_fault():
    result = gate(
        LOG.drop("strong", "noise"), pl.col("strong").fill_null(0) + pl.col("noise").fill_null(0), offline=LOG
    )
    assert (len(result.gate.blocking_faults), len(result.gate.costs)) == (1, 1)
    assert result.gate.once_fixed.main.candidate == pytest.approx(mrr(LOG, pl.col("strong") + pl.col("noise")))


@pytest.mark.parametrize(
    ("rules", "excuse"),
    [
        ({"features": {"strong": LENIENT}}, "is within its budget"),
        ({"features": {"strong": {"abs_tol": 100}}}, "is within `abs_tol`"),
        ({"ignore": ["strong"]}, "is not checked"),
    ],
)
def test_excused_skew_is_a_reason_when_it_costs(rules, excuse):
    result = gate(LOG.with_columns(strong="noise"), offline=LOG, rules=rules)
    assert excuse in reasons(result, "warn")["gate/excused/strong"]
    assert result.gate.to_pass[0].startswith("Remove the skew")


def test_excused_skew_that_costs_nothing_is_no_reason():
    result = gate(LOG.with_columns(pl.col("strong") + 1), offline=LOG, rules={"features": {"strong": LENIENT}})
    assert (result.status, reasons(result, "warn"), result.gate.to_pass) == ("pass", {}, [])


@pytest.mark.parametrize(
    ("given", "step"),
    [
        ({"candidate": "y"}, "without the label"),
        ({"candidate": pl.when(REQUEST >= 9).then("strong")}, "score at least 99% of the requests"),
        ({"candidate": "renamed"}, "score at least 99% of the requests"),
        ({"candidate": "weak", "active": "noise", "baseline": "strong"}, "Beat the baseline's MRR of"),
        ({"constraints": [{"metric": "mrr", "min": 1}]}, "Bring MRR within the limits"),
        ({"active": pl.col("strong") * 3}, "`require: no_worse`"),
    ],
)
def test_every_no_says_what_would_make_it_a_yes(given, step):
    assert step in " ".join(gate(LOG, **given).gate.to_pass)


def test_the_margin_that_a_no_suggests_gives_a_yes():
    rows = ranked_at(new=[1] * 104 + [2] * 96, old=[2] * 104 + [1] * 96)
    more, other_rule = gate(rows, "new", "old").gate.to_pass
    assert more.startswith("Test on about")
    margin = float(other_rule.removesuffix(".").split()[-1])
    statuses = [gate(rows, "new", "old", require="no_worse", margin=margin * f).status for f in (0.95, 1.05)]
    assert statuses == ["fail", "pass"]


def test_a_yes_with_no_training_cutoff_says_what_it_assumes():
    texts = [render_gate_page(gate(LOG, **given)) for given in ({}, {"training_cutoff": "2026-03-01"})]
    assert ["--training-cutoff" in text for text in texts] == [True, False]


def test_a_logger_that_lost_many_rows_leaves_the_gate_undecided():
    def losing(rows):
        result = gate(LOG.with_columns(_log_dropped=(pl.int_range(pl.len()) == 0) * rows), offline=LOG)
        return result.gate.decision, {finding.id: finding.status for finding in result.findings}.get("run/lost-rows")

    assert [losing(rows) for rows in (0, 1, 5000)] == [("yes", None), ("yes", "warn"), ("undecided", "error")]
