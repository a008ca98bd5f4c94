"""A check or a gate as a job: whatever happens is written down, and those who should know are told.

The history's modules are imported where they are used, so that a run with no name does not load SQLite.
"""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from skewcheck.common.errors import HistoryError, OutputError, SkewcheckError, debug, describe_error
from skewcheck.common.files import OUTPUTS, PARTIAL, REPLAYED, remove_outputs, write_private, write_text
from skewcheck.common.progress import Progress, quietly
from skewcheck.nightly.incidents import next_incidents
from skewcheck.nightly.notifications import Notification, ReceiverState, is_muted, mute_on, notification_for
from skewcheck.nightly.recency import NO_HISTORY
from skewcheck.nightly.record import Record, is_narrower, record_of
from skewcheck.pipeline.check import new_result, run_check
from skewcheck.pipeline.stored_rules import trust
from skewcheck.report.findings.run import error_finding
from skewcheck.report.slack import render_slack
from skewcheck.result.finding import Finding
from skewcheck.result.history import History
from skewcheck.result.model import Result
from skewcheck.rules.load import RulesError
from skewcheck.rules.model import UNNAMED, Rules, RunRules

if TYPE_CHECKING:
    from skewcheck.compare.comparison import Comparison
    from skewcheck.nightly.delivery import Delivery, Outgoing
    from skewcheck.nightly.store import Store

# Whether to send alerts. With "later" they are put in the outbox, for `send_together`.
Alert = bool | Literal["later"]
AnyRules = TypeVar("AnyRules", bound=RunRules)
# Renders the Slack message, given `linked`: whether there is a report to link to.
Message = Callable[..., dict[str, Any]]


@dataclass(frozen=True)
class JobOutcome:
    result: Result
    # Where its report is, if one was written.
    folder: Path | None = None
    # What stopped the check, if anything did.
    error: BaseException | None = None
    # Why an alert was not delivered.
    undelivered: tuple[str, ...] = ()
    # Trouble that changes no exit status.
    warnings: tuple[str, ...] = ()
    # The folder that holds its history, beside those of other models.
    reports: Path | None = None
    # The alerts that were left for `send_together`.
    held: "Outgoing | None" = None

    @property
    def exit_status(self) -> int:
        return {"fail": 1, "error": 2}.get(self.result.status, 3 if self.undelivered else 0)


def run_job(
    rules: Rules, *, alert: Alert, backfill: bool = False, isolated: bool = False, progress: Progress = quietly
) -> JobOutcome:
    """In a `backfill` no error replaces a stored verdict, since an old date's data may have expired.

    An `isolated` check has a process of its own, so that a crash or a lack of memory ends no other check.
    """
    rules = with_own_history(rules)
    try:
        if not _holds_report_of(rules, _stored_verdict(rules)):
            withdraw_outputs(rules)
    except OutputError as error:
        return report_failure(rules, error, alert=alert)
    checked = (_check_isolated if isolated else _check)(rules, progress)
    outcome = _publish(rules, *checked, alert=alert, backfill=backfill)
    return outcome if backfill else with_pages(rules, outcome)


def report_failure(rules: RunRules, error: BaseException, *, alert: Alert) -> JobOutcome:
    rules = with_own_history(rules)
    if isinstance(error, RulesError) and rules.alerts is None and rules.name != UNNAMED:
        from skewcheck.nightly.history import recall_receivers

        with suppress(HistoryError):
            rules = rules.model_copy(update={"alerts": recall_receivers(rules)})
    return with_pages(rules, _publish(rules, _with_error(new_result(rules), error), error, alert=alert))


def send_together(outcomes: Sequence[JobOutcome]) -> list[JobOutcome]:
    """Sends the alerts that these jobs left for later, with a fault that they share told once to each channel."""
    from skewcheck.nightly.delivery import Delivery, send_alerts
    from skewcheck.nightly.store import writing

    sent, deliveries, stores = list(outcomes), dict[int, Delivery](), dict[int, "Store"]()
    held = {at: outcome.held for at, outcome in enumerate(outcomes) if outcome.held}
    with ExitStack() as locks:
        # In one order, or two such commands could each wait for the other.
        for at, outgoing in sorted(held.items(), key=lambda entry: entry[1].rules.home.resolve()):
            try:
                store = locks.enter_context(writing(outgoing.rules.home))
                # Another run may have sent some of it meanwhile.
                left = {
                    receiver: own.only({change.key for change in store.outbox(receiver)})
                    for receiver, own in outgoing.notifications.items()
                }
                deliveries[at], stores[at] = Delivery(outgoing._replace(notifications=left), store), store
            except HistoryError as error:
                sent[at] = replace(outcomes[at], undelivered=(f"The alerts were left for the next run. {error}",))
        send_alerts([deliveries[at] for at in sorted(deliveries)])
        for at, delivery in deliveries.items():
            rules, result, notifications, _ = held[at]
            is_current = any(run.started == result.run.started for run in stores[at].records(rules.date, 1))
            if delivery.problems and is_current:
                _write_check(rules, delivery.result, notifications["slack"], strict=False)
            sent[at] = _delivered(outcomes[at], delivery)
    return sent


def with_pages(rules: RunRules, outcome: JobOutcome) -> JobOutcome:
    """Brings the model's index and the overview up to date."""
    if rules.name == UNNAMED or not rules.home.is_dir():
        return outcome
    from skewcheck.pipeline.pages import refresh_pages

    return replace(outcome, warnings=(*outcome.warnings, *refresh_pages(rules)), reports=Path(rules.reports))


def with_own_history(rules: AnyRules) -> AnyRules:
    if rules.named_after is None:
        return rules
    from skewcheck.nightly.history import own_name

    return rules.model_copy(update={"name": own_name(rules, rules.named_after)})


def withdraw_outputs(rules: RunRules, keep: str | None = None) -> None:
    """So that a run which dies leaves no older result looking current."""
    try:
        remove_outputs(rules.folder, (name for name in OUTPUTS if name != keep))
    except OSError as error:
        raise OutputError(f"Could not write to {rules.folder}: {error.strerror}.") from error


def keep_earlier_outputs(rules: RunRules) -> None:
    """Moves a finished run's files to `earlier/1`, `earlier/2` and so on, which leaves its folder free."""
    if (rules.folder / "result.json").is_file():
        kept = next(folder for n in count(1) if not (folder := rules.folder / "earlier" / str(n)).exists())
        try:
            kept.mkdir(parents=True)
            for file in filter(Path.exists, (rules.folder / name for name in OUTPUTS)):
                file.rename(kept / file.name)
        except OSError as error:
            raise OutputError(f"Could not write to {kept}: {error.strerror}.") from error
    withdraw_outputs(rules)


def announce(
    rules: RunRules, result: Result, page: Callable[[], str], message: Message, *, write: bool, alert: bool
) -> JobOutcome:
    """Writes and sends a result that the history does not keep, and that no failure here may change."""
    problems, linked = list[str](), False
    try:
        linked = write and write_outputs(rules.folder, result, page, message)
    except OutputError as error:
        problems.append(str(error))
        with suppress(OutputError):
            withdraw_outputs(rules)
    if alert and rules.alerts and rules.alerts.slack:
        from skewcheck.nightly.delivery import noting, send_to_slack

        with noting(problems, "slack"):
            send_to_slack(message(linked=linked), rules.alerts.slack, rules.alerts)
    outcome = JobOutcome(result, rules.folder if linked else None, undelivered=tuple(problems))
    return with_pages(rules, outcome) if write else outcome


def write_outputs(
    folder: Path, result: Result, page: Callable[[], str], message: Message, *, strict: bool = True
) -> bool:
    """Returns whether there is a report. Unless `strict`, it writes what it can."""

    def write(name: str, render: Callable[[], str | bytes]) -> bool:
        try:
            if isinstance(content := render(), str):
                write_text(folder / name, content)
            else:
                write_private(folder / name, content)
        except Exception as error:
            if strict:
                raise OutputError(describe_error(error)) from error
            return False
        return True

    linked = write("report.html", page)
    write("slack.json", lambda: json.dumps(message(linked=linked), indent=2))
    if result.replay and result.replay.is_saved and isinstance(rows := result.replay.rows, bytes):
        write(REPLAYED, lambda: rows)
    trust(result)
    # Last, so that a folder which has it is complete.
    write("result.json", result.model_dump_json)
    return linked


def _check(rules: Rules, progress: Progress) -> tuple[Result, BaseException | None]:
    def export(comparison: "Comparison", result: Result) -> Iterable[Finding]:
        from skewcheck.report.evidently_export import export_to_evidently

        progress("Writing to Evidently")
        return export_to_evidently(comparison, result, (_aside(rules, result, _stored_verdict(rules)) or rules).folder)

    try:
        recalled = NO_HISTORY
        if rules.name != UNNAMED:
            from skewcheck.nightly.history import recall

            recalled = recall(rules)
        result = run_check(rules, progress, recalled, export if rules.evidently else None)
    except (KeyboardInterrupt, SystemExit):
        raise
    # A panic in a compiled library is no Exception.
    except BaseException as error:
        return _with_error(new_result(rules), error), error
    progress("Writing the report")
    return result, None


def _check_isolated(rules: Rules, progress: Progress) -> tuple[Result, BaseException | None]:
    from skewcheck.common.processes import call_isolated

    try:
        return call_isolated(partial(_checked_result, rules), progress), None
    except SkewcheckError as error:
        return _with_error(new_result(rules), error), error


def _checked_result(rules: Rules, progress: Progress) -> Result:
    """An error cannot always be passed to another process, so its traceback is shown here."""
    result, error = _check(rules, progress)
    debug(error)
    return result


def _with_error(result: Result, error: BaseException) -> Result:
    found = error_finding(error)
    findings = result.findings if any(f.id == found.id for f in result.findings) else [found, *result.findings]
    return result.model_copy(update={"status": "error", "findings": findings})


def _stored_verdict(rules: RunRules) -> Record | None:
    if rules.name == UNNAMED:
        return None
    from skewcheck.nightly.store import reading

    with suppress(HistoryError), reading(rules.home) as store:
        return store.verdict_on(rules.date) if store else None
    return None


def _holds_report_of(rules: RunRules, stored: Record | None) -> bool:
    return stored is not None and (rules.home / stored.folder).resolve() == rules.folder.resolve()


def _aside(rules: RunRules, result: Result, stored: Record | None, backfill: bool = False) -> RunRules | None:
    """Returns the rules to write a run by if it must not replace the stored run of its date, and else None."""
    if not (stored and ((backfill and result.status == "error") or is_narrower(record_of(result, rules), stored))):
        return None
    return rules.model_copy(update={"out": str(rules.folder / PARTIAL)}) if _holds_report_of(rules, stored) else rules


def _publish(
    rules: RunRules, result: Result, error: BaseException | None, *, alert: Alert, backfill: bool = False
) -> JobOutcome:
    """If the history or a file cannot be written, that becomes the run's error, and the rest is done without it."""
    keeping, strict, aside = rules.name != UNNAMED, True, None
    while True:
        try:
            with _opening(rules) if keeping else nullcontext() as store:
                aside = aside or _aside(rules, result, store.verdict_on(rules.date) if store else None, backfill)
                if aside is None:
                    return replace(_store_write_send(rules, result, store, alert=alert, strict=strict), error=error)
                outcome = _store_write_send(aside, result, None, alert=False, strict=strict)
                return replace(outcome, error=error, warnings=(_kept(rules),))
        except (HistoryError, OutputError) as failure:
            keeping, strict = (False, strict) if isinstance(failure, HistoryError) else (keeping, False)
            result, error = _with_error(result, failure), error or failure


def _kept(rules: RunRules) -> str:
    return (
        f"An earlier run of {rules.date} checked more, so it and its report are kept, and nothing was sent. "
        f"To replace it, first run: skewcheck history {shlex.quote(str(rules.home))} --forget {rules.date}"
    )


@contextmanager
def _opening(rules: RunRules) -> Iterator["Store"]:
    from skewcheck.nightly.history import remove_old_reports
    from skewcheck.nightly.store import writing

    with writing(rules.home) as store:
        yield store
        remove_old_reports(rules)


def _store_write_send(
    rules: RunRules, result: Result, store: "Store | None", *, alert: Alert, strict: bool
) -> JobOutcome:
    """All under the store's lock, so that overlapping runs neither mix their files nor send one alert twice."""
    result, notifications = _with_history(rules, result, store)
    exported = isinstance(rules, Rules) and rules.evidently and result.status != "error"
    with nullcontext() if strict else suppress(OutputError):
        withdraw_outputs(rules, keep="evidently.html" if exported else None)
    linked = _write_check(rules, result, notifications["slack"], strict=strict)
    due = {name: own for name, own in notifications.items() if alert and getattr(rules.alerts, name, None)}
    if store:
        for receiver, notification in due.items():
            store.enqueue(receiver, rules.date, notification)
        store.commit()
    outcome = JobOutcome(result, rules.folder if linked else None)
    if not (alert and rules.alerts):
        return outcome
    from skewcheck.nightly.delivery import Delivery, Outgoing, send_alerts

    outgoing = Outgoing(rules, result, notifications, linked)
    # With no store, nothing would keep the alerts safe until later.
    if alert == "later" and store:
        return replace(outcome, held=outgoing)
    send_alerts([delivery := Delivery(outgoing, store)])
    if delivery.problems:
        _write_check(rules, delivery.result, notifications["slack"], strict=False)
    return _delivered(outcome, delivery)


def _write_check(rules: RunRules, result: Result, notification: Notification, *, strict: bool) -> bool:
    from skewcheck.report.html import render_html

    message = partial(render_slack, result, rules, notification)
    return write_outputs(rules.folder, result, lambda: render_html(result), message, strict=strict)


def _delivered(outcome: JobOutcome, delivery: "Delivery") -> JobOutcome:
    warnings = (*outcome.warnings, *delivery.warnings)
    return replace(outcome, result=delivery.result, undelivered=tuple(delivery.problems), warnings=warnings, held=None)


def _with_history(rules: RunRules, result: Result, store: "Store | None") -> tuple[Result, dict[str, Notification]]:
    """Also returns each receiver's notification. Slack has one even if it is no receiver, for slack.json."""
    history: History | None = None
    if store:
        from skewcheck.nightly.history import remember

        record, history = remember(store, result, rules)
    else:
        record = record_of(result, rules)
    incidents = history.incidents if history else next_incidents([], record)
    troubled = [feature.name for feature in result.features if feature.status != "pass"]
    troubled += [name for incident in incidents if incident.is_open for name in incident.members]
    if mutes := [mute for name in dict.fromkeys(troubled) if (mute := mute_on(rules, name))]:
        marked = [i.model_copy(update={"muted": is_muted(rules, record, i.members)}) for i in incidents]
        history = (history or History()).model_copy(update={"mutes": mutes, "incidents": marked if history else []})

    def state_of(receiver: str) -> ReceiverState:
        if store is None:
            return ReceiverState()
        is_receiver = getattr(rules.alerts, receiver, None)
        return store.receiver_state(receiver, rules.date) if is_receiver else store.informed_state(rules.date)

    receivers = ["slack", "webhook"] if rules.alerts and rules.alerts.webhook else ["slack"]
    notifications = {name: notification_for(state_of(name), result, record, incidents, rules) for name in receivers}
    return result.model_copy(update={"history": history}), notifications
