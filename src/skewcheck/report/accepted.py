"""What `skewcheck accept` writes: the file to review, and the summary on the terminal."""

import textwrap
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from skewcheck.accepted.limits import GATHERED_TIMES
from skewcheck.accepted.proposal import AcceptedDraft, NotAccepted
from skewcheck.common.text import listed, number, percent, plural
from skewcheck.report.console import Console, one_line
from skewcheck.report.findings.accepted import KINDS, during, subject
from skewcheck.report.findings.edits import describe_edit
from skewcheck.report.terminal import shortest_path
from skewcheck.rules.accepted import HALF_HOUR, Entry, FeatureLimits, Limits
from skewcheck.rules.yaml_file import as_yaml

WIDTH = 118
_LEGEND = f"""\
#   rate      the share of rows (in `hours`, UTC, if given) that may be wrong in this way
#   size      nine errors in ten are within it, and none is over max_size; in the feature's unit unless `relative`
#   within    the rate in any one value of a column, where that may be over {GATHERED_TIMES} times `rate`
#   refreshed when a daily batch that is behind all day must land"""


def render_accepted(proposal: AcceptedDraft, name: str) -> str:
    """Returns the accepted file. It holds no cell and no SQL."""
    accepted, days = proposal.accepted, f"{proposal.dates[0]}..{proposal.dates[-1]}"
    lines = [
        *_comment(
            f"The everyday skew of {name}, learned by `skewcheck accept` from {days}. A run fails when it is over "
            "a limit by more than chance. Delete any line that is a bug and not noise."
        ),
        _LEGEND,
    ]
    for feature, why in proposal.left_out.items():
        lines += _comment(f"Left out: {feature}, because {_why(why, quoting=False)}.")
    lines += ["", "faults:"]
    for title, entry in accepted.faults.items():
        lines += [*_comment(_hides(entry), "  "), f"  {as_yaml(title)}:", f"    kind: {entry.kind}"]
        lines += [f"    hours: [{', '.join(map(as_yaml, entry.hours))}]"] * bool(entry.hours)
        lines += [*_features(entry, proposal.usual[title], proposal.included), ""]
    if accepted.features:
        lines += _comment(
            "For all of a feature's faults together: the most that they may lose in the metric, the share of "
            "requests whose outcome they may change, and any cause that would otherwise be taken for a bug."
        )
        lines += [f"metric: {as_yaml(accepted.metric)}"] if accepted.metric else []
        lines += ["features:", *(f"  {as_yaml(f)}: {_feature_limits(found)}" for f, found in accepted.features.items())]
    return "\n".join(lines).rstrip() + "\n"


def _features(entry: Entry, usual: Mapping[str, float], included: Collection[str]) -> Iterator[str]:
    (first, shared), *others = entry.features.items()
    if others and all(limits == shared for _, limits in others) and not entry.features.keys() & included:
        yield f"    limits: {_limits(shared)}  # usually {percent(usual[first])}"
        line = f"    features: [{as_yaml(first)}"
        for name in (as_yaml(feature) for feature, _ in others):
            if len(line) + len(name) > WIDTH - 3:
                yield f"{line},"
                line = f"      {name}"
            else:
                line += f", {name}"
        yield f"{line}]"
        return
    yield "    features:"
    for feature, limits in entry.features.items():
        note = f"usually {percent(usual[feature])}" + "; included by name" * (feature in included)
        yield f"      {as_yaml(feature)}: {_limits(limits)}  # {note}"


def summarise_proposal(console: Console, proposal: AcceptedDraft, file: Path | None, named_in_rules: bool) -> None:
    """`file` is where it was written, if it was."""
    faults, days = proposal.accepted.faults, f"{plural(len(proposal.dates), 'day')}"
    found = plural(len(faults), "recurring fault") if faults else "Nothing"
    console.say("Found", f"{found} to accept in {days}, {proposal.dates[0]} to {proposal.dates[-1]}", style="bold")
    console.gap()
    for title, entry in faults.items():
        rates = sorted(proposal.usual[title].values())
        usual = " to ".join(dict.fromkeys([percent(rates[0]), percent(rates[-1])]))
        said = f"{subject(list(entry.features))} {KINDS[entry.kind]} on {usual} of rows{during(entry.hours)}."
        console.say("Accept", said, label_style="pass")
        console.say("", _hides(entry), style="dim")
    if proposal.loss is not None and faults:
        change = f"{'cost' if proposal.loss >= 0 else 'add'} {number(abs(proposal.loss), 2)}"
        console.say("Cost", f"Together they {change} {proposal.accepted.metric} on the average day.")
    console.gap()
    for feature, why in proposal.left_out.items():
        console.say("Bug?", f"{feature} is left out, because {_why(why)}.", label_style="fail")
    if optional := [name for name, why in proposal.left_out.items() if why.sign != "uncompared"]:
        console.say("", f"To accept one all the same, name it: --include {optional[0]}", style="dim")
    for note in _notes(proposal):
        console.say("note", note, label_style="warn")
    console.gap()
    if file:
        console.verbatim(one_line(str(shortest_path(file.absolute()))), label="Wrote")
        use = "The rules already name it." if named_in_rules else "Then name it in the rules, as `accepted`."
        console.say("", f"Review it, and delete what is not noise. {use}")


def _notes(proposal: AcceptedDraft) -> Iterator[str]:
    for feature, why in proposal.included.items():
        yield f"{feature} is accepted because you named it, though {_why(why)}."
    for date in proposal.dates:
        if names := [name for name, dates in proposal.unusual.items() if date in dates]:
            yield f"{date} was unusual for {listed(names)}, so it sets no limit there, and a day like it would fail."
    for date, problem in proposal.skipped.items():
        yield f"{date} was not used: {problem}"


def _hides(entry: Entry) -> str:
    limits = entry.features.values()
    said = f"values that are {KINDS[entry.kind]} on up to {percent(max(own.rate for own in limits))} of rows"
    said += during(entry.hours)
    if any(own.size is not None for own in limits):
        said += ", by no more than each feature's usual size"
    if any(own.refreshed for own in limits):
        said += ", as long as the daily batch lands in its usual hours"
    column, highest = max((pair for own in limits for pair in own.within.items()), key=lambda p: p[1], default=("", 0))
    if column:
        said += f", and on up to {percent(highest)} in one {column if column == HALF_HOUR else f'value of {column}'}"
    return f"It would hide {said}, whatever their cause."


def _why(why: NotAccepted, quoting: bool = True) -> str:
    """Unless `quoting`, it leaves out the edit's own words, which may hold values."""
    edit = f": {describe_edit(why.edit)}" if why.edit and quoting else ""
    figure = why.figure or 0
    return {
        "edit": f"an edit of the SQL explains it{edit}",
        "lost_events": f"serving loses or repeats {percent(figure)} of the rows of {why.subject}",
        "cause": f"its cause is `{why.subject}`, which noise does not give",
        "onset": f"it has an onset, on {why.date}",
        "cost": f"it costs {number(figure, 2)} {why.subject} a day, which takes the loss beyond `max_loss`",
        "segment": f"it is wrong on most rows of one value of {why.subject}",
        "common": f"it is wrong on {percent(figure)} of rows, at all hours, and not by a little",
        "irregular": "its days are too unlike each other to say what is normal",
        "input": f"it is computed from {why.subject}, which is left out",
        "uncompared": "its values could not be compared",
    }[why.sign]


def _comment(text: str, indent: str = "") -> list[str]:
    lead = f"{indent}# "
    return textwrap.wrap(one_line(text), WIDTH, initial_indent=lead, subsequent_indent=lead, break_on_hyphens=False)


def _share(share: float) -> str:
    return f"{share * 100:.3g}%"


def _mapping(items: Mapping[str, str | None]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in items.items() if value is not None) + "}"


def _amount(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:.12g}"


def _limits(limits: Limits) -> str:
    within = _mapping({as_yaml(column): _share(rate) for column, rate in limits.within.items()})
    return _mapping(
        {
            "rate": _share(limits.rate),
            "size": _amount(limits.size),
            "max_size": _amount(limits.max_size),
            "relative": "true" if limits.relative else None,
            "refreshed": limits.refreshed and as_yaml(limits.refreshed),
            "within": within if limits.within else None,
        }
    )


def _feature_limits(limits: FeatureLimits) -> str:
    changed = None if limits.changed is None else _share(limits.changed)
    causes = f"[{', '.join(limits.causes)}]" if limits.causes else None
    return _mapping({"loss": _amount(limits.loss), "changed": changed, "causes": causes})
