"""One check, step by step. Read this first."""

import datetime as dt
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from skewcheck import __version__
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.diagnose.step import diagnose
from skewcheck.engine.start import engine_name, start_engine
from skewcheck.health.step import check_health
from skewcheck.health.usual import EarlierTraffic
from skewcheck.join.step import join
from skewcheck.pipeline.privacy import conceal, discreet_errors, shown_rules
from skewcheck.pipeline.verdict.compared import has_values, judge_compared
from skewcheck.report.findings.features import conclude
from skewcheck.result.model import Result, Run
from skewcheck.rules.model import Rules, RunRules

Progress = Callable[[str], None]
# With more of a side's rows unmatched than this, the matched ones may not speak for it.
MANY_UNMATCHED = 0.05


def quietly(_: str) -> None:
    """Progress that nobody is watching."""


def new_result(rules: RunRules) -> Result:
    """An error until a finished check says otherwise."""
    run = Run(
        date=rules.date,
        started=dt.datetime.now(dt.UTC).replace(microsecond=0),
        version=__version__,
        engine=engine_name(rules),
        rules=shown_rules(rules),
    )
    return Result(name=rules.name, status="error", run=run)


@contextmanager
def checking(
    rules: Rules,
    result: Result,
    progress: Progress = quietly,
    previous_features: Collection[str] = (),
    earlier: Sequence[EarlierTraffic] | None = None,
    measure: Callable[[Comparison, Result], None] | None = None,
) -> Iterator[Comparison]:
    """Fill in `result`, and yield the comparison while its engine is still open.

    `measure` takes the place of the cost, health and variants steps: the gate scores its own models there.
    """
    started = time.monotonic()
    with discreet_errors(rules), start_engine(rules) as engine:
        progress("Pairing rows")
        joined = join(engine, rules, previous_features=previous_features)
        result.run.inputs = joined.inputs
        comparison = compare(joined, progress)
        if judge_compared(comparison, result) and _test_distributions(comparison, result, progress):
            if any(entry.drift_test or entry.drift_threshold is not None for entry in rules.features.values()):
                from skewcheck.drift.evidently_tests import run_drift_tests

                progress("Running Evidently's tests")
                run_drift_tests(comparison, result)
            progress("Looking for causes")
            labels = None
            if rules.impact and rules.impact.labels:
                from skewcheck.impact.labels import sample_labels

                labels = partial(sample_labels, comparison, result.run.started)
            diagnose(comparison, result, labels)
            if measure:
                measure(comparison, result)
            elif rules.impact:
                from skewcheck.impact.step import measure_impact

                progress("Measuring the cost")
                measure_impact(comparison, result)
        if not measure:
            check_health(comparison, result, earlier)
        if rules.experiment and not measure:
            from skewcheck.experiment.step import compare_variants

            compare_variants(comparison, result)
        if queries := [feature.sql for feature in result.features if feature.sql]:
            result.run.sql = engine.script(queries)
        conceal(result, rules)
        conclude(result, rules)
        result.run.seconds = round(time.monotonic() - started, 2)
        yield comparison


def _test_distributions(comparison: Comparison, result: Result, progress: Progress) -> bool:
    """With no key, or with many unmatched rows, test the whole sides. Returns whether any value was compared."""
    if not comparison.key:
        from skewcheck.drift.step import compare_unpaired

        progress("Comparing distributions")
        compare_unpaired(comparison, result)
    if not has_values(comparison, result):
        return False
    if any(side.counts.unmatched > MANY_UNMATCHED * side.counts.rows for side in comparison.sides):
        from skewcheck.drift.step import compare_populations

        progress("Comparing the whole populations")
        compare_populations(comparison, result)
    return True
