"""The measurements as findings. One that fails is a no; one with status `error` leaves the gate undecided."""

from collections.abc import Iterator
from dataclasses import dataclass

from skewcheck.common.text import listed, number, percent, plural
from skewcheck.compare.comparison import Comparison
from skewcheck.impact.selection import has_labels
from skewcheck.release.contest import Referee, figures
from skewcheck.release.entrants import Scores
from skewcheck.result.base import Status
from skewcheck.result.finding import Finding
from skewcheck.result.gate import ConstraintResult, Contest, Entrant, Gate


@dataclass(frozen=True)
class Reasons:
    comparison: Comparison
    gate: Gate
    referee: Referee
    candidate: Scores
    active: Scores
    baseline: Scores | None

    def all(self) -> Iterator[Finding]:
        gate = self.gate
        yield from self._inputs()
        if not gate.requests:
            yield self._too_few(
                "candidate", f"no {gate.unit} can be evaluated and {self.referee.rules.min_cases:,} are needed"
            )
            return
        if gate.serving is None:
            summary = f"The candidate can score none of the {plural(gate.requests, gate.unit)}."
            yield _with_problem("gate/unscored", "fail", summary, self.candidate.entrant)
            return
        yield from self._coverage()
        if not self.active.entrant.scored:
            summary = f"The active model, {self.active.entrant.name}, can score nothing, so it is no competition."
            yield _with_problem("gate/no-active-model", "warn", summary, self.active.entrant)
        if shortage := self.referee.shortage(self.referee.cases_for(self.candidate.serving)):
            yield self._too_few("candidate", shortage)
            return
        if self.active.entrant.scored:
            yield from self._contest("active", "the active model", gate.serving, self.active)
        elif lacking := [d.title for d in gate.serving.metrics.values() if d.candidate is None]:
            summary = f"The candidate's scores give {listed(lacking)} no value."
            yield Finding(id="gate/no-value", status="error", summary=summary)
        if self.baseline and gate.against_baseline:
            name = f"the baseline {self.baseline.entrant.name}"
            yield from self._contest("baseline", name, gate.against_baseline, self.baseline)
        for place, constraint in enumerate(gate.constraints):
            yield from self._constraint(f"gate/constraint/{place}", constraint)

    def _inputs(self) -> Iterator[Finding]:
        inputs, label = self.candidate.entrant.inputs, self.referee.impact.label
        if label in inputs:
            summary = f"The candidate reads {label}, the label, which is not known when a request is served."
            yield Finding(id="gate/reads-label", status="fail", summary=summary)
        if ignored := [name for name in inputs if self.comparison.rules.ignores(name)]:
            summary = f"The candidate reads {listed(ignored)}, which `ignore` keeps from being checked for skew."
            yield Finding(id="gate/ignored-inputs", status="warn", summary=summary)
        served = self.comparison.aligned.serving.names
        if self.active.entrant.scored and (lacking := [n for n in self.active.entrant.inputs if n not in served]):
            summary = f"The active model reads {listed(lacking)}, which serving never logs, so it was scored without."
            yield Finding(id="gate/active-inputs", status="warn", summary=summary)

    def _coverage(self) -> Iterator[Finding]:
        """It cannot win by abstaining. With no rival there is nothing to win, so that is only noted."""
        rows, ours, most = self.referee.rows, self.candidate.serving.able, self.referee.rules.max_unscored
        labelled = has_labels(rows, self.referee.impact.task)
        rivals = {"the active model": self.active, "the baseline": self.baseline}
        theirs = {f" that {name} scores": s.serving.able for name, s in rivals.items() if s and s.entrant.scored}
        status: Status = "fail" if theirs else "warn"
        for whose, able in (theirs or {"": rows.any_in_request(rows.in_serving)}).items():
            # Failures on the few requests that have a positive would vanish among all the others.
            for kind, base in ((self.gate.unit, able), (f"labelled {self.gate.unit}", able & labelled)):
                left, total = rows.count_requests(base & ~ours), rows.count_requests(base)
                if left > most * total * (1 + 1e-12):
                    summary = (
                        f"The candidate gives no score to {left:,} of the {plural(total, kind)}{whose} "
                        f"({percent(left / total)}, over the limit of {percent(most)})."
                    )
                    yield _with_problem("gate/unscored", status, summary, self.candidate.entrant)
                    return

    def _contest(self, topic: str, name: str, contest: Contest, rival: Scores) -> Iterator[Finding]:
        if shortage := self.referee.shortage(self.referee.cases_for(self.candidate.serving, rival.serving)):
            yield self._too_few(topic, f"against {name}, {shortage}")
        elif objections := self.referee.objections(contest):
            summary = f"On the serving features the candidate does not beat {name}: {objections[0]}."
            if len(objections) > 1:
                others = [d.title for d in contest.metrics.values() if d.outcome == "loss"][1:]
                summary += f" It also loses on {listed(others)}."
            yield Finding(id=f"gate/{topic}", status="fail", summary=summary)
        elif doubt := self.referee.doubt(contest):
            yield Finding(id=f"gate/{topic}", status="error", summary=f"Against {name}, {doubt}.")
        else:
            best = next(difference for difference in contest.metrics.values() if difference.outcome == "win")
            summary = f"On the serving features the candidate beats {name}: {figures(best)}."
            yield Finding(id=f"gate/{topic}", status="pass", summary=summary)

    def _too_few(self, topic: str, shortage: str) -> Finding:
        gate = self.gate
        early = plural(gate.rows_before_cutoff, "row") + " from before the training cut-off"
        omitted = [gate.left_out and gate.left_out.in_words(), gate.rows_before_cutoff and early]
        why = f" Left out: {'; '.join(str(part) for part in omitted if part)}." if any(omitted) else ""
        return Finding(
            id=f"gate/too-few/{topic}",
            status="error",
            summary=f"Too few cases to decide: {shortage}.{why}",
            advice="Test on more days, or wait for more labels. `gate.min_cases` sets the number.",
        )

    def _constraint(self, id_: str, found: ConstraintResult) -> Iterator[Finding]:
        if found.met is None:
            summary = f"The candidate's {found.title} has no value on these cases, so its limit cannot be checked."
            yield Finding(id=id_, status="error", summary=summary)
        elif not found.met:
            declared = found.in_every in self.comparison.rules.segments
            summary, alert_summary = (_breach(found, self.gate.unit, named) for named in (True, declared))
            yield Finding(id=id_, status="fail", summary=summary, alert_summary=alert_summary)
        if found.met is not None and found.segments_skipped:
            summary = (
                f"The limit on {found.title} was not checked in {plural(found.segments_skipped, 'value')} of "
                f"{found.in_every}, with too few cases or no figure."
            )
            yield Finding(id=f"{id_}/skipped", status="warn", summary=summary)


def _breach(found: ConstraintResult, unit: str, named: bool) -> str:
    limits = {"at least": found.min, "at most": found.max}
    allowed = " and ".join(f"{words} {limit:,.10g}" for words, limit in limits.items() if limit is not None)
    figure = "beyond that"
    if (value := found.value) is not None:
        # As many digits as it takes to tell it from the limit.
        shown = (number(value, digits) for digits in range(3, 13))
        figure = next((text for text in shown if float(text.replace(",", "")) not in limits.values()), repr(value))
    place = f" on {found.day}" if found.day else ""
    if found.in_every:
        segment = found.where[found.in_every]
        where = f"where {found.in_every} is {'missing' if segment is None else segment}"
        place += f" {where if named else f'in one value of {found.in_every}'} ({plural(found.cases, unit)})"
        if found.segments_failing > 1:
            place += f", the worst of {found.segments_failing:,} that fail"
    return f"The candidate's {found.title} must be {allowed}, and it is {figure}{place}."


def _with_problem(id_: str, status: Status, summary: str, entrant: Entrant) -> Finding:
    """A model's own error can quote a value, so alerts go without it."""
    said = f"{summary} {entrant.problem}" if entrant.problem else summary
    return Finding(id=id_, status=status, summary=said, alert_summary=summary if entrant.problem else None)
