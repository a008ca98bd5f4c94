"""Two runs compared, for a terminal and for a pull request. Like a run's summary, it quotes no example."""

from collections.abc import Iterator

from skewcheck.common.text import listed, percent, plural, upper_first
from skewcheck.report import sentences
from skewcheck.report.console import Console
from skewcheck.report.formats import NOTHING, between, figure, signed
from skewcheck.report.markdown import escaped, table
from skewcheck.result.diff import FaultChange, FaultState, MetricChange, RunDiff, RunSummary
from skewcheck.result.impact import MetricGap

MOST_IN_A_GROUP = 10
# By field of `RunDiff`: its label, its words after a count, and its colour.
_GROUPS = {
    "new": ("New", "new", "fail"),
    "worse": ("Worse", "worse", "fail"),
    "fixed": ("Fixed", "fixed", "pass"),
    "unchecked": ("Unknown", "not checked again", "warn"),
    "ongoing": ("Open", "still open", "warn"),
    "accepted": ("Note", "now accepted", "dim"),
    "new_warnings": ("Warn", "new but only warning", "warn"),
}


def headline(diff: RunDiff) -> str:
    counts = [
        f"{len(changes):,} {words}" for group, (_, words, _) in _GROUPS.items() if (changes := getattr(diff, group))
    ]
    nothing_bad = ["nothing new or worse"] if diff.status == "pass" and not diff.new_warnings else []
    return upper_first(", ".join([*counts, *nothing_bad])) if counts else "No fault in either run"


def write_diff(console: Console, diff: RunDiff) -> None:
    console.say(diff.status.upper(), headline(diff), label_style=diff.status, style="bold")
    console.gap()
    console.say("Before", _run(diff.before))
    console.say("After", _run(diff.after))
    console.gap()
    for label, style, text in _lines(diff, None):
        console.say(label, text, label_style=style)
    console.gap()
    if rows := list(map(_metric, diff.metrics)):
        console.table("Cost", [[title.lower() for title in rows[0]], *(list(row.values()) for row in rows)])
        console.gap()
    for note in _notes(diff):
        console.say("note", note)


def diff_markdown(diff: RunDiff) -> str:
    blocks = [
        f"### {sentences.SIGNS[diff.status]} {headline(diff)}",
        escaped(f"Before: {_run(diff.before)} After: {_run(diff.after)}"),
        "\n".join(f"- **{label}** {escaped(text)}" for label, _, text in _lines(diff, MOST_IN_A_GROUP)),
        table(list(map(_metric, diff.metrics))),
        *map(escaped, _notes(diff)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _run(run: RunSummary) -> str:
    return f"{run.name}, {run.date}: {run.status}" + (f" on {plural(run.rows, 'row')}." if run.rows else ".")


def _lines(diff: RunDiff, most: int | None) -> Iterator[tuple[str, str, str]]:
    for group, (label, _, style) in _GROUPS.items():
        changes: list[FaultChange] = getattr(diff, group)
        for change in changes[:most]:
            yield label, style, _describe(change, group)
        if rest := changes[len(changes[:most]) :]:
            yield label, style, f"{sentences.left_out(len(rest))}: {listed([change.title for change in rest])}."


def _describe(change: FaultChange, group: str) -> str:
    before, after = change.before, change.after
    if group == "unchecked":
        news = "the second run did not compare enough to tell"
    elif group == "accepted":
        news = "now accepted, and not fixed"
    elif before and after:
        news = f"{_size(before)} before, {_size(after)} after"
    else:
        news = f"{_size(before)} before, gone after" if before else _size(after) if after else ""
    if after and after.summary:
        # A new fault's own sentence has its name and size.
        said = sentences.sentence(after.summary)
        return f"{change.title}: {news}. {said}" if before else said
    was = f" It was: {sentences.sentence(before.summary)}" if before and before.summary and group == "fixed" else ""
    return f"{change.title}: {news}.{was}"


def _size(state: FaultState) -> str:
    if state.rate is None:
        return {"pass": "passes", "warn": "warns"}.get(state.status, "fails")
    return f"{percent(state.rate)} of rows wrong" if state.rate else "no row wrong"


def _metric(metric: MetricChange) -> dict[str, str]:
    def gap(figures: MetricGap | None) -> str:
        if figures is None or not figures.interval or not any(figures.interval):
            return signed(figures.gap) if figures else NOTHING
        return f"{signed(figures.gap)} ({between(figures.interval)})"

    return {
        "Metric": metric.title,
        "Served before": figure(metric.before.replay if metric.before else None),
        "Served after": figure(metric.after.replay if metric.after else None),
        "Gap before": gap(metric.before),
        "Gap after": gap(metric.after),
    }


def _notes(diff: RunDiff) -> Iterator[str]:
    if diff.dropped:
        yield f"The second run did not compare {listed(diff.dropped, 10)}, which the first did."
    if diff.changed_rules:
        yield f"The runs' rules differ in {listed(diff.changed_rules, 10)}, so a change may come from the rules alone."
    pairs = [(metric.before.offline, metric.after.offline) for metric in diff.metrics if metric.before and metric.after]
    if any(figure(before) != figure(after) for before, after in pairs):
        yield "The offline figures differ between the runs too, so compare the gaps, not the served figures."
