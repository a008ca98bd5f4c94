"""Evidently: its import, the values that it may see, and its drift tests that the rules name."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra, suggestion
from skewcheck.common.sides import BySide
from skewcheck.compare.charts import spread_over
from skewcheck.compare.comparison import Comparison
from skewcheck.drift.samples import draw_samples
from skewcheck.result.feature import Drift, DriftTest, FeatureResult
from skewcheck.rules.evidently import EVIDENTLY_ROWS
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.sensitivity import Sensitivity

# Numbers with no more values than this may take a test that is meant for categories.
FEW_VALUES = 50
# Its time and memory grow with the square of the rows.
_MOST_ROWS = {"empirical_mmd": 500}
_NEED_EQUAL_SIDES = {"fisher_exact"}


@contextmanager
def using_evidently() -> Iterator[None]:
    """Imports Evidently with its telemetry off, and silences its warnings, which may quote values."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import_extra("evidently", "evidently")
        except ImportError as error:
            raise SkewcheckError(
                "Evidently is installed but does not load. It needs an older pandas: pip install 'pandas<3.1'"
            ) from error
        yield


def shareable_samples(comparison: Comparison, private: Sensitivity, most_rows: int) -> dict[str, BySide[pl.Series]]:
    """Returns values of the features that are neither hidden nor nested, with infinities as missing.

    With a key these are matched rows, on which cells that match are equal. Times are epoch seconds.
    """
    types = comparison.offline.unique.types
    names = [name for name in comparison.columns.features if not (private.hides(name) or types[name].nested)]
    samples = None if comparison.key else draw_samples(comparison, most_rows)

    def plain(name: str) -> BySide[pl.Series]:
        sides = samples.cells(name) if samples else _paired(comparison, name)
        sides = sides.map(lambda values: values.gather(spread_over(np.arange(len(values)), most_rows)))
        if not types[name].ordered:
            return sides.map(lambda values: values.cast(pl.String))
        if types[name].kind == "time":
            return sides.map(lambda values: values.cast(pl.Int64) / 1e6)
        return sides.map(lambda values: values.cast(pl.Float64).replace([-math.inf, math.inf], None))

    return {name: plain(name) for name in names}


def _paired(comparison: Comparison, name: str) -> BySide[pl.Series]:
    sample = comparison.sample
    serving, offline = (frame.get_column(name).head(sample.uniform) for frame in (sample.serving, sample.offline))
    evidence = comparison.evidence.get(name)
    return BySide(serving.zip_with(pl.Series(evidence.differs), offline) if evidence else offline, offline)


def run_drift_tests(
    comparison: Comparison, features: Sequence[FeatureResult], private: Sensitivity
) -> list[FeatureResult]:
    """Returns the features, each with the outcome of the test that the rules name for it."""
    rules = comparison.rules
    if not any(entry.drift_test for entry in rules.features.values()):
        raise SkewcheckError("`drift_threshold` needs a `drift_test`, such as psi.")
    with using_evidently():
        # Its tests register themselves here, by name and then by the type of column.
        from evidently.legacy.calculations.stattests.registry import _registered_stat_tests as known

        for entry in rules.features.values():
            if entry.drift_test and entry.drift_test not in known:
                raise SkewcheckError(f"Evidently has no test {entry.drift_test}. {suggestion(entry.drift_test, known)}")
        samples = shareable_samples(comparison, private, rules.evidently.rows if rules.evidently else EVIDENTLY_ROWS)
        unsuited, outcomes = dict[str, str](), dict[str, DriftTest | None]()
        for name in (feature.name for feature in features if not feature.uncompared):
            own = rules.for_column(name)
            if not own.drift_test:
                continue
            if name not in samples:
                unsuited[name] = "is sensitive, so Evidently may not see it" if private.hides(name) else "is nested"
            elif (type_ := _type_for(known[own.drift_test], samples[name].offline)) is None:
                unsuited[name] = f"is not {' or '.join(type_.name.lower() for type_ in known[own.drift_test])}"
            else:
                outcomes[name] = _run(known[own.drift_test][type_], type_, own.drift_threshold, samples[name])
    _check_each_was_run(comparison, unsuited)
    return [_with_outcome(feature, outcomes.get(feature.name)) for feature in features]


def _type_for(types: dict[Any, Any], offline: pl.Series) -> Any:
    if not offline.dtype.is_numeric():
        suited = ["Categorical", "Text"]
    else:
        suited = ["Numerical", *(["Categorical"] if offline.n_unique() <= FEW_VALUES else [])]
    return next((type_ for name in suited for type_ in types if type_.name == name), None)


def _run(test: Any, type_: Any, threshold: float | None, sides: BySide[pl.Series]) -> DriftTest | None:
    """Returns None where both sides are one and the same value, on which several tests divide by zero."""
    serving, offline = sides.map(lambda side: side.drop_nulls().head(_MOST_ROWS.get(test.name, len(side))))
    if offline.n_unique() <= 1 and offline.unique().equals(serving.unique()):
        return None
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
        return DriftTest(name=test.name)
    return DriftTest(
        name=test.name, score=min(score, 1e308), threshold=found.actual_threshold, drifted=bool(found.drifted)
    )


def _with_outcome(feature: FeatureResult, test: DriftTest | None) -> FeatureResult:
    """The score is also the feature's `drift`, unless skewcheck's own test has something to say."""
    if test is None:
        return feature
    drift = feature.drift
    if test.score is not None and not (drift and drift.stands_out):
        testable = drift.testable if drift else True
        drift = Drift(statistic=f"evidently:{test.name}", effect=test.score, drifted=test.drifted, testable=testable)
    return feature.model_copy(update={"drift": drift, "drift_test": test})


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
