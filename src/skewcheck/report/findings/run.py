"""Findings about a run as a whole: its inputs, and what stopped it."""

import datetime as dt
from collections.abc import Sequence

from skewcheck.common.errors import HistoryError, OutputError, describe_error
from skewcheck.common.text import listed, percent, plural
from skewcheck.join.columns import Columns
from skewcheck.result.base import Status
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.model import Input, LostRows
from skewcheck.result.replay import Replay

MOST_CLASHES = 3
_ERROR_KINDS: dict[type, Kind] = {HistoryError: Kind.HISTORY_ERROR, OutputError: Kind.OUTPUT_ERROR}


def bad_rows(status: Status, inputs: Sequence[Input]) -> Finding:
    counts = [f"{plural(found.bad_rows, 'row')} of {found.role}" for found in inputs if found.bad_rows]
    summary = f"{listed(counts)} could not be read and were left out, as `max_bad_rows` allows."
    return Finding(id=Kind.BAD_ROWS.id(), status=status, summary=summary)


def failed_requests(status: Status, replay: Replay) -> Finding:
    first = replay.failures[0]
    counted = f"{replay.failed:,} of {plural(replay.requests, 'replayed request')} failed"
    reasons = [f"{f.reason} ({f.count:,})" for f in replay.failures] if replay.failures[1:] else [first.reason]
    summary = f"{counted}: {listed(reasons)}."
    return Finding(
        id=Kind.FAILED_REQUESTS.id(),
        status=status,
        summary=f"{counted}: {first.reason}: {first.text}." if first.text and not replay.failures[1:] else summary,
        alert_summary=summary,
        advice="They were not compared. Fix the service, or leave them out with a `where` under `requests`.",
        examples=[
            f"{', '.join(f'{name} = {value}' for name, value in key.items())}: {failure.reason}"
            for failure in replay.failures
            for key in failure.keys
        ],
    )


def unreturned(status: Status, names: Sequence[str]) -> Finding:
    return Finding(
        id=Kind.UNRETURNED.id(),
        status=status,
        summary=f"The service did not return {listed(names)}, which the offline SQL computes. The requests' own values "
        f"stood in, so the serving code for {'them' if names[1:] else 'it'} was not tested.",
        advice="Have the service return every feature. List a column that is not one in `segments` or `ignore`.",
    )


def lost_rows(status: Status, lost: LostRows) -> Finding:
    ways = [
        (lost.dropped, "dropped because its queue was full", "Lower the logger's `sample`, or raise `queue_rows`."),
        (lost.unwritten, "that it could not write", "The service's own log says why, under skewcheck.logging."),
    ]
    return Finding(
        id=Kind.LOST_ROWS.id(),
        status=status,
        summary=f"The logger lost {percent(lost.share)} of its rows: "
        f"{listed([f'{rows:,} {how}' for rows, how, _ in ways if rows])}. Skew in those rows would not be seen.",
        advice=" ".join(advice for rows, _, advice in ways if rows),
    )


def no_features(status: Status, columns: Columns, features: Sequence[FeatureResult]) -> Finding:
    clashes = [(f.name, f.uncompared.detail) for f in features if f.uncompared and f.uncompared.kind == "type_clash"]
    alone = {"offline": columns.absent, "serving": columns.context}
    sentences = [
        f"The sides share only the ids of entities ({listed(columns.features)}), so nothing was compared."
        if columns.features
        else "No feature is on both sides in a comparable form, so nothing was compared.",
        *(f"For {name}, {detail.removesuffix('.')}." for name, detail in clashes[:MOST_CLASHES]),
        *(f"Only {side} has {listed(names)}." for side, names in alone.items() if names),
    ]
    advice = (
        "Write each feature in the same form on both sides."
        if clashes
        else "If the sides name features differently, add `rename` to one. If the log holds them in one column, set "
        "`layout`."
    )
    return Finding(id=Kind.NO_FEATURES.id(), status=status, summary=" ".join(sentences), advice=advice)


def all_missing(status: Status) -> Finding:
    return Finding(
        id=Kind.ALL_MISSING.id(),
        status=status,
        summary="Every feature is missing on every row of both sides, so no value was compared.",
        advice="Check that the features are filled in before they are logged, and that these are the right inputs.",
    )


def error_finding(error: BaseException) -> Finding:
    from skewcheck.common.user_code import UserCodeError

    summary = describe_error(error)
    for_alerts = error.for_alerts(summary) if isinstance(error, UserCodeError) else None
    id_ = _ERROR_KINDS.get(type(error), Kind.ERROR).id()
    return Finding(id=id_, status="error", summary=summary, alert_summary=for_alerts)


def repeated_log(status: Status, date: dt.date, earlier: dt.date) -> Finding:
    return Finding(
        id=Kind.STALE_LOG.id(),
        status=status,
        summary=f"The serving log has no new rows since it was checked for {earlier}, so it says nothing about {date}.",
        advice=f"Check the job that writes the log. To look at these rows again, pass --date {earlier}.",
    )


def old_partition(status: Status, date: dt.date) -> Finding:
    return Finding(
        id=Kind.STALE_LOG.id(),
        status=status,
        summary=f"The serving log of {date} holds only rows from before that date.",
        advice="Check the job that writes the log. If a date's files are meant to hold the day before, "
        "set `period: 2d`.",
    )
