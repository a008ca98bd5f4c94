"""When the cost of skew warns or fails."""

from collections.abc import Iterator, Sequence

from skewcheck.impact.assess import Assessment
from skewcheck.impact.metrics import Metric
from skewcheck.impact.step import ImpactMeasurements, Unmeasured
from skewcheck.pipeline.verdict.features import judge_feature
from skewcheck.report.findings import impact as words
from skewcheck.result.base import Interval, Status
from skewcheck.result.fault import Fault
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.impact import FeatureImpact, Impact, Lead, Leads, Step
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.stats.intervals import excludes_zero

# A change below this share of the budget is worth no warning, however certain.
_NOTABLE = 0.1
# With more of the logged lists incomplete than this, the log is taken to be sampled by row.
_MOSTLY = 0.5


def judge_impact(measured: ImpactMeasurements, rules: Rules, private: Sensitivity) -> tuple[Impact, list[Finding]]:
    """Returns the result's `impact` and its findings, those of the matured date included."""
    impact, findings = _judge_date(measured, rules, private)
    if any(score.status != "pass" for score in judge_score(measured)[0]):
        # The score's own finding says it, and where.
        findings = [finding for finding in findings if finding.kind != Kind.MODEL]
    if (matured := measured.matured) is None:
        return impact, findings
    if isinstance(matured, Unmeasured):
        late = [words.not_measured("warn", matured.error)]
    else:
        impact.matured, late = _judge_date(matured, rules, private)
        impact.matured.date = matured.date.isoformat()
        if impact.matured.leads:
            impact.matured.leads.date = impact.matured.date
    return impact, [*findings, *(words.of_matured(finding, matured.date) for finding in late)]


def judge_score(measured: ImpactMeasurements) -> tuple[list[FeatureResult], list[Fault]]:
    """Returns the logged score as a judged feature, if it was compared, and its faults."""
    if (score := measured.score) is None:
        return [], []
    feature, pooled = judge_feature(score.feature, score.private), measured.pooled.impact
    status, reasons = feature.status, [feature.reason]
    # Features that match within their tolerance can still fall on either side of a tree's split.
    is_scattered = not (feature.slices or feature.onset or feature.ended)
    if status == "warn" and is_scattered and (feature.rate or 0) <= _NOTABLE * feature.budget:
        status = "pass"
    if faults := list(score.faults) if status != "pass" else []:
        reasons.insert(0, words.other_score(measured.has_model))
    elif score.is_rescaled:
        status, reasons = "warn", [words.rescaled_score(measured.has_model)]
    cost = None
    if faults and not score.is_rescaled and pooled.model_effect is not None:
        effect, interval = pooled.model_effect, pooled.model_interval
        fix_interval = interval and (-interval[1], -interval[0])
        cost = FeatureImpact(effect=effect, interval=interval, fix_gain=0 - effect, fix_interval=fix_interval)
    causes = [cause.model_copy(update={"advice": words.SCORE_ADVICE}) for cause in feature.causes if faults]
    judged = {"status": status, "reason": "; ".join(filter(None, reasons)) or None, "causes": causes, "impact": cost}
    return [feature.model_copy(update=judged | {"sensitive": score.private.hides(feature.name)})], faults


def _judge_date(measured: ImpactMeasurements, rules: Rules, private: Sensitivity) -> tuple[Impact, list[Finding]]:
    section = rules.impact
    assert section

    def shown(variants: Sequence[str]) -> Sequence[str]:
        """A variant's name becomes part of ids and sentences, where `redact` could not find it."""
        return [f"number {at + 1}" for at in range(len(variants))] if private.hides(rules.variant) else variants

    impact, found = words.describe(measured.pooled, measured, section), []
    impact.variants = []
    if measured.models_giving_labels:
        found.append(words.class_labels("warn", measured.models_giving_labels[0]))
    if measured.refusal:
        found.append(words.refused("fail", measured.refusal))
    for name, assessment in zip(shown(list(measured.variants)), measured.variants.values(), strict=True):
        own = words.describe(assessment, measured, section).model_copy(update={"variant": name})
        impact.variants.append(own)
        found += [words.of_variant(finding, name) for finding in _on_figures(own, assessment, measured, rules)]
    impact.leads = _leads(measured, impact)
    if impact.leads:
        impact.notes.append(words.POOLED)
    if measured.lacks_control:
        found.append(words.no_control("warn"))
    # The pool can show a loss that no variant is sure of. Otherwise it would only repeat them.
    said = {(finding.kind, finding.status) for finding in found}
    pooled = _on_figures(impact, measured.pooled, measured, rules)
    found += [finding for finding in pooled if not {(finding.kind, finding.status), (finding.kind, "fail")} & said]

    expects_labels = section.label is not None and section.metric != impact.metric and not impact.left_out.pending
    if not impact.evaluated and (expects_labels or not impact.compared):
        found.append(words.with_summary(Kind.NOT_EVALUATED, "warn", impact))
    if impact.evaluated and section.labels and not measured.has_nonzero_label:
        found.append(words.no_positives("warn", section.unit))
    if measured.unread_label_days:
        found.append(words.unread_labels("warn", measured.unread_label_days))
    if measured.unmodelled_variants:
        found.append(words.no_model("warn", shown(measured.unmodelled_variants)))
    return impact, found


def _leads(measured: ImpactMeasurements, impact: Impact) -> Leads | None:
    """Returns the table of the variants, if any shares requests with the control."""
    pairs = [(own, found.lead) for own, found in zip(impact.variants, measured.variants.values(), strict=True)]
    if measured.control is None or not any(lead for _, lead in pairs):
        return None
    pairs.insert(0, pairs.pop(measured.control))
    rows = [
        Lead(
            variant=str(own.variant),
            evaluated=own.evaluated,
            **(own.main.model_dump(include={"offline", "replay"}) if own.main else {}),
            **(dict(lead) | {"steps": words.named_steps(lead.steps, measured)} if lead else {}),
        )
        for own, lead in pairs
    ]
    return Leads(
        metric_title=impact.metric_title,
        higher_is_better=impact.higher_is_better,
        control=rows[0].variant,
        variants=rows,
    )


def _on_figures(
    impact: Impact, assessment: Assessment, measured: ImpactMeasurements, rules: Rules
) -> Iterator[Finding]:
    section, main = rules.impact, impact.main
    assert section
    if assessment.failed_requests:
        rate, allowed = assessment.failure_rate, rules.for_column(section.score or "").max_mismatch_rate
        yield words.unscored(
            "fail" if rate > allowed else "warn", assessment.failed_requests, section.unit, rate, allowed
        )
    if main is None:
        return
    if not impact.evaluated:
        # Offline's own score change is 0, of which no share is a budget.
        yield from _on_other_scores(impact, section.max_loss * (main.offline or assessment.score_spread))
    elif main.gap is None:
        # A figure that only serving lacks, as when its scores are no probabilities, is skew.
        broken = main.offline is not None and measured.no_gap is None
        yield words.with_summary(Kind.NO_GAP, "fail" if broken else "warn", impact)
    elif loss := _on_loss(impact, assessment, measured, rules):
        yield loss
    else:
        yield from _on_other_scores(impact, _NOTABLE * section.max_loss * abs(main.offline or 0))


def _on_loss(impact: Impact, assessment: Assessment, measured: ImpactMeasurements, rules: Rules) -> Finding | None:
    assert rules.impact and impact.main
    budget = rules.impact.max_loss * abs(impact.main.offline or 0)

    def certain_loss(change: float | None, interval: Interval | None) -> float:
        return max(measured.main.loss(change), 0) if change is not None and excludes_zero(interval) else 0

    whole = certain_loss(impact.main.gap, impact.main.interval)
    # Shorter lists flatter serving, which must not hide what the scores lose.
    matched = (assessment.matched_effect or 0, assessment.matched_interval)
    on_matched = certain_loss(*matched)
    if max(whole, on_matched) <= _NOTABLE * budget:
        return None
    log_is_thinned = "offline" not in rules.expected_sides and assessment.incomplete_share > _MOSTLY
    status: Status = "fail" if max(on_matched, 0 if log_is_thinned else whole) > budget else "warn"
    return words.loss(
        status,
        impact,
        rules.impact.max_loss,
        worst=_first_to_fix(impact.steps, measured.main),
        on_matched=matched if on_matched > whole and impact.candidate_effect else None,
        may_be_sampling=status == "warn" and whole > budget,
    )


def _first_to_fix(steps: Sequence[Step], main: Metric) -> Step | None:
    """Returns the step whose removal surely gains most. Faults can mask each other: then it is the costliest."""

    def gain(step: Step) -> float:
        change = (step.sure_gain or 0) if step.kind == "feature" else -step.effect * excludes_zero(step.interval)
        return max(-main.loss(change), 0)

    return max(steps, key=lambda step: (gain(step), main.loss(step.effect)), default=None)


def _on_other_scores(impact: Impact, least: float) -> Iterator[Finding]:
    if impact.model_effect and abs(impact.model_effect) > least and excludes_zero(impact.model_interval):
        yield words.other_scores("warn", impact)
