"""One feature in depth, for `skewcheck explain`."""

import datetime as dt
from collections.abc import Sequence

from skewcheck.common.text import duration, percent
from skewcheck.report import facts, sentences
from skewcheck.report.console import Console
from skewcheck.report.formats import cell, figure, label, share
from skewcheck.result.diagnosis import Example, Timeline
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Result

# A longer one, as a list of many files makes, would scroll the cause off the screen.
LONGEST_SET_UP = 2000
_BLOCKS = "▁▂▃▄▅▆▇█"


def explain(console: Console, result: Result, feature: FeatureResult) -> None:
    title = f"{feature.name} ({', '.join(filter(None, [feature.type, result.name, str(result.run.date)]))})"
    console.say(feature.status.upper(), title, label_style=feature.status, style="bold")
    if result.run.sample:
        console.say("Sample", sentences.sampling(result.run.sample))
    if feature.sensitive:
        console.say("", facts.WITHHELD, style="dim")
    console.gap()
    for cause in feature.causes:
        part = f" ({percent(cause.share)} of the mismatches)" if feature.mismatches else ""
        console.say("Why", f"{cause.summary.removesuffix('.')}{part}.{facts.fitted_value(cause)}")
        if cause.advice:
            console.say("", cause.advice, style="dim")
        if len(feature.causes) > 1:
            _examples(console, "", cause.examples)
        console.gap()
    for heading, text in facts.facts(result, feature):
        console.say(heading, text)
    if feature.timeline and any(feature.timeline.rates):
        _timeline(console, feature.timeline)
    _tables(console, feature)
    if feature.sql:
        console.gap()
        if len(result.run.sql or "") <= LONGEST_SET_UP:
            console.say("SQL", "This counts the mismatches:")
            console.verbatim("\n".join(filter(None, [result.run.sql, feature.sql])))
        else:
            console.say("SQL", "This counts the mismatches, after the set-up in the report (`run.sql` in result.json):")
            console.verbatim(feature.sql)


def _timeline(console: Console, timeline: Timeline) -> None:
    peak = max(rate or 0 for rate in timeline.rates)
    blocks = (" " if r is None else _BLOCKS[max(1, round(7 * r / peak))] if r else _BLOCKS[0] for r in timeline.rates)
    start = sentences.moment(dt.datetime.fromisoformat(timeline.start))
    console.gap()
    console.verbatim("".join(blocks), label="Rate")
    console.say(
        "", f"From {start}, in steps of {duration(timeline.step_seconds)}; at most {percent(peak)}.", style="dim"
    )


def _tables(console: Console, feature: FeatureResult) -> None:
    if feature.lag_curve:
        points = [[facts.lag(p.lag_seconds), share(p.match_rate), figure(p.mean_error)] for p in feature.lag_curve]
        console.gap()
        console.table("Lag", [["offline delayed by", "mismatches that match", "mean error"], *points])
    console.gap()
    if feature.wrong_pairs:
        pairs = [[cell(pair.offline), cell(pair.serving), f"{pair.count:,}"] for pair in feature.wrong_pairs]
        console.table("Values", [["offline", "serving", "rows"], *pairs])
    elif repeated := facts.repeated_values(feature):
        values = [[cell(wrong.value), f"{wrong.count:,}"] for wrong in repeated]
        console.table("Values", [["wrongly served", "rows"], *values])
    console.gap()
    _examples(console, "Rows", feature.examples)


def _examples(console: Console, heading: str, examples: Sequence[Example]) -> None:
    if examples:
        rows = [[*map(label, row.key.values()), cell(row.offline), cell(row.serving)] for row in examples]
        console.table(heading, [[*examples[0].key, "offline", "serving"], *rows])
