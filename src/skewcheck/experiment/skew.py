"""How much of this run's skew falls on each variant."""

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.in_engine import batches
from skewcheck.join.rows import ROW
from skewcheck.result.experiment import FeatureSkew, VariantSkew
from skewcheck.result.model import Result


def skew_by_variant(comparison: Comparison, result: Result) -> dict[str, VariantSkew]:
    """Empty where no rows were paired."""
    if not any(feature.rate is not None for feature in result.features):
        return {}
    engine, column = comparison.engine, str(comparison.rules.variant)
    variant = engine.dialect.quote(column)
    served = engine.fetch(f"select {variant}, count(*) from {comparison.serving.matched.select([column])} t group by 1")
    gaps = {own.variant: own.main.gap for own in (result.impact.variants if result.impact else []) if own.main}
    found = {name: VariantSkew(rows=rows, metric_gap=gaps.get(name)) for name, rows in served.iter_rows()}
    skewed = {feature.name: feature for feature in result.features if feature.mismatches}
    for batch in batches(comparison, list(skewed)) if skewed else []:
        flags = ", ".join(f"{comparison.mismatch(name)} as wrong_{place}" for place, name in enumerate(batch))
        counts = ", ".join(f"count_if(wrong_{place}) as wrong_{place}" for place in range(len(batch)))
        pairs = f"select s.{variant} as variant, {flags} from {comparison.pairs([column, ROW, *batch])}"
        for name, *wrong in engine.fetch(f"select variant, {counts} from ({pairs}) t group by 1").iter_rows():
            for feature, rows in zip(map(skewed.__getitem__, batch), wrong, strict=True):
                rate = int(rows) / found[name].rows
                # A feature can fail within its budget, for a fault that is dense somewhere.
                failing = rate > feature.budget or (feature.status == "fail" and rate >= (feature.rate or 0))
                if rows:
                    found[name].features.append(FeatureSkew(name=feature.name, rate=rate, failing=failing))
    for skew in found.values():
        skew.features.sort(key=lambda feature: (not feature.failing, -feature.rate, feature.name))
    return found
