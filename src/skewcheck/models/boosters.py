"""Adapters for LightGBM, XGBoost and CatBoost, which give what each library's own estimator predicts."""

import json
import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.models.adapter import Adapter, Categories, as_category_text, as_matrix, as_numbers, as_text, is_text
from skewcheck.rules.model_source import ModelRules

_LIST_CATEGORIES = "List them under the model's `categories`, in the order of their codes."


def _adapter(
    predict: Callable[[pl.DataFrame], Any],
    model: Any,
    names: list[str] | None,
    default_names: list[str],
    categories: dict[int, Categories],
) -> Adapter:
    """A booster trained on a bare array makes up `default_names`, such as Column_0, which name no column."""
    names = None if names == default_names else names
    classes = np.asarray(getattr(model, "classes_", [])).tolist() or None
    return Adapter(predict, names, not names, len(default_names), classes=classes, categories=categories)


def load_lightgbm(path: Path, rules: ModelRules) -> Adapter:
    lightgbm = import_extra("lightgbm", "lightgbm")
    text = path.read_text(encoding="utf-8-sig")
    # LightGBM reads past the end of a cut-off file, which can kill the process.
    if "\nend of trees" not in text:
        raise ValueError("it is not a whole model as Booster.save_model writes it")
    return adapt_lightgbm(lightgbm.Booster(model_str=text), rules)


def adapt_lightgbm(model: Any, rules: ModelRules) -> Adapter:
    booster = getattr(model, "booster_", model)
    # The model keeps its lists of categories in order, but not which inputs they belong to.
    saved = booster.pandas_categorical or []
    declared = _lightgbm_categorical(booster.model_to_string(num_iteration=1), saved)

    def predict(inputs: pl.DataFrame) -> Any:
        owners = [inputs.columns[position] for position in declared] or [c.name for c in inputs if is_text(c)]
        if len(owners) != len(saved) and len(rules.categories) < len(saved):
            raise SkewcheckError(
                f"The model {rules.describe()} holds {len(saved)} lists of categories and does not say which "
                f"inputs they belong to. {_LIST_CATEGORIES}"
            )
        found = dict(zip(owners, saved, strict=True)) if len(owners) == len(saved) else {}
        return booster.predict(as_matrix(inputs, found | rules.categories))

    default_names = [f"Column_{position}" for position in range(booster.num_feature())]
    return _adapter(predict, model, booster.feature_name(), default_names, dict(zip(declared, saved, strict=False)))


def _lightgbm_categorical(text: str, saved: list[Categories]) -> list[int]:
    """The positions of the categorical inputs, if the saved lists can be theirs."""
    listed = re.search(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE)
    positions = sorted(map(int, listed[1].split(","))) if listed else []
    if len(positions) != len(saved):
        return []
    values_seen = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    largest = [max(map(int, re.findall(r"-?\d+", values_seen[position])), default=0) for position in positions]
    return positions if all(code < len(known) for code, known in zip(largest, saved, strict=True)) else []


def load_xgboost(path: Path, rules: ModelRules) -> Adapter:
    return adapt_xgboost(import_extra("xgboost", "xgboost").Booster(model_file=bytearray(path.read_bytes())), rules)


def adapt_xgboost(model: Any, rules: ModelRules) -> Adapter:
    xgboost = import_extra("xgboost", "xgboost")
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    learner = json.loads(booster.save_config())["learner"]
    categorical = [position for position, kind in enumerate(booster.feature_types or []) if kind == "c"]
    saved = _xgboost_categories(booster) if categorical else {}
    missing = getattr(model, "missing", None) if rules.missing is None else rules.missing
    # After early stopping, XGBoost's estimators leave out the later trees, and a bare booster does not.
    best = booster.attr("best_iteration")
    trees = (0, 0 if best is None or learner["gradient_booster"]["name"] == "gblinear" else int(best) + 1)
    gives_labels = learner["objective"]["name"] == "multi:softmax"

    def predict(inputs: pl.DataFrame) -> Any:
        found = {inputs.columns[position]: categories for position, categories in saved.items()} | rules.categories
        if unknown := [name for position in categorical if (name := inputs.columns[position]) not in found]:
            raise SkewcheckError(
                f"The model {rules.describe()} does not hold the categories of {', '.join(unknown)}: XGBoost saves "
                f"them only from version 3.1, and garbles those that are not ASCII. {_LIST_CATEGORIES} "
                f"For a column that holds the codes themselves, write `{unknown[0]}: codes`."
            )
        matrix = xgboost.DMatrix(
            as_matrix(inputs, found), missing=missing, feature_types=booster.feature_types, enable_categorical=True
        )
        scores = booster.predict(matrix, output_margin=gives_labels, iteration_range=trees, validate_features=False)
        if gives_labels:
            from scipy.special import softmax

            return softmax(scores, axis=1)
        return scores

    default_names = [f"f{position}" for position in range(booster.num_features())]
    return _adapter(predict, model, booster.feature_names, default_names, saved)


def _xgboost_categories(booster: Any) -> dict[int, Categories]:
    """The categories that the model saved intact, by the input's position."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    found: dict[int, Categories] = {}
    for position, saved in enumerate(trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])):
        if not saved.get("offsets"):
            if saved["values"]:
                found[position] = saved["values"]
        elif all(0 <= byte < 128 for byte in saved["values"]):
            text = bytes(saved["values"]).decode()
            found[position] = [text[start:end] for start, end in pairwise(saved["offsets"])]
    return found


def load_catboost(path: Path, rules: ModelRules) -> Adapter:
    model = import_extra("catboost", "catboost").CatBoost()
    return adapt_catboost(model.load_model(str(path), format="json" if path.suffix == ".json" else "cbm"), rules)


def adapt_catboost(model: Any, rules: ModelRules) -> Adapter:
    default_names = [str(position) for position in range(len(model.feature_names_))]
    return _adapter(_CatBoost(model, rules).predict, model, model.feature_names_, default_names, {})


# How a category is commonly written for training: by CatBoost itself, first, or by a cast to text.
_BOOLEAN_SPELLINGS = [("0", "1"), ("False", "True"), ("false", "true"), ("FALSE", "TRUE"), ("0.0", "1.0")]
_MISSING_SPELLINGS = ["nan", "None", "<NA>", ""]
_UNSEEN = "\N{REPLACEMENT CHARACTER} unseen"
_PROBE_ROWS = 500


class _CatBoost:
    """CatBoost keeps only a hash of each category's text, and takes any other text for an unseen category.

    So the spelling that it was trained on, such as "1" or "1.0", is found by trial: a spelling that it knows sends
    some row to other leaves than unseen text does.
    """

    def __init__(self, model: Any, rules: ModelRules) -> None:
        self._catboost, self._model, self._rules = import_extra("catboost", "catboost"), model, rules
        self._categorical, self._texts = model.get_cat_feature_indices(), model.get_text_feature_indices()
        self._spelling: dict[tuple[int, bool], int] = {}
        """For an input's position, and whether it holds booleans, the index of the spelling that was found."""
        self._missing: dict[int, str] = {}
        # Left to itself it gives log-odds or labels, depending on the class that loaded it.
        loss = str(model.get_all_params().get("loss_function")).partition(":")[0]
        self._output = "Exponent" if loss in ("Poisson", "Tweedie") else "RawFormulaVal"
        if loss in ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal"):
            self._output = "Probability"

    def predict(self, inputs: pl.DataFrame) -> Any:
        columns = [
            as_text(column) if position in self._categorical or position in self._texts else as_numbers(column)
            for position, column in enumerate(inputs)
        ]
        for position in self._categorical:
            text = self._as_trained(columns, position, inputs.to_series(position))
            columns[position] = text.fill_null(self._missing_text(columns, position)) if text.has_nulls() else text
        return self._catboost.CatBoost.predict(self._model, self._pool(columns), prediction_type=self._output)

    def _as_trained(self, columns: list[Any], position: int, column: pl.Series) -> pl.Series:
        """The column as the text that the model was trained on."""
        text, is_boolean = as_text(column), column.dtype == pl.Boolean
        if column.name in self._rules.categories or not (is_boolean or column.dtype.is_numeric()):
            return as_category_text(column, self._rules.categories.get(column.name))
        if is_boolean:
            spellings = [text.replace({"false": no, "true": yes}) for no, yes in _BOOLEAN_SPELLINGS]
        else:
            spellings = [text, text.str.replace(r"^(-?\d+)$", "${1}.0")]
        if (position, is_boolean) not in self._spelling:
            differs = spellings[0].ne_missing(spellings[1])
            rows = (differs & text.is_first_distinct()).arg_true().append(differs.arg_true()).head(_PROBE_ROWS)
            known = self._known(columns, position, rows, [spelling.gather(rows) for spelling in spellings])
            unknown_booleans = is_boolean and not known and text.drop_nulls().n_unique() == 2
            if len(known) > 1 or (unknown_booleans and self._model.get_feature_importance()[position] > 0):
                raise SkewcheckError(
                    f"The model {self._rules.describe()} does not say how {column.name} was written as text for "
                    'training. List its values in that form under the model\'s `categories`, as in ["False", "True"].'
                )
            if not known:
                return spellings[0]
            self._spelling[position, is_boolean] = known[0]
        return spellings[self._spelling[position, is_boolean]]

    def _missing_text(self, columns: list[Any], position: int) -> str:
        """The text that stood for a missing value in training, since CatBoost has no missing category."""
        if position not in self._missing:
            rows = pl.Series(range(min(len(columns[position]), _PROBE_ROWS)))
            spellings = [pl.Series([text] * len(rows)) for text in _MISSING_SPELLINGS]
            if not (known := self._known(columns, position, rows, spellings)):
                return _MISSING_SPELLINGS[0]
            self._missing[position] = _MISSING_SPELLINGS[known[0]]
        return self._missing[position]

    def _known(self, columns: list[Any], position: int, rows: pl.Series, spellings: list[pl.Series]) -> list[int]:
        """The indexes of the spellings that the model tells from unseen text on these rows."""
        if rows.is_empty():
            return []
        repeated = np.tile(rows.to_numpy(), len(spellings) + 1)
        probe = [column[repeated] for column in columns]
        probe[position] = pl.concat([pl.Series([_UNSEEN] * len(rows)), *spellings])
        unseen, *leaves = np.split(self._model.calc_leaf_indexes(self._pool(probe)), len(spellings) + 1)
        return [index for index, reached in enumerate(leaves) if (reached != unseen).any()]

    def _pool(self, columns: list[Any]) -> Any:
        import pandas  # CatBoost itself depends on it.

        arrays = [c.fill_null(_MISSING_SPELLINGS[0]).to_numpy() if isinstance(c, pl.Series) else c for c in columns]
        frame = pandas.DataFrame(dict(enumerate(arrays))).set_axis(self._model.feature_names_, axis="columns")
        return self._catboost.Pool(frame, cat_features=self._categorical, text_features=self._texts)
