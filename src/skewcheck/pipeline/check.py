"""One check, step by step. Read this first.

Each step returns a frozen value of measurements. A step that the rules do not ask for is not even imported.
"""

import datetime as dt
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from skewcheck import __version__
from skewcheck.common.progress import Progress, quietly
from skewcheck.compare.comparison import Comparison
from skewcheck.engine.base import Engine
from skewcheck.engine.start import engine_name, start_engine
from skewcheck.nightly.recency import NO_HISTORY, Recalled
from skewcheck.pipeline.privacy.redact import redact
from skewcheck.pipeline.privacy.settings import redact_errors, redact_rules
from skewcheck.pipeline.skew import Skew, measure_skew
from skewcheck.pipeline.verdict.accepted import with_accepted
from skewcheck.pipeline.verdict.check import judge_check
from skewcheck.pipeline.verdict.faults import in_order_of_damage, judge_faults
from skewcheck.pipeline.verdict.run import judge_replay, with_status
from skewcheck.result.finding import Finding
from skewcheck.result.model import AnyResult, Result, Run
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.sensitivity import Sensitivity

if TYPE_CHECKING:
    from skewcheck.experiment.step import ExperimentMeasurements
    from skewcheck.health.step import HealthMeasurements
    from skewcheck.impact.scoring import Models
    from skewcheck.impact.step import ImpactMeasurements

# An output that needs the rows as well as the result. It returns a warning for whatever it could not write.
Export = Callable[[Comparison, Result], Iterable[Finding]]


def run_check(
    rules: Rules, progress: Progress = quietly, recalled: Recalled = NO_HISTORY, export: Export | None = None
) -> Result:
    """Returns the finished result. `recalled` is what the history knows of earlier runs."""
    now = dt.datetime.now(dt.UTC)
    blank = new_result(rules, now)
    with redact_errors(rules), start_engine(rules) as engine:
        if quiet := _declared_quiet(engine, rules):
            return with_status(blank, [quiet])
        models = _load_models(rules)
        skew = measure_skew(engine, rules, models.inputs if models else lambda _: (), recalled, now, progress)
        impact = _measure_impact(skew, rules, models, now, progress)
        health = _measure_health(skew, rules, recalled)
        experiment = _measure_experiment(skew, rules)
        judged = judge_check(blank, rules, recalled, skew, impact, health, experiment)
        result = conclude(judged, rules, impact.score.private if impact and impact.score else skew.private)
        return with_status(result, list(export(skew.comparison, result))) if export else result


def new_result(rules: RunRules, now: dt.datetime | None = None) -> Result:
    """Returns the result of a run that starts now. It is an error until a finished check says otherwise."""
    started = now or dt.datetime.now(dt.UTC)
    run = Run(
        date=rules.date, started=started, version=__version__, engine=engine_name(rules), rules=redact_rules(rules)
    )
    return Result(name=rules.name, status="error", run=run)


def conclude(judged: AnyResult, rules: Rules, private: Sensitivity) -> AnyResult:
    """Returns the result that every output is made from. Faults are worded last, from what `redact` leaves."""
    shown, started = redact(in_order_of_damage(judged), rules, private), judged.run.started
    times = {
        "started": started.replace(microsecond=0),
        "seconds": round((dt.datetime.now(dt.UTC) - started).total_seconds(), 2),
    }
    shown = shown.model_copy(update={"run": shown.run.model_copy(update=times)})
    return with_status(shown, [*judge_replay(shown.replay), *with_accepted(shown, judge_faults(shown, rules), rules)])


def _declared_quiet(engine: Engine, rules: Rules) -> Finding | None:
    """Returns the one finding of a day that is declared to have no traffic, and has none."""
    if not rules.health.expects_no_traffic(rules.date):
        return None
    from skewcheck.health.log import has_traffic
    from skewcheck.pipeline.verdict.health import judge_no_traffic

    return None if has_traffic(engine, rules) else judge_no_traffic(rules)


def _load_models(rules: Rules) -> "Models | None":
    if not rules.impact:
        return None
    from skewcheck.impact.scoring import load_models

    return load_models(rules)


def _measure_impact(
    skew: Skew, rules: Rules, models: "Models | None", now: dt.datetime, progress: Progress
) -> "ImpactMeasurements | None":
    if not (models and skew.has_values):
        return None
    from skewcheck.impact.step import measure_impact

    progress("Measuring the cost")
    return measure_impact(skew.comparison, rules, models, now, skew.private, skew.players)


def _measure_health(skew: Skew, rules: Rules, recalled: Recalled) -> "HealthMeasurements | None":
    if not rules.checks_health:
        return None
    from skewcheck.health.step import measure_health

    return measure_health(skew.comparison, recalled.traffic, skew.private)


def _measure_experiment(skew: Skew, rules: Rules) -> "ExperimentMeasurements | None":
    if not rules.experiment:
        return None
    from skewcheck.experiment.step import measure_experiment

    return measure_experiment(skew.comparison, rules.experiment, skew.private)
