"""The gate as a job: test the candidate, write the decision down, promote if asked, and tell Slack."""

import datetime as dt
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.progress import Progress, quietly
from skewcheck.engine.start import start_engine
from skewcheck.nightly.recency import NO_HISTORY
from skewcheck.pipeline.check import conclude, new_result
from skewcheck.pipeline.job import AnyRules, JobOutcome, announce, keep_earlier_outputs, with_own_history, write_outputs
from skewcheck.pipeline.privacy.settings import redact_errors
from skewcheck.pipeline.skew import measure_skew
from skewcheck.pipeline.verdict.check import judge_skew
from skewcheck.pipeline.verdict.gate import decide, judge_gate, with_decision
from skewcheck.release.promotion import Promotion
from skewcheck.release.step import load_gate_models, measure_gate
from skewcheck.release.traffic import latest_days
from skewcheck.report.findings.gate import other_settings
from skewcheck.report.findings.run import error_finding
from skewcheck.report.gate import render_gate_page, render_gate_slack
from skewcheck.result.gate import Gate, GateResult
from skewcheck.result.model import Result
from skewcheck.rules.gate import GateRules, OfflineAsServing
from skewcheck.rules.health import HealthRules
from skewcheck.rules.load import RulesError, load_rules
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.model_source import ModelRules
from skewcheck.rules.source import Source

File = str | os.PathLike[str] | None


def run_gate(
    file: File,
    keys: Mapping[str, Any],
    flags: Mapping[str, Any],
    *,
    promote: bool,
    first_release: bool = False,
    write: bool,
    alert: bool,
    progress: Progress = quietly,
    reruns: bool = True,
) -> tuple[GateResult, JobOutcome]:
    """`keys` override the rules, and `flags` their `gate` section. `reruns` is as in `measure_skew`."""
    place: RunRules | None = None
    try:
        place = rules = _in_own_folder(_load(file, keys, flags), keys)
        if write:
            keep_earlier_outputs(place)
        result = _test_and_promote(_with_flags(rules, flags), promote, first_release, write, progress, reruns)
        error = None
    except (KeyboardInterrupt, SystemExit):
        raise
    # A panic in a compiled library is no Exception.
    except BaseException as caught:
        if isinstance(caught, RulesError):
            place = _in_own_folder(caught.usable, keys)
        if place is None:
            raise
        if write:
            with suppress(SkewcheckError):
                keep_earlier_outputs(place)
        result, error = with_decision(_with_gate(new_result(place), Gate()), "error", [error_finding(caught)]), caught

    # The active model may have been replaced by now, so nothing below may turn the decision into an error.
    message = partial(render_gate_slack, result, place)
    outcome = announce(place, result, partial(render_gate_page, result), message, write=write, alert=alert)
    gate = result.gate.model_copy(update={"undelivered": list(outcome.undelivered)})
    result = result.model_copy(update={"gate": gate})
    return result, replace(outcome, result=result, error=error)


def try_candidate(
    rules: Rules, first_release: bool = False, progress: Progress = quietly, reruns: bool = True
) -> GateResult:
    """Returns the gate's decision. It is a check with the two models in place of the cost and health steps."""
    assert rules.gate
    section, now = rules.gate, dt.datetime.now(dt.UTC)
    with redact_errors(rules):
        rules = _without_a_log(rules) if section.offline_only else rules
        models = load_gate_models(rules, first_release)
        if days := section.last_days:
            with start_engine(rules) as engine:
                period = latest_days(engine, rules, days, now)
            rules = rules.model_copy(update={"period": period})
        blank = new_result(rules, now)
        with start_engine(rules) as engine:
            skew = measure_skew(engine, rules, models.inputs, NO_HISTORY, now, progress, reruns)
            measured = None
            if skew.has_values:
                progress("Scoring the models")
                measured = measure_gate(skew.comparison, rules, models, now, skew.private)
            subsets, inputs = (measured.subsets, measured.inputs) if measured else ({}, [])
            checked = judge_skew(blank, skew, NO_HISTORY, subsets, inputs)
            checked = _without_comparison(checked, blank) if section.offline_only else checked
            gate = judge_gate(measured, checked, rules) if measured else Gate(offline_only=section.offline_only)
    return decide(conclude(_with_gate(checked, gate), rules, skew.private), measured, rules)


def _load(file: File, keys: Mapping[str, Any], flags: Mapping[str, Any]) -> Rules:
    """`serving` may be left out only where the rules or a flag say that there is no log."""
    try:
        return load_rules(file, keys)
    except RulesError as error:
        rules = load_rules(file, {**keys, "serving": {"table": "none"}})
        if flags.get("offline_only") or (rules.gate and rules.gate.offline_only):
            return rules
        raise RulesError(f"{error} If there is no log yet, pass --offline-only.", error.usable) from None


def _without_a_log(rules: Rules) -> Rules:
    """Returns rules that read the offline rows in the log's place, and ask for no column that only a log has."""
    assert rules.impact
    if rules.offline.recomputed:
        raise SkewcheckError(
            "`offline_only` needs a table of labelled rows, and this offline side is worked out for a log's requests. "
            "Pass the table with --offline."
        )
    logged = [*filter(None, [rules.variant, rules.impact.score]), *rules.health.roles()]
    logged += rules.experiment.roles() if rules.experiment else []
    changes = {
        "serving": OfflineAsServing(**{name: getattr(rules.offline, name) for name in Source.model_fields}),
        "impact": rules.impact.model_copy(update={"score": None}),
        "health": HealthRules(),
        "segments": [],
        "ignore": [*rules.ignore, *logged],
    }
    return rules.model_copy(update=changes | dict.fromkeys(["variant", "fallback", "match_within", "experiment"]))


def _without_comparison(checked: Result, blank: Result) -> Result:
    """The offline rows were compared with themselves, which must not be shown as a pass."""
    inputs = [found for found in checked.run.inputs if found.role != "serving"]
    run = checked.run.model_copy(update={"inputs": inputs, "sql": None})
    return blank.model_copy(update={"findings": checked.findings, "run": run})


def _test_and_promote(
    rules: Rules, promote: bool, first_release: bool, write: bool, progress: Progress, reruns: bool
) -> GateResult:
    section = rules.dated().gate
    assert section and section.candidate and section.active
    candidate, active = section.candidate, section.active
    promotion = Promotion.plan(candidate, active) if promote else None
    result = try_candidate(rules, first_release, progress, reruns)
    if write:
        # Another candidate may have been decided on meanwhile.
        keep_earlier_outputs(rules)
    if promotion and result.gate.decision == "yes":
        # A model is not released on a decision that cannot be put on record.
        if write:
            write_outputs(
                rules.folder, result, partial(render_gate_page, result), partial(render_gate_slack, result, rules)
            )
        promotion.carry_out()
        previous = str(promotion.previous) if promotion.previous else None
        gate = result.gate.model_copy(update={"promoted": True, "previous": previous})
        warnings = [other_settings("warn")] if _settings(candidate) != _settings(active) else []
        return result.model_copy(update={"gate": gate, "findings": [*result.findings, *warnings]})
    return result


def _with_gate(result: Result, gate: Gate) -> GateResult:
    return GateResult(**dict(result), gate=gate)


def _in_own_folder(rules: AnyRules, keys: Mapping[str, Any]) -> AnyRules:
    """So that the gate never takes the place of that night's check."""
    rules = with_own_history(rules)
    if keys.get("out"):
        return rules
    folder = Path(rules.out) / "gate" if rules.out else rules.home / "gate" / rules.date.isoformat()
    return rules.model_copy(update={"out": str(folder)})


def _with_flags(rules: Rules, flags: Mapping[str, Any]) -> Rules:
    if not (rules.key and rules.impact and rules.impact.label):
        raise SkewcheckError("The gate compares two models on labelled requests, so it needs `key` and `impact.label`.")
    written = rules.gate or GateRules()
    models = {"candidate": written.candidate, "active": written.active or rules.impact.model}
    given = {name: _as_source(value) if name in models else value for name, value in flags.items() if value is not None}
    try:
        read = GateRules.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        flag = str(first["loc"][0]).replace("_", "-")
        raise SkewcheckError(f"--{flag}: {first['msg'].removeprefix('Value error, ')}.") from None
    changes = {name: getattr(read, name) for name in given}
    for name, model in models.items():
        changes[name] = _in_place_of(changes[name], model) if name in changes else model
        if changes[name] is None:
            raise SkewcheckError(f"Which is the {name} model? Pass --{name}, or set `gate.{name}`.")
    merged = written.model_copy(update=changes)
    if not rules.time and (timed := next((k for k in ("last_days", "training_cutoff") if getattr(merged, k)), None)):
        raise SkewcheckError(f"`gate.{timed}` needs `time`, the column with the time of each request.")
    return rules.model_copy(update={"gate": merged})


def _as_source(model: Any) -> Any:
    return {"python": model} if isinstance(model, str) and re.fullmatch(r"[\w.]{2,}:[\w.]+", model) else model


def _in_place_of(given: ModelRules, written: ModelRules | None) -> ModelRules:
    """Another model of the same kind keeps the written one's settings, as another file does a source's."""
    if written is None or given.kind != written.kind:
        return given
    return written.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})


def _settings(model: ModelRules) -> dict[str, Any]:
    return model.model_dump(include={"inputs", "categories", "missing", "output", "frame", "unpickle"})
