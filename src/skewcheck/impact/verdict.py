"""The findings that the figures call for."""

from collections.abc import Iterator
from dataclasses import dataclass

from skewcheck.common.text import percent, plural
from skewcheck.impact.assess import Assessment
from skewcheck.impact.sentences import unit_of, with_interval
from skewcheck.result.base import Interval, Status
from skewcheck.result.finding import Finding
from skewcheck.result.impact import Impact
from skewcheck.rules.impact import ImpactRules
from skewcheck.rules.model import Rules
from skewcheck.stats.intervals import excludes_zero

# A change below this share of the budget is worth no warning, however certain.
_NOTABLE = 0.1


@dataclass(frozen=True)
class Judge:
    rules: Rules
    impact_rules: ImpactRules

    def findings(self, assessment: Assessment) -> Iterator[Finding]:
        yield from self._unscored(assessment)
        impact = assessment.impact
        if not impact.evaluated:
            if impact.compared:
                # Offline's own score change is 0, of which no share is a budget.
                scale = impact.metrics[impact.metric].offline or assessment.score_spread
                yield from _other_scores(impact, self.impact_rules.max_loss * scale)
            return
        main = impact.metrics[impact.metric]
        if main.gap is None:
            # A figure that only serving lacks, as when its scores are no probabilities, is skew.
            broken = main.offline is not None and assessment.has_both_sides
            yield Finding(id="impact/no-gap", status="fail" if broken else "warn", summary=impact.summary)
            return
        budget = self.impact_rules.max_loss * abs(main.offline or 0)
        loss = list(self._loss(assessment, budget))
        yield from loss
        if not loss:
            yield from _other_scores(impact, _NOTABLE * budget)

    def _loss(self, assessment: Assessment, budget: float) -> Iterator[Finding]:
        impact = assessment.impact
        main = impact.metrics[impact.metric]

        def certain_loss(change: float | None, interval: Interval | None) -> float:
            return max(assessment.main.loss(change), 0) if change is not None and excludes_zero(interval) else 0

        whole = certain_loss(main.gap, main.interval)
        # Shorter lists flatter serving, which must not hide what the scores lose.
        on_matched = certain_loss(assessment.matched_effect, assessment.matched_interval)
        if max(whole, on_matched) <= _NOTABLE * budget:
            return
        summary = impact.summary
        if on_matched > whole and impact.candidate_effect:
            change = with_interval(assessment.matched_effect or 0, assessment.matched_interval)
            summary += f" On the items that both sides list, it moves by {change}."
        log_is_thinned = "offline" not in self.rules.expected_sides and assessment.incomplete_share > 0.5
        allowed = f"the budget of {percent(self.impact_rules.max_loss)} of the metric"
        status: Status = "fail" if max(on_matched, 0 if log_is_thinned else whole) > budget else "warn"
        if status == "warn" and whole > budget:
            summary += " Most logged lists lack items, as in a log that is sampled by row, so that may be no real loss."
        else:
            summary += f" The loss is {'beyond' if status == 'fail' else 'within'} {allowed}."
        worst = max(impact.steps, key=lambda step: assessment.main.loss(step.effect), default=None)
        advice = worst and _ADVICE[worst.kind].format(name=worst.name)
        yield Finding(id="impact/gap", status=status, summary=summary, advice=advice)

    def _unscored(self, assessment: Assessment) -> Iterator[Finding]:
        if not assessment.failed_requests:
            return
        budget = self.rules.for_column(self.impact_rules.score or "").max_mismatch_rate
        impact = assessment.impact
        yield Finding(
            id="impact/unscored",
            status="fail" if assessment.failure_rate > budget else "warn",
            summary=f"Serving has no usable score for {plural(assessment.failed_requests, unit_of(impact.task))} that "
            f"offline scores ({percent(assessment.failure_rate)}; the budget is {percent(budget)}). "
            "The metrics leave them out, so they understate the loss.",
            advice="Look for time-outs and for inputs that the model refuses. Declare rows that no model is "
            "meant to score with `fallback`.",
        )


def _other_scores(impact: Impact, least: float) -> Iterator[Finding]:
    if impact.model_effect and abs(impact.model_effect) > least and excludes_zero(impact.model_interval):
        change = with_interval(impact.model_effect, impact.model_interval)
        summary = f"The same features get different scores, which moves {impact.metric_title} by {change}."
        yield Finding(id="impact/model", status="warn", summary=summary, advice=_ADVICE["model"])


_ADVICE = {
    "feature": "Fix {name} first: it costs the most.",
    "candidates": "Serving ranks other candidates than offline does. Compare retrieval and filters.",
    "model": "Check that both sides run the same model version, and declare fallback rows with `fallback`.",
    "unsplit": "Give `impact.model` to learn which feature costs what.",
}
