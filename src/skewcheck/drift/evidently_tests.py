"""The drift tests of Evidently's that the rules name for features."""

import math
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.text import number
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.verdict import fail
from skewcheck.drift.evidently_samples import shareable_samples, using_evidently
from skewcheck.result.feature import Drift, FeatureResult
from skewcheck.result.model import Result
from skewcheck.rules.evidently import EVIDENTLY_ROWS
from skewcheck.rules.features import is_glob, matches

# Numbers with no more values than this may take a test that is meant for categories.
FEW_VALUES = 50
# Its time and memory grow with the square of the rows.
_MOST_ROWS = {"empirical_mmd": 500}
_NEED_EQUAL_SIDES = {"fisher_exact"}


def run_drift_tests(comparison: Comparison, result: Result) -> None:
    """A test can fail a feature, as a limit can. It never clears one."""
    rules = comparison.rules
    if not any(entry.drift_test for entry in rules.features.values()):
        raise SkewcheckError("`drift_threshold` needs a `drift_test`, such as psi.")
    with using_evidently():
        # Its tests register themselves here, by name and then by the type of column.
        from evidently.legacy.calculations.stattests.registry import _registered_stat_tests as known

        for entry in rules.features.values():
            if entry.drift_test and entry.drift_test not in known:
                raise SkewcheckError(f"Evidently has no test {entry.drift_test}. {suggestion(entry.drift_test, known)}")
        samples = shareable_samples(comparison, rules.evidently.rows if rules.evidently else EVIDENTLY_ROWS)
        unsuited: dict[str, str] = {}
        for feature in result.features:
            own = rules.for_column(feature.name)
            if not own.drift_test or feature.name not in comparison.columns.features:
                continue
            if feature.name not in samples:
                unsuited[feature.name] = "is sensitive, so Evidently may not see it" if own.sensitive else "is nested"
            elif (type_ := _type_for(known[own.drift_test], samples[feature.name])) is None:
                kinds = " or ".join(type_.name.lower() for type_ in known[own.drift_test])
                unsuited[feature.name] = f"is not {kinds}"
            else:
                _apply(feature, known[own.drift_test][type_], type_, own.drift_threshold, samples[feature.name])
    _check_each_was_run(comparison, unsuited)


def _type_for(types: dict[Any, Any], sides: tuple[pl.Series, pl.Series]) -> Any:
    if not sides[0].dtype.is_numeric():
        suited = ["Categorical", "Text"]
    else:
        suited = ["Numerical", *(["Categorical"] if sides[0].n_unique() <= FEW_VALUES else [])]
    return next((type_ for name in suited for type_ in types if type_.name == name), None)


def _apply(
    feature: FeatureResult, test: Any, type_: Any, threshold: float | None, sides: tuple[pl.Series, pl.Series]
) -> None:
    offline, serving = (side.drop_nulls().head(_MOST_ROWS.get(test.name, len(side))) for side in sides)
    title = f"Evidently's {test.name} test"
    # Several tests divide by zero where there is nothing to tell apart.
    if offline.n_unique() <= 1 and offline.unique().equals(serving.unique()):
        return
    if test.name in _NEED_EQUAL_SIDES:
        offline, serving = offline.head(len(serving)), serving.head(len(offline))
    state = np.random.get_state()
    try:
        # The permutation tests draw from NumPy's global generator.
        np.random.seed(0)
        found = test(offline.to_pandas(), serving.to_pandas(), type_, threshold)
        score = float(found.drift_score)
    except Exception:
        # Its message could quote a value.
        score = math.nan
    finally:
        np.random.set_state(state)
    if math.isnan(score):
        fail(feature, f"{title} cannot be computed on its values")
        return
    if not (feature.drift and feature.drift.drifted):
        feature.drift = Drift(statistic=f"evidently:{test.name}", effect=min(score, 1e308), drifted=bool(found.drifted))
    if found.drifted:
        fail(feature, f"{title} finds drift: {number(score)} against a threshold of {number(found.actual_threshold)}")


def _check_each_was_run(comparison: Comparison, unsuited: dict[str, str]) -> None:
    """A glob may cover features that its test does not suit, so long as it suits one."""
    for pattern, entry in comparison.rules.features.items():
        names = [
            name
            for name in comparison.columns.features
            if matches(name, pattern) and comparison.rules.for_column(name).drift_test == entry.drift_test
        ]
        if entry.drift_test and names and all(name in unsuited for name in names):
            others = " Nor can it run on any other feature of that pattern." if is_glob(pattern) else ""
            raise SkewcheckError(
                f"`features` gives {pattern} the drift_test {entry.drift_test}, but {names[0]} {unsuited[names[0]]}."
                f"{others} Choose another test, or a limit such as `max_psi`."
            )
