"""skewcheck from Python."""

import datetime as dt
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.progress import showing_progress
from skewcheck.notebook import CheckResult, DiffResult, GateDecision, plain_errors
from skewcheck.pipeline.check import run_check
from skewcheck.result.finding import Kind
from skewcheck.result.gate import CheckOrGateResult, GateResult
from skewcheck.result.model import Result
from skewcheck.rules.load import RulesError, dates_in, load_rules

if TYPE_CHECKING:
    from skewcheck.pipeline.accept import AcceptOutcome

__all__ = ["CheckResult", "SkewcheckError", "accept", "check", "diff", "gate", "load"]


@plain_errors
def check(*given: Any, save: bool = False, alert: bool = False, **keys: Any) -> CheckResult:
    """Run a check: `check("rules.yaml")`, `check(serving, offline, key=...)`, or any rules as keywords.

    Keywords override the file. A side is a path, or a Polars, pandas, Arrow or Spark frame. Nothing is written
    unless `save` or `out` is given, and nothing is sent unless `alert` is. Raises `SkewcheckError` when the
    check could not run or decide; skew is not an exception, but the result's `status`.
    """
    file = None
    if (
        len(given) == 1
        and isinstance(given[0], str | os.PathLike)
        and Path(given[0]).suffix in (".yaml", ".yml", ".json")
    ):
        file = given[0]
    elif len(given) <= 2:
        keys = dict(zip(("serving", "offline"), given, strict=False)) | keys
    else:
        raise SkewcheckError("check() takes a rules file, or serving and offline; name the other arguments.")
    if save or alert or keys.get("out"):
        from skewcheck.pipeline.job import report_failure, run_job

        try:
            rules = load_rules(file, keys)
        except RulesError as error:
            report_failure(error.usable, error, alert=alert)
            raise
        with showing_progress() as progress:
            outcome = run_job(rules, alert=alert, progress=progress)
        if outcome.error:
            raise outcome.error
        result = outcome.result
    else:
        rules = load_rules(file, keys)
        with showing_progress() as progress:
            result = run_check(rules, progress)
    if result.status == "error":
        errors = [finding for finding in result.findings if finding.status == "error"]
        others = [finding for finding in result.findings if finding.kind.topic is Kind.JOIN and finding not in errors]
        lines = (line for f in [*errors, *others] for line in (f.summary, f.advice, *f.examples) if line)
        raise SkewcheckError("\n".join(lines))
    return CheckResult.of(result, rules)


@plain_errors
def gate(
    rules: str | os.PathLike[str] | None = None,
    *,
    candidate: Any = None,
    active: Any = None,
    promote: bool = False,
    first_release: bool = False,
    offline_only: bool = False,
    training_cutoff: str | dt.date | None = None,
    last_days: int | None = None,
    save: bool = False,
    alert: bool = False,
    **keys: Any,
) -> GateResult:
    """Should the candidate replace the active model? The answer is the result's `gate.decision`, "yes" or "no".

    A model is a path, a URL, a function, a fitted object or the long form. Keywords override the rules file. Nothing
    is written unless `save` or `out` is given, and nothing is sent unless `alert` is. Raises `SkewcheckError` when
    the gate could not run or decide.
    """
    from skewcheck.pipeline.gate import run_gate

    flags = {"candidate": candidate, "active": active, "training_cutoff": training_cutoff, "last_days": last_days}
    flags["offline_only"] = offline_only or None
    write = save or alert or bool(keys.get("out"))
    with showing_progress() as progress:
        result, outcome = run_gate(
            rules,
            keys,
            flags,
            promote=promote,
            first_release=first_release,
            write=write,
            alert=alert,
            progress=progress,
        )
    if outcome.error:
        raise outcome.error
    if result.status == "error":
        errors = (finding for finding in result.findings if finding.status == "error")
        raise SkewcheckError("\n".join(line for error in errors for line in (error.summary, error.advice) if line))
    return GateDecision.model_construct(**dict(result))


@plain_errors
def accept(
    rules: str | os.PathLike[str] | None = None,
    *,
    date: str,
    out: str | os.PathLike[str] | None = None,
    include: str | Sequence[str] = (),
    force: bool = False,
    **keys: Any,
) -> "AcceptOutcome":
    """Learn the everyday skew of some days, given as `date="2026-03-01..2026-03-07"`.

    The outcome prints as the command does, and its `text` is the accepted file. That is written only to `out`, and
    over an existing file only with `force`. `include` names features to accept even if they look like bugs.
    """
    from skewcheck.pipeline.accept import run_accept

    dates, names = dates_in(str(date)), include.split(",") if isinstance(include, str) else include
    loaded = load_rules(rules, keys | {"date": dates[0]})
    file, names = Path(out) if out else None, [name.strip() for name in names]
    with showing_progress() as progress:
        return run_accept(loaded, dates, file, include=names, force=force, progress=progress)


@plain_errors
def diff(
    before: Result | str | Path, after: Result | str | Path, *, level: Literal["warn", "fail"] | None = None
) -> DiffResult:
    """Compare two runs, each a result, a run's folder or a result.json: see `fixed`, `new`, `worse` and `metrics`.

    Its `status` is "fail" if a fault is new or worse. Raises `SkewcheckError` if either run decided nothing.
    """
    from skewcheck.pipeline.diff import diff_runs

    if level not in (None, "warn", "fail"):
        raise SkewcheckError('`level` is "warn" or "fail".')
    first, second = (run if isinstance(run, Result) else CheckOrGateResult.load(run) for run in (before, after))
    return DiffResult.model_construct(**dict(diff_runs(first, second, level)))


@plain_errors
def load(run: str | Path) -> CheckResult:
    """Open a finished run, given its folder or its result.json."""
    return CheckResult.load(run)
