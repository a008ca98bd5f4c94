"""What `explain --request` prints."""

from collections.abc import Callable

from skewcheck.common.text import listed, plural
from skewcheck.report import formats
from skewcheck.report.console import Console
from skewcheck.report.formats import NOTHING, cell, figure
from skewcheck.result.base import Value
from skewcheck.result.request import RequestDetail, RequestRow

# Of a longer list: those this high on either side, and the positives.
MOST_ROWS = 20


def write_request(console: Console, detail: RequestDetail) -> None:
    names = {found.feature for row in detail.rows for found in row.differences}
    differ = f"{len(names):,} of {plural(detail.compared, 'feature')} differ{'s' * (len(names) == 1)}"
    outcome = differ if any(row.only_in is None for row in detail.rows) else "no row is on both sides"
    console.say("Request", f"{formats.where(detail.request)}: {plural(len(detail.rows), 'row')}; {outcome}.")
    shown = [row for place, row in enumerate(detail.rows) if _is_notable(place, row)]
    rest = [name for name in detail.rows[0].key if name not in detail.request]
    keys = {name: _key_part(name) for name in rest}

    columns = {
        "offline rank": lambda row: str(row.offline.rank or ""),
        "serving rank": lambda row: str(row.serving.rank or ""),
        "offline score": lambda row: _score(row.offline.score),
        "serving score": lambda row: _score(row.serving.score),
        "label": lambda row: f"{row.label:g}" if isinstance(row.label, float) else str(row.label or ""),
        "only in": lambda row: row.only_in or "",
    }
    if filled := [(title, text) for title, text in columns.items() if any(map(text, shown))]:
        titles, texts = zip(*keys.items(), *filled, strict=True)
        console.gap()
        console.table("Rows", [list(titles), *([text(row) or NOTHING for text in texts] for row in shown)])
    if len(shown) < len(detail.rows):
        console.say("", f"And {plural(len(detail.rows) - len(shown), 'more row')}, which --json has.", style="dim")

    lines = [
        [
            *(text(row) for text in keys.values()),
            found.feature,
            cell(found.offline),
            cell(found.serving) + " (within max_lag)" * found.within_lag,
        ]
        for row in shown
        for found in row.differences
    ]
    if lines:
        console.gap()
        console.table("Values", [[*keys, "feature", "offline", "serving"], *lines])
    console.gap()
    unseen = sorted(names - {found.feature for row in shown for found in row.differences})
    notes = {
        f"Different only in the rows left out: {listed(unseen, len(unseen))}.": unseen,
        f"Not compared: {listed(detail.uncompared)}.": detail.uncompared,
        f"No model was run. {detail.why_unscored}": detail.why_unscored,
        f"Changed since that run: {listed(detail.changed_inputs)}.": detail.changed_inputs,
    }
    for note, applies in notes.items():
        if applies:
            console.say("note", note)


def _is_notable(place: int, row: RequestRow) -> bool:
    is_positive = row.serving.rank is not None and isinstance(row.label, float) and row.label > 0
    return place < MOST_ROWS or (row.offline.rank or MOST_ROWS + 1) <= MOST_ROWS or is_positive


def _key_part(name: str) -> Callable[[RequestRow], str]:
    return lambda row: formats.label(row.key[name])


def _score(score: Value) -> str:
    return figure(score) if isinstance(score, float) else str(score or "")
