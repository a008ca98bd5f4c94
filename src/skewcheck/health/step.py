"""The serving-health step."""

from collections.abc import Sequence

from skewcheck.compare.comparison import Comparison
from skewcheck.health.usual import EarlierTraffic
from skewcheck.result.model import Result
from skewcheck.rules.model import UNNAMED


def check_health(comparison: Comparison, result: Result, earlier: Sequence[EarlierTraffic] | None) -> None:
    """`earlier` is None for a run that keeps no history, and so has no usual volume."""
    rules = comparison.rules
    if rules.name != UNNAMED or "health" in rules.model_fields_set:
        from skewcheck.health.checks import judge_health

        judge_health(comparison, result, earlier)
