"""Findings about the join. Their sentences name columns; keys are only in the examples."""

from skewcheck.common.sides import BySide
from skewcheck.common.text import duration, listed, percent, plural
from skewcheck.join import diagnostics as found
from skewcheck.join.gaps import Gap
from skewcheck.join.joined import Joined
from skewcheck.result.base import HIDDEN, SideName, Status
from skewcheck.result.finding import Finding, Kind
from skewcheck.rules.sensitivity import Sensitivity

_OTHER: dict[SideName, SideName] = {"serving": "offline", "offline": "serving"}
_REPAIRS: dict[found.Repair, str] = {
    "case": "letter case",
    "spaces": "spaces around the value",
    "zeros": "padding with leading zeros",
    "point_zero": "a trailing .0",
    "separators": "case, spaces, padding or separators",
    "affix": "a prefix or suffix around the number",
}


def ambiguous(status: Status, joined: Joined, why: found.Ambiguity) -> Finding:
    serving, offline = joined.serving.counts.ambiguous, joined.offline.counts.ambiguous
    summary = (
        f"The key ({', '.join(joined.shown_key)}) is not unique: {plural(serving, 'serving row')} "
        f"and {plural(offline, 'offline row')} have a key whose rows differ, and were set aside."
    )
    if why.column is None:
        advice = "No further id or time makes it unique. Remove the conflicting rows, or choose with `where`."
    elif why.only_in_log:
        advice = (
            f"Rows of one key differ in {why.column}, which only the log has. If it names the model, set "
            f"`variant: {why.column}`. If it is an id, add it to offline and to the key."
        )
    else:
        advice = f"Adding {why.column} would make it unique: --key {','.join([*joined.rules.key, why.column])}"
    examples = list(map(_key, why.examples))
    return Finding(id=Kind.AMBIGUOUS.id(), status=status, summary=summary, advice=advice, examples=examples)


def no_match(status: Status, joined: Joined, why: found.Unmatched) -> Finding:
    summary = f"No row matched on the key ({', '.join(joined.shown_key)}), so nothing was compared."
    return _explained(Finding(id=Kind.NO_MATCH.id(), status=status, summary=summary), why)


def low_coverage(status: Status, joined: Joined, side: SideName, why: found.Unmatched | None) -> Finding:
    rules, other = joined.rules, _OTHER[side]
    counts, others = getattr(joined, side).counts, getattr(joined, other).counts
    summary = (
        f"Only {percent(counts.coverage)} of {side} rows are matched ({counts.matched:,} of "
        f"{counts.rows - counts.repeated:,}), under the {percent(rules.min_coverage)} needed."
    )
    advice = None
    if others.coverage >= rules.min_coverage and counts.unmatched:
        part = "the log is a sample" if other == "serving" else "offline holds only some requests"
        advice = f"If {part}, say so with --expect {other} (`expect: {other}` in the rules). If not, rows were lost."
        if side == "offline" and not rules.period and rules.time in joined.aligned.offline.types:
            # First, since `expect` would also let a lost log pass.
            advice = f"If offline covers more days than the log, set `period: day` and pass --date. {advice}"
    finding = Finding(id=Kind.COVERAGE.id(side), status=status, summary=summary, advice=advice)
    return _explained(finding, why) if why else finding


def gap(status: Status, where: Gap, is_declared: bool, private: Sensitivity) -> Finding:
    """Only a declared segment's values are in the sentence, which alerts repeat."""
    values = ["missing" if value is None else repr(value) for value in where.values]
    if len(where.hours) == 1:
        place = f"in the hour from {where.hours[0]:%Y-%m-%d %H:%M} UTC"
    elif where.hours:
        place = f"in {len(where.hours):,} hours (the first from {where.hours[0]:%Y-%m-%d %H:%M} UTC)"
    elif not values:
        place = f"for some values of {where.column}"
    elif is_declared:
        place = f"where {where.column} is {listed(values).replace(' and ', ' or ')}"
    else:
        place = f"for {plural(len(values), 'value')} of {where.column}"
    return Finding(
        id=Kind.UNMATCHED_GAP.id(where.side),
        status=status,
        summary=f"{where.unmatched:,} of the {plural(where.rows, f'{where.side} row')} {place} are unmatched, against "
        f"{percent(where.share_elsewhere)} elsewhere.",
        advice=f"Skew there would go unseen. Check why {_OTHER[where.side]} lacks those rows.",
        examples=[f"{where.column} = {value}" for value in values] if private.shows_examples else [],
    )


def mostly_fallback(status: Status, share: float) -> Finding:
    return Finding(
        id=Kind.MOSTLY_FALLBACK.id(),
        status=status,
        summary=f"`fallback` is true on {percent(share)} of serving rows.",
        advice="They were not compared. Check that the condition is true only where no model scored.",
    )


def undated(status: Status, time: str, rows: BySide[int]) -> Finding:
    counts = [plural(count, f"{side} row") for side, count in rows.items() if count]
    return Finding(
        id=Kind.UNDATED.id(),
        status=status,
        summary=f"On {listed(counts)}, {time} is a placeholder such as 1970. They were kept in the period.",
        advice="Check for a time that is never set, or that is written in another unit.",
    )


def _explained(finding: Finding, why: found.Unmatched) -> Finding:
    summary = " ".join([finding.summary, *map(_obstacle, why.obstacles)])
    examples = [f"only in {side}: {_key(key)}" for side, keys in why.examples.items() for key in keys]
    return finding.model_copy(update={"summary": summary, "examples": examples})


def _key(key: found.ExampleKey) -> str:
    return ", ".join(f"{name} = {value if value == HIDDEN else repr(value)}" for name, value in key.items())


def _obstacle(obstacle: found.Obstacle) -> str:
    match obstacle:
        case found.NullKeys(side, share):
            return f"{percent(share)} of {side} rows have a null in the key."
        case found.NoTime(column, rows):
            return f"{plural(rows, 'serving row')} had no {column} to recompute at."
        case found.BeyondMargin(column):
            return f"Offline has those keys with {column} outside the period. If they are partners, raise its `margin`."
        case found.DatesApart(spans):
            serving, offline = (f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}" for start, end in spans)
            return f"The date ranges do not overlap: serving runs from {serving} UTC, and offline from {offline}."
        case found.ValuesApart(columns, repair, types):
            said = (
                f"The two sides' {listed(columns)} differ in {_REPAIRS[repair]}."
                if repair
                else f"The unmatched rows of the two sides have few or no values of {listed(columns)} in common."
            )
            return said + "".join(
                f" The type of {name} is {kind.serving} in serving and {kind.offline} offline."
                for name, kind in types.items()
            )
        case found.UnitsApart(column, factor):
            return (
                f"The two sides' {column} look like epoch times in different units, {factor:,} times apart. "
                "Name it with --time, which reads any unit."
            )
        case found.ClocksApart(column, seconds, is_zone):
            if is_zone:
                return (
                    f"The two sides' {column} look to be in different time zones: serving is {duration(abs(seconds))} "
                    f"{'ahead of' if seconds > 0 else 'behind'} offline. Set `timezone` on the side whose times have "
                    "no zone."
                )
            return (
                f"The two sides' {column} are typically {duration(seconds)} apart. Pair rows by nearest time, with a "
                "`match_within` above that."
            )
