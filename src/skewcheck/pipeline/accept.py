"""`skewcheck accept`: check some days, and write down their everyday skew. It keeps no history and sends nothing."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from skewcheck.accepted.mismatches import measure_profiles
from skewcheck.accepted.proposal import AcceptedDraft, CheckedDay, Cost, propose
from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.files import write_text
from skewcheck.common.progress import Progress, quietly
from skewcheck.engine.start import start_engine
from skewcheck.impact.scoring import Models, load_models
from skewcheck.impact.step import measure_impact
from skewcheck.nightly.recency import NO_HISTORY
from skewcheck.pipeline.check import new_result
from skewcheck.pipeline.privacy.redact import redact
from skewcheck.pipeline.privacy.settings import redact_errors
from skewcheck.pipeline.skew import Skew, label_reader, measure_skew
from skewcheck.pipeline.verdict.check import judge_skew
from skewcheck.pipeline.verdict.impact import judge_impact
from skewcheck.report.accepted import render_accepted, summarise_proposal
from skewcheck.report.console import Console
from skewcheck.rules.features import matches
from skewcheck.rules.model import Rules

FEWEST_DAYS = 2


@dataclass(frozen=True, repr=False)
class AcceptOutcome:
    proposal: AcceptedDraft
    # The accepted file, and where it was written. Neither is there if there was nothing to accept.
    text: str | None
    file: Path | None
    named_in_rules: bool

    def summary(self, console: Console) -> Console:
        summarise_proposal(console, self.proposal, self.file, self.named_in_rules)
        return console

    def __repr__(self) -> str:
        return self.summary(Console()).text()


def run_accept(
    rules: Rules,
    dates: Sequence[dt.date],
    out: Path | None,
    *,
    include: Sequence[str] = (),
    force: bool = False,
    progress: Progress = quietly,
) -> AcceptOutcome:
    """Returns what is normal on these dates, after writing it to `out`. `include` are features' names or globs."""
    if not rules.key:
        raise SkewcheckError("Only mismatches between paired rows can be accepted, so the rules need `key`.")
    if len(dates) < FEWEST_DAYS:
        raise SkewcheckError("One day cannot show what recurs. Give a week or so, as in 2026-03-01..2026-03-07.")
    rules.require_dates()
    _keep_reviewed(out, force)
    days, skipped = _measure_days(rules.model_copy(update={"accepted": None}), dates, progress)
    names = list(days[-1].features)
    for pattern in include:
        if not any(matches(name, pattern) for name in names):
            raise SkewcheckError(f"There is no feature {pattern} to include. {suggestion(pattern, names)}")
    named = {name for name in names if any(matches(name, pattern) for pattern in include)}
    proposal = replace(propose(days, rules, named), skipped=skipped)
    text = render_accepted(proposal, rules.name) if proposal.accepted.faults else None
    if out and text:
        _keep_reviewed(out, force)
        write_text(out, text)
    is_named = bool(out and rules.accepted and Path(rules.accepted).resolve() == out.resolve())
    return AcceptOutcome(proposal, text, out if text else None, is_named)


def _keep_reviewed(out: Path | None, force: bool) -> None:
    if out and out.exists() and not force:
        raise SkewcheckError(
            f"{out} exists, and may have been reviewed. Write to another file and compare, or replace it with --force."
        )


def _measure_days(
    rules: Rules, dates: Sequence[dt.date], progress: Progress
) -> tuple[list[CheckedDay], dict[dt.date, str]]:
    """Returns the days that could be checked, oldest first, and why each other could not."""
    days, skipped = list[CheckedDay](), dict[dt.date, str]()
    for date in reversed(dates):
        try:
            # The search for edits is slow, and the newest day tells whether a bug is still there.
            days.append(_measure_day(rules.model_copy(update={"date": date}), not days, progress))
        except SkewcheckError as error:
            skipped[date] = str(error)
    if len(days) < max(FEWEST_DAYS, len(dates) / 2):
        date = max(skipped)
        raise SkewcheckError(f"Only {len(days)} of the {len(dates)} days could be checked. On {date}: {skipped[date]}")
    return days[::-1], dict(sorted(skipped.items()))


def _measure_day(rules: Rules, reruns: bool, progress: Progress) -> CheckedDay:
    def step(name: str) -> None:
        progress(f"{rules.date}: {name}")

    now = dt.datetime.now(dt.UTC)
    with redact_errors(rules), start_engine(rules) as engine:
        models = load_models(rules) if rules.impact else None
        skew = measure_skew(engine, rules, models.inputs if models else lambda _: (), NO_HISTORY, now, step, reruns)
        result = redact(judge_skew(new_result(rules, now), skew, NO_HISTORY, {}, []), rules, skew.private)
        if error := next((finding for finding in result.findings if finding.status == "error"), None):
            raise SkewcheckError(error.summary)
        return CheckedDay(
            date=rules.date,
            profiles=measure_profiles(
                skew.comparison, skew.private, label_reader(skew.comparison, rules, now), skew.comparison.features
            ),
            features={feature.name: feature for feature in result.features},
            faults=result.faults,
            read_from_tables=_read_from_tables(skew),
            tainted=skew.private.tainted,
            cost=_measure_cost(skew, rules, models, now) if models else None,
        )


def _read_from_tables(skew: Skew) -> list[str]:
    if not (edited := [name for fault in skew.diagnosis.faults if fault.edit for name in fault.features]):
        return []
    from skewcheck.diagnose.sql_lineage import lineage_of

    lineage = lineage_of(skew.comparison)
    return [name for name in edited if lineage and lineage.has(name) and lineage.feed(name).tables]


def _measure_cost(skew: Skew, rules: Rules, models: Models, now: dt.datetime) -> Cost | None:
    """Each feature is priced alone, as it will be once accepted: its faults are grouped differently each night."""
    assert rules.impact
    measured = measure_impact(skew.comparison, rules, models, now, skew.private)
    impact = judge_impact(measured, rules, skew.private)[0]
    if not (measured.has_model and impact.main):
        return None
    priced = {name: cost for name, cost in measured.features.items() if impact.evaluated and cost.interval}
    losses = {name: measured.main.loss(cost.effect or 0) for name, cost in priced.items()}
    return Cost(
        metric=impact.metric,
        budget=rules.impact.max_loss * abs(impact.main.offline or 0),
        losses=losses,
        sure_losses={name: min(map(measured.main.loss, cost.interval or ())) for name, cost in priced.items()},
        changed={name: cost.changed for name, cost in measured.features.items() if cost.changed is not None},
    )
