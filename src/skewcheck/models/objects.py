"""Python functions, and objects with scikit-learn's methods."""

from importlib.util import find_spec
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.models.base import Adapter
from skewcheck.models.boosters import adapt_catboost, adapt_lightgbm, adapt_xgboost
from skewcheck.models.encoding import as_matrix
from skewcheck.rules.model_source import ModelRules

# A classifier's `predict` gives labels, so it comes after the two that give scores.
_METHODS = ("predict_proba", "decision_function", "predict", "__call__")


def adapt_object(model: Any, rules: ModelRules) -> Adapter:
    library = type(model).__module__.partition(".")[0]
    if library == "lightgbm":
        return adapt_lightgbm(getattr(model, "booster_", model), rules)
    if library == "xgboost":
        return adapt_xgboost(model.get_booster() if hasattr(model, "get_booster") else model, rules)
    if library == "catboost":
        return adapt_catboost(model, rules)

    methods = [rules.output] if rules.output else _METHODS
    call = next((getattr(model, name) for name in methods if callable(getattr(model, name, None))), None)
    if call is None:
        raise SkewcheckError(f"The model {rules.describe()} has no method {' or '.join(methods)}.")
    names = [str(name) for name in getattr(model, "feature_names_in_", [])]
    width = getattr(model, "n_features_in_", None)
    fitted_on_array = not names and width is not None
    frame = rules.frame or ("numpy" if fitted_on_array else "pandas")
    if frame == "pandas" and find_spec("pandas") is None:
        raise SkewcheckError(
            f"The model {rules.describe()} would be given a pandas frame, and pandas is not installed. "
            "Install it, or set the model's `frame` to polars or numpy."
        )

    def predict(inputs: pl.DataFrame) -> Any:
        if frame == "numpy":
            return call(as_matrix(inputs, rules.categories))
        named = inputs.rename(dict(zip(inputs.columns, names, strict=False)))
        return call(named if frame == "polars" else named.to_pandas())

    return Adapter(predict, names or None, by_position=fitted_on_array or frame == "numpy", width=width)
