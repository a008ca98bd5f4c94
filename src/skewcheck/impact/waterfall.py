"""A split as the result shows it: the steps from the offline figure to the replayed one, and each feature's part."""

from collections.abc import Sequence

from skewcheck.impact.cases import Cases
from skewcheck.impact.metrics import Metric
from skewcheck.impact.resampling import Figure, point
from skewcheck.impact.split import Split
from skewcheck.impact.swaps import Player
from skewcheck.result.base import Interval
from skewcheck.result.impact import FeatureImpact, Impact, Step
from skewcheck.stats.intervals import excludes_zero

# Sums of the same figures in another order differ by about this share of the metric.
_ROUNDING = 1e-12


def add_split(impact: Impact, split: Split, cases: Cases, main: Metric, players: Sequence[Player]) -> None:
    gap = point(split.gap)
    if gap is None:
        return
    noise = _ROUNDING * max(abs(gap), abs(impact.metrics[main.name].offline or 0))
    has_shares = excludes_zero(cases.interval(split.gap))

    def estimate(figure: Figure) -> tuple[float | None, Interval | None]:
        figure = figure * (abs(figure) > noise)
        return point(figure), cases.interval(figure)

    def steps(figure: Figure, **named: object) -> list[Step]:
        effect, interval = estimate(figure)
        if effect is None:
            return []
        share = effect / gap + 0.0 if has_shares else None
        return [Step.model_validate({"effect": effect, "interval": interval, "share": share, **named})]

    candidates = split.gap - split.matched
    impact.candidate_effect, impact.candidate_interval = estimate(candidates)
    rest = steps(candidates, kind="candidates", name="different candidates") if impact.task == "ranking" else []
    if split.features is None:
        impact.attribution = "association"
        impact.steps = [*steps(split.matched, kind="unsplit", name="features or model"), *rest]
        return
    impact.feature_effect, impact.feature_interval = estimate(split.features)
    impact.model_effect, impact.model_interval = estimate(split.matched - split.features)
    rest += steps(split.matched - split.features, kind="model", name="same features, different score")
    by_feature = []
    if (shares := split.shares) is not None:
        impact.attribution = "exact" if shares.error is None else "sampled"
        for place, player in enumerate(players):
            by_feature += steps(
                shares.values[place, 0],
                kind="feature",
                name=player.name,
                features=player.columns,
                fix_gain=estimate(shares.removal[place, 0])[0],
                sampling_error=None if shares.error is None else point(shares.error[place, 0]),
            )
    impact.steps = [*sorted(by_feature, key=lambda step: -main.loss(step.effect)), *rest]


def feature_shares(
    impact: Impact, split: Split, cases: Cases, metrics: Sequence[Metric], players: Sequence[Player]
) -> dict[str, FeatureImpact]:
    """`metrics` are those that were split, the main one first."""
    if split.shares is None:
        return {}
    found: dict[str, FeatureImpact] = {}
    places = {player.name: place for place, player in enumerate(players)}
    for step in (step for step in impact.steps if step.kind == "feature"):
        place, members = places[step.name], len(step.features)
        others = zip(metrics[1:], split.shares.values[place, 1:], strict=True)
        part = FeatureImpact(
            effect=step.effect / members,
            interval=step.interval and (step.interval[0] / members, step.interval[1] / members),
            share=step.share and step.share / members,
            fix_gain=step.fix_gain,
            fix_interval=cases.interval(split.shares.removal[place, 0]),
            sampling_error=step.sampling_error and step.sampling_error / members,
            group=None if step.features == [step.name] else step.name,
            other_effects={m.name: e / members for m, figure in others if (e := point(figure)) is not None},
        )
        found |= {name: part.model_copy() for name in step.features}
    return found
