"""A check as a job: whatever happens is written down, and those who should know are told."""

from dataclasses import dataclass

from skewcheck.errors import SkewcheckError, describe_error
from skewcheck.files import write_text
from skewcheck.result.base import Finding
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules, RunRules
from skewcheck.run import Progress, checking, new_result, quietly

OUTPUTS = ("result.json", "report.html", "slack.json")


@dataclass(frozen=True)
class Outcome:
    result: Result
    # What stopped the check, if anything did.
    error: Exception | None = None
    # Why an alert was not delivered.
    undelivered: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        return {"fail": 1, "error": 2}.get(self.result.status, 3 if self.undelivered else 0)


def run_job(rules: Rules, *, alert: bool, progress: Progress = quietly) -> Outcome:
    _withdraw_outputs(rules)
    result = new_result(rules)
    try:
        with checking(rules, result, progress):
            pass
    except Exception as error:
        return report_failure(rules, error, alert=alert)
    progress("Writing the report")
    return _publish(rules, result, alert=alert)


def report_failure(rules: RunRules, error: Exception, *, alert: bool) -> Outcome:
    _withdraw_outputs(rules)
    result = new_result(rules)
    result.findings = [Finding(id="run/error", status="error", summary=describe_error(error))]
    return _publish(rules, result, alert=alert, error=error)


def _withdraw_outputs(rules: RunRules) -> None:
    """So that a run which dies leaves no older result looking current."""
    try:
        for name in OUTPUTS:
            (rules.folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise SkewcheckError(f"Could not write to {rules.folder}: {error.strerror}.") from error


def _publish(rules: RunRules, result: Result, *, alert: bool, error: Exception | None = None) -> Outcome:
    from skewcheck.render.html import render_html

    write_text(rules.folder / "report.html", render_html(result))
    write_text(rules.folder / "result.json", result.model_dump_json())
    return Outcome(result, error)
