"""A reports folder with several models, made from ready results."""

import datetime as dt
from unittest.mock import patch

from skewcheck.pipeline.check import new_result
from skewcheck.pipeline.gate import run_gate
from skewcheck.result.gate import Entrant, Gate, GateResult
from skewcheck.result.impact import Impact, MetricGap
from tests.nightly.nights import RULES, day, play

# The number of yesterday's night, for runs that must not be overdue.
LAST = (dt.datetime.now(dt.UTC).date() - day(1)).days


def with_gap(gap):
    def finish(result):
        measured = MetricGap(
            title="MRR",
            higher_is_better=True,
            offline=0.5,
            replay=0.5 + gap,
            gap=gap,
            interval=(gap - 0.01, gap + 0.01),
        )
        main = {"metric": "mrr", "metric_title": "MRR", "higher_is_better": True}
        result.impact = Impact(task="ranking", summary="A gap.", metrics={"mrr": measured}, **main)

    return finish


def decide(n, decision, *blocking, name="ranker"):
    def test_and_promote(rules, *_):
        facts = {"decision": decision, "summary": f"The gate says {decision}", "blocking_features": list(blocking)}
        gate = Gate(candidate=Entrant(name="candidate.txt"), **facts)
        return GateResult(**dict(new_result(rules)) | {"status": "pass" if decision == "yes" else "fail"}, gate=gate)

    with (
        patch("skewcheck.pipeline.gate._with_flags", lambda rules, _: rules),
        patch("skewcheck.pipeline.gate._test_and_promote", test_and_promote),
    ):
        run_gate(None, RULES | {"name": name, "date": day(n)}, {}, promote=False, write=True, alert=False)


def build_site():
    """ranker broke three nights ago, and missed the night after. search shares its fault. ads stopped long ago."""
    quiet = {"price": 0, "clicks": 0, "days_since_the_member_last_ordered_anything": 0}
    for n in [*range(LAST - 19, LAST - 2), LAST - 1, LAST]:
        is_broken = n >= LAST - 3
        rates = quiet | {"price": 0.3 * is_broken, "clicks": 0.002 * (n % 4 == 0)}
        play(n, rates, alert=False, pages=n >= LAST - 4, finish=with_gap(-0.05 * is_broken))
    for decision, blocking in (("no", ["price"]), ("no", []), ("yes", [])):
        decide(LAST - 1, decision, *blocking)
    for name, n, rates in [("search", LAST, {"price": 0.3}), ("ads", LAST - 9, quiet), ("fraud model", LAST, quiet)]:
        play(n, rates, alert=False, pages=True, name=name)
