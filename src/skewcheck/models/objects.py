"""Adapters for Python objects: functions, estimators with scikit-learn's methods, and MLflow's pyfunc models."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.models.adapter import Adapter, Categories, as_codes, as_matrix, as_text, read_mlflow_predictions
from skewcheck.models.boosters import adapt_catboost, adapt_lightgbm, adapt_xgboost
from skewcheck.models.tensors import Feed, Tensor, adapt_tensors
from skewcheck.rules.model_source import ModelRules

_BOOSTERS = {"lightgbm": adapt_lightgbm, "xgboost": adapt_xgboost, "catboost": adapt_catboost}
# A classifier's `predict` gives labels, so it comes after the two that give scores.
_METHODS = ("predict_proba", "decision_function", "predict", "__call__")


def adapt_object(model: Any, rules: ModelRules) -> Adapter:
    library = _library(type(model))
    if library in _BOOSTERS:
        return _BOOSTERS[library](model, rules)
    if library == "mlflow" and hasattr(model, "metadata"):
        return _adapt_pyfunc(model, rules)
    if library == "sklearn" and hasattr(model, "best_estimator_"):
        return adapt_object(model.best_estimator_, rules)
    if library == "sklearn" and len(getattr(model, "steps", [])) == 1:
        return adapt_object(model[-1], rules)
    return _adapt_estimator(model, rules)


def _library(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _adapt_estimator(model: Any, rules: ModelRules) -> Adapter:
    """Calls the object's own method, with a frame like the one that it was fitted on."""
    call = _scoring_call(model, rules)
    parts = list(_fitted_parts(model, through_pipelines=False))
    booster = next(filter(None, (_as_booster(part, rules) for part in parts)), None)
    names = [str(name) for name in getattr(model, "feature_names_in_", (booster and booster.names) or [])]
    width = getattr(model, "n_features_in_", None)
    fitted_on_array = not names and width is not None
    frame = rules.frame or ("numpy" if fitted_on_array else "pandas")
    if frame == "pandas" and find_spec("pandas") is None:
        raise SkewcheckError(
            f"The model {rules.describe()} would be given a pandas frame, and pandas is not installed. "
            "Install it, or set the model's `frame` to polars or numpy."
        )
    saved = booster.categories if booster and booster.width == len(names) else {}
    # scikit-learn tells None from NaN. Its imputers look for NaN, and an encoder keeps the one that it was fitted on.
    encoded = (values for part in _fitted_parts(model) for values in getattr(part, "categories_", []))
    blank = None if any(value is None for values in encoded for value in values) else np.nan

    def predict(inputs: pl.DataFrame) -> Any:
        if frame == "numpy":
            return call(as_matrix(inputs, rules.categories))
        renamed = dict(zip(inputs.columns, names or inputs.columns, strict=True))
        if frame == "polars":
            return call(inputs.rename(renamed))
        categories = {inputs.columns[position]: listed for position, listed in saved.items()} | rules.categories
        table = _as_pandas(inputs, categories)
        for column in inputs if hasattr(model, "fit") else []:
            if column.has_nulls() and table[column.name].dtype.name in ("object", "str"):
                table[column.name] = table[column.name].astype(object).where(column.is_not_null().to_numpy(), blank)
        return call(table.rename(columns=renamed))

    classes = getattr(model, "classes_", None)
    classes = classes.tolist() if isinstance(classes, np.ndarray) else None
    return Adapter(predict, names or None, not names and (fitted_on_array or frame == "numpy"), width, classes=classes)


def _scoring_call(model: Any, rules: ModelRules) -> Any:
    """The method that gives the scores. A pipeline hands a frame to its last booster as any frame is handed."""
    methods = [rules.output] if rules.output else _METHODS
    method = next((name for name in methods if callable(getattr(model, name, None))), None)
    if method is None:
        raise SkewcheckError(f"The model {rules.describe()} has no method {' or '.join(methods)}.")
    if rules.output or _library(type(model)) != "sklearn" or not hasattr(model, "steps"):
        return getattr(model, method)
    last = getattr(model[-1], "best_estimator_", model[-1])
    if _library(type(last)) not in _BOOSTERS:
        return getattr(model, method)
    booster = adapt_object(last, rules)

    def call(inputs: Any) -> Any:
        prepared = model[:-1].transform(inputs)
        if _library(type(prepared)) != "pandas":
            return getattr(last, method)(prepared)
        if booster.names and set(booster.names) == set(prepared.columns):
            prepared = prepared[booster.names]
        plain = prepared.astype(dict.fromkeys(prepared.select_dtypes("category"), object))
        return booster.predict(pl.from_pandas(plain))

    return call


def _fitted_parts(model: Any, through_pipelines: bool = True) -> Iterator[Any]:
    """The estimator and the fitted ones inside it. The steps of a pipeline may see other columns than it does."""
    if isinstance(model, list | tuple):
        for item in model:
            yield from _fitted_parts(item, through_pipelines)
    elif hasattr(model, "fit") or _library(type(model)) == "sklearn":
        if not hasattr(model, "__sklearn_is_fitted__") or model.__sklearn_is_fitted__():
            yield model
        if _library(type(model)) == "sklearn" and (through_pipelines or not hasattr(model, "steps")):
            yield from _fitted_parts(list(getattr(model, "__dict__", {}).values()), through_pipelines)


def _as_booster(estimator: Any, rules: ModelRules) -> Adapter | None:
    """The adapter of a fitted booster, or of a subclass of one."""
    library = next((name for kind in type(estimator).__mro__ if (name := _library(kind)) in _BOOSTERS), None)
    if library is None or (library == "catboost" and not estimator.is_fitted()):
        return None
    return _BOOSTERS[library](estimator, rules)


def _as_pandas(inputs: pl.DataFrame, categories: Mapping[str, Categories]) -> Any:
    """The frame, with the `category` type for each column whose categories are listed."""
    import pandas

    frame = inputs.to_pandas()
    for column in inputs:
        if (listed := categories.get(column.name, "codes")) != "codes":
            codes = np.nan_to_num(as_codes(column, listed), nan=-1).astype(int)
            frame[column.name] = pandas.Categorical.from_codes(codes, categories=listed)
    return frame


_SIGNATURE_TYPES = {"integer": pl.Int32, "long": pl.Int64, "float": pl.Float32, "double": pl.Float64}


def _adapt_pyfunc(model: Any, rules: ModelRules) -> Adapter:
    """Gives each input the type in the model's signature, since MLflow refuses even an integer for a double."""
    schema = model.metadata.get_input_schema()

    def run(inputs: Any) -> Any:
        return read_mlflow_predictions(model.predict(inputs), rules)

    if schema is not None and schema.is_tensor_spec():
        tensors = [Tensor.declared(spec.name or "input", spec.type, spec.shape) for spec in schema.inputs]

        def run_tensors(feed: Feed) -> Any:
            return run(feed if schema.has_input_names() else feed["input"])

        return adapt_tensors(tensors, run_tensors, rules)
    if schema is None:
        return Adapter(lambda inputs: run(_as_pandas(inputs, rules.categories)), None, by_position=True)
    names = [str(name) for name in schema.input_names()] if schema.has_input_names() else None

    def predict(inputs: pl.DataFrame) -> Any:
        types = (getattr(spec.type, "name", "") for spec in schema.inputs)
        typed = pl.DataFrame([_in_signature_type(column, kind) for column, kind in zip(inputs, types, strict=True)])
        return run(typed.to_pandas().set_axis(schema.input_names(), axis="columns"))

    return Adapter(predict, names, by_position=not names, width=len(schema.inputs))


def _in_signature_type(column: pl.Series, kind: str) -> pl.Series:
    """The column in a signature's type. A fraction is left for MLflow to refuse, rather than cut to an integer."""
    if kind == "string":
        return as_text(column)
    if kind == "datetime" and column.dtype.is_temporal():
        return column.cast(pl.Datetime("ns"))
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if kind == "boolean" and column.dtype.is_numeric() and column.cast(pl.Float64).is_in([0.0, 1.0]).all():
        return column.cast(pl.Boolean)
    if kind in ("integer", "long") and column.dtype.is_float() and (column != column.round()).any():
        return column
    return column.cast(_SIGNATURE_TYPES.get(kind, column.dtype))
