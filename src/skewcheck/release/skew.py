"""What skew means for the candidate: which features block it, and what each costs it."""

from skewcheck.common.text import listed, number
from skewcheck.impact import replay
from skewcheck.impact.measurement import affordable_draw
from skewcheck.impact.metrics import Metric
from skewcheck.impact.requests import Requests
from skewcheck.impact.resampling import point
from skewcheck.impact.selection import has_labels
from skewcheck.impact.split import Scope, split_gap
from skewcheck.models import Model, ScoringError
from skewcheck.release.entrants import Scores
from skewcheck.result.finding import Finding
from skewcheck.result.gate import Gate, GateResult
from skewcheck.result.impact import Step
from skewcheck.rules.impact import ImpactRules
from skewcheck.stats.intervals import excludes_zero


def feature_costs(rows: Requests, rules: ImpactRules, main: Metric, model: Model, candidate: Scores) -> list[Step]:
    """Shapley shares of the change in its main metric from the offline features to the served ones."""
    scorer = replay.Replay([model], rules.feature_groups)
    kept = has_labels(rows, rules.task) & candidate.serving.able & candidate.offline.able
    if (limit := affordable_draw(rows.where(kept), scorer, rules)) is not None:
        kept &= rows.draw < limit
    rows, ends = rows.where(kept), (candidate.offline.scores[kept], candidate.serving.scores[kept])
    if not (players := scorer.players(rows)):
        return []
    cases = rows.cases(rules)
    scope = Scope(kept[kept], cases)
    try:
        (split,) = split_gap(rows, replay.Scores(*ends, *ends), [scope], [main], scorer, players, rules.max_subsets)
    except ScoringError:
        # A model may refuse a mix that neither side holds. The decision does not rest on the costs.
        return []
    assert split.shares
    steps = [
        Step(kind="feature", name=player.name, features=player.columns, effect=effect, interval=cases.interval(figure))
        for player, figure in zip(players, split.shares.values[:, 0], strict=True)
        if (effect := point(figure)) is not None
    ]
    return sorted(steps, key=lambda step: -main.loss(step.effect))


def blocking_findings(result: GateResult) -> list[Finding]:
    """The check's findings on the failing features that the candidate reads, the costliest first."""
    gate = result.gate
    inputs = gate.candidate.inputs if gate.candidate else []
    places = {name: place for place, step in enumerate(gate.costs) for name in step.features}
    failing = sorted((f.name for f in result.features if f.status == "fail"), key=lambda n: places.get(n, len(places)))
    gate.blocking_features = [name for name in failing if name in inputs]
    gate.other_skewed_features = [name for name in failing if name not in inputs]
    by_feature = {name: f for f in result.findings if f.id.startswith("feature/") for name in f.features}
    findings = {by_feature[name].id: by_feature[name] for name in gate.blocking_features}
    return [_as_a_block(finding, gate) for finding in findings.values()]


def _as_a_block(finding: Finding, gate: Gate) -> Finding:
    read = [name for name in gate.blocking_features if name in finding.features]
    said = f"The candidate reads {'it' if finding.features == read[:1] else listed(read)}"
    costs = [step for step in gate.costs if set(step.features) <= set(read) and excludes_zero(step.interval)]
    if costs and gate.serving and gate.metric:
        effect, title = sum(step.effect for step in costs), gate.serving.metrics[gate.metric].title
        said += f", which {'lowers' if effect < 0 else 'raises'} its {title} by {number(abs(effect), 2)}"

    def extended(text: str | None) -> str | None:
        if text is None or "the model reads it" in text:
            return text
        return f"{text}{'' if text.endswith(('.', '?')) else '.'} {said}."

    summary, alert_summary = extended(finding.summary), extended(finding.alert_summary)
    return finding.model_copy(
        update={"status": "fail", "features": read, "summary": summary, "alert_summary": alert_summary}
    )
