"""A check as a job: whatever happens is written down, and those who should know are told."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from skewcheck.common.errors import HistoryError, SkewcheckError, describe_error
from skewcheck.common.files import remove_outputs, write_text
from skewcheck.nightly.incidents import next_incidents
from skewcheck.nightly.notifications import Notification, ReceiverState, mute_on, notification_for
from skewcheck.nightly.record import record_of
from skewcheck.pipeline.check import Progress, checking, new_result, quietly
from skewcheck.report.slack import render_slack
from skewcheck.result.finding import Finding
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.alerts import AlertRules
from skewcheck.rules.load import RulesError
from skewcheck.rules.model import UNNAMED, Rules, RunRules

if TYPE_CHECKING:
    from skewcheck.nightly.store import Store


@dataclass(frozen=True)
class Outcome:
    result: Result
    # What stopped the check, if anything did.
    error: BaseException | None = None
    # Why an alert was not delivered.
    undelivered: tuple[str, ...] = ()
    # Trouble that changes no exit status.
    warnings: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        return {"fail": 1, "error": 2}.get(self.result.status, 3 if self.undelivered else 0)


class OutputError(SkewcheckError):
    """One of a run's files could not be written."""


def run_job(rules: Rules, *, alert: bool, progress: Progress = quietly) -> Outcome:
    try:
        withdraw_outputs(rules)
    except OutputError as error:
        return report_failure(rules, error, alert=alert)
    return _publish(rules, *_check(rules, progress), alert=alert)


def backfill_date(rules: Rules, progress: Progress = quietly) -> Outcome:
    """Sends nothing. A stored verdict is not given up for an error, since an old date's data may have expired."""
    result, error = _check(rules, progress)
    if result.status == "error" and rules.name != UNNAMED:
        from skewcheck.nightly.history import has_verdict

        with suppress(HistoryError):
            if has_verdict(rules):
                return Outcome(result, error, warnings=(f"The earlier run of {rules.date} and its report are kept.",))
    return _publish(rules, result, error, alert=False)


def report_failure(rules: RunRules, error: BaseException, *, alert: bool) -> Outcome:
    with suppress(OutputError):
        withdraw_outputs(rules)
    if isinstance(error, RulesError) and rules.alerts is None and rules.name != UNNAMED:
        from skewcheck.nightly.history import recall_receivers

        with suppress(HistoryError):
            rules = rules.model_copy(update={"alerts": recall_receivers(rules)})
    return _publish(rules, _failed(rules, error), error, alert=alert)


def _check(rules: Rules, progress: Progress) -> tuple[Result, BaseException | None]:
    result = new_result(rules)
    try:
        features, traffic = list[str](), None
        if rules.name != UNNAMED:
            from skewcheck.nightly.history import recall

            features, traffic = recall(rules)
        with checking(rules, result, progress, previous_features=features, earlier=traffic) as comparison:
            if rules.evidently:
                from skewcheck.report.evidently_export import export_to_evidently

                progress("Writing to Evidently")
                export_to_evidently(comparison, result)
    except (KeyboardInterrupt, SystemExit):
        raise
    # A panic in a compiled library is no Exception.
    except BaseException as error:
        return _failed(rules, error), error
    progress("Writing the report")
    return result, None


def _failed(rules: RunRules, error: BaseException) -> Result:
    result = new_result(rules)
    _note_error(result, error)
    return result


def _note_error(result: Result, error: BaseException) -> None:
    ids: dict[type, str] = {HistoryError: "run/history", OutputError: "run/outputs"}
    id_ = ids.get(type(error), "run/error")
    result.status = "error"
    if all(finding.id != id_ for finding in result.findings):
        result.findings.insert(0, error_finding(error, id_))


def error_finding(error: BaseException, id_: str = "run/error") -> Finding:
    from skewcheck.common.user_code import UserCodeError

    summary = describe_error(error)
    for_alerts = error.for_alerts(summary) if isinstance(error, UserCodeError) else None
    return Finding(id=id_, status="error", summary=summary, alert_summary=for_alerts)


def withdraw_outputs(rules: RunRules) -> None:
    """So that a run which dies leaves no older result looking current."""
    try:
        remove_outputs(rules.folder)
    except OSError as error:
        raise OutputError(f"Could not write to {rules.folder}: {error.strerror}.") from error


def _publish(rules: RunRules, result: Result, error: BaseException | None, *, alert: bool) -> Outcome:
    """If the history or a file cannot be written, that becomes the run's error, and the rest is done without it."""
    keeping, strict = rules.name != UNNAMED, True
    while True:
        try:
            with _opening(rules) if keeping else nullcontext() as store:
                outcome = _store_write_send(rules, result, store, alert=alert, strict=strict)
            return replace(outcome, error=error)
        except (HistoryError, OutputError) as failure:
            keeping, strict = (False, strict) if isinstance(failure, HistoryError) else (keeping, False)
            error = error or failure
            _note_error(result, failure)
            with suppress(OutputError):
                withdraw_outputs(rules)


@contextmanager
def _opening(rules: RunRules) -> Iterator["Store"]:
    from skewcheck.nightly.history import remove_old_reports
    from skewcheck.nightly.store import writing

    with writing(rules.home) as store:
        yield store
        remove_old_reports(rules)


def _store_write_send(rules: RunRules, result: Result, store: "Store | None", *, alert: bool, strict: bool) -> Outcome:
    """All under the store's lock, so that overlapping runs neither mix their files nor send one alert twice."""
    news = _gather_news(rules, result, store)
    receivers = {name: own for name, own in news.items() if alert and getattr(rules.alerts, name, None)}
    linked = _write_outputs(rules, result, news["slack"], strict=strict)
    if store:
        for name, own in receivers.items():
            store.owe(name, rules.date, own)
        store.commit()
    if not (alert and rules.alerts):
        return Outcome(result)
    outcome = _send(rules, rules.alerts, result, store, receivers, linked=linked)
    if outcome.undelivered:
        _write_outputs(rules, result, news["slack"], strict=False)
    return outcome


def _gather_news(rules: RunRules, result: Result, store: "Store | None") -> dict[str, Notification]:
    """Sets `result.history`. Slack's news is there with or without a receiver, for slack.json."""
    result.history = None
    if store:
        from skewcheck.nightly.history import remember

        record, result.history = remember(store, result, rules)
        incidents = result.history.incidents
    else:
        record = record_of(result, rules)
        incidents = next_incidents([], record)
    troubled = [feature.name for feature in result.features if feature.status != "pass"]
    troubled += [incident.feature for incident in incidents if incident.feature and incident.is_open]
    if mutes := [mute for name in dict.fromkeys(troubled) if (mute := mute_on(rules, name))]:
        result.history = (result.history or History()).model_copy(update={"mutes": mutes})

    def heard_by(receiver: str) -> ReceiverState:
        if store is None:
            return ReceiverState()
        return store.heard(receiver, rules.date) if getattr(rules.alerts, receiver, None) else store.known(rules.date)

    receivers = ["slack", "webhook"] if rules.alerts and rules.alerts.webhook else ["slack"]
    return {name: notification_for(heard_by(name), result, record, incidents, rules) for name in receivers}


def _write_outputs(rules: RunRules, result: Result, news: Notification, *, strict: bool) -> bool:
    """Returns whether there is a report. result.json is last, so a folder that has it is complete."""
    from skewcheck.report.html import render_html

    def write(name: str, render: Callable[[], str]) -> bool:
        try:
            write_text(rules.folder / name, render())
        except Exception as error:
            if strict:
                raise OutputError(describe_error(error)) from error
            return False
        return True

    linked = write("report.html", lambda: render_html(result))
    write("slack.json", lambda: json.dumps(render_slack(result, rules, news, linked=linked), indent=2))
    write("result.json", result.model_dump_json)
    return linked


def _send(
    rules: RunRules,
    alerts: AlertRules,
    result: Result,
    store: "Store | None",
    news: dict[str, Notification],
    *,
    linked: bool,
) -> Outcome:
    from skewcheck.nightly.delivery import send_gauges, send_notifications, unready

    warnings = []

    def settle(receiver: str) -> None:
        if store and not store.settle(receiver):
            warnings.append("An alert was sent, but the history could not note that. The next run will repeat it.")

    success = store.last_success() if store else None if result.status == "error" else result.run.started
    history = result.history or History()
    history.undelivered = send_notifications(
        result, rules, alerts, news, linked=linked, settle=settle if store else None
    )
    # Gauges tell how things stand now, which a run of an old date does not know.
    if not history.later_date:
        history.undelivered += send_gauges(result.model_copy(update={"history": history}), alerts, success)
    if history.undelivered:
        result.history = history
    else:
        warnings += unready(alerts)
    return Outcome(result, undelivered=tuple(history.undelivered), warnings=tuple(warnings))
