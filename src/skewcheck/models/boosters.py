"""LightGBM, XGBoost and CatBoost, each steered around the ways in which it scores wrongly in silence."""

import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.models.base import Adapter
from skewcheck.models.encoding import Categories, as_matrix, as_numbers, as_words, is_text
from skewcheck.rules.model_source import ModelRules

_LIST_CATEGORIES = "List each one's categories, in the order of their codes, under the model's `categories`."


def _adapter(predict: Any, names: list[str] | None, width: int, stand_in: str) -> Adapter:
    """A booster trained on a bare array makes up names such as Column_0."""
    if not names or names == [f"{stand_in}{place}" for place in range(width)]:
        return Adapter(predict, None, by_position=True, width=width)
    return Adapter(predict, names)


def load_lightgbm(path: Path, rules: ModelRules) -> Adapter:
    lightgbm = import_extra("lightgbm", "lightgbm")
    text = path.read_text(encoding="utf-8-sig")
    # LightGBM reads past the end of a cut-off file, which can kill the process.
    if "\nend of trees" not in text:
        raise ValueError("it is not a whole model as Booster.save_model writes it")
    return adapt_lightgbm(lightgbm.Booster(model_str=text), rules)


def adapt_lightgbm(booster: Any, rules: ModelRules) -> Adapter:
    saved = booster.pandas_categorical or []
    declared = _lightgbm_categorical(booster.model_to_string(num_iteration=1), saved)

    def predict(inputs: pl.DataFrame) -> Any:
        # The file keeps the category lists in order, but not which columns they belong to.
        owners = [inputs.columns[place] for place in declared] or [c.name for c in inputs if is_text(c)]
        if len(owners) != len(saved) and len(rules.categories) < len(saved):
            raise SkewcheckError(
                f"The model {rules.describe()} holds {len(saved)} lists of categories and does not say which "
                f"inputs they belong to. {_LIST_CATEGORIES}"
            )
        found = dict(zip(owners, saved, strict=True)) if len(owners) == len(saved) else {}
        return booster.predict(as_matrix(inputs, found | rules.categories))

    return _adapter(predict, booster.feature_name(), booster.num_feature(), "Column_")


def _lightgbm_categorical(text: str, saved: list[Categories]) -> list[int]:
    """The places of the categorical inputs, if the saved lists can be theirs."""
    listed = re.search(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE)
    places = sorted(map(int, listed[1].split(","))) if listed else []
    if len(places) != len(saved):
        return []
    values_seen = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    largest = [max(map(int, re.findall(r"-?\d+", values_seen[place])), default=0) for place in places]
    return places if all(code < len(known) for code, known in zip(largest, saved, strict=True)) else []


def load_xgboost(path: Path, rules: ModelRules) -> Adapter:
    return adapt_xgboost(import_extra("xgboost", "xgboost").Booster(model_file=bytearray(path.read_bytes())), rules)


def adapt_xgboost(booster: Any, rules: ModelRules) -> Adapter:
    xgboost = import_extra("xgboost", "xgboost")
    saved = _xgboost_categories(booster)
    # After early stopping, scikit-learn's wrapper leaves out the later trees, and a bare booster does not.
    best = booster.attr("best_iteration")
    trees = (0, 0 if best is None else int(best) + 1)

    def predict(inputs: pl.DataFrame) -> Any:
        found: dict[str, Categories] = dict(rules.categories)
        for place, categories in saved.items():
            name = inputs.columns[place]
            if name not in found and categories is None:
                raise SkewcheckError(
                    f"The categories of {name} in the model {rules.describe()} are not ASCII, and XGBoost "
                    f"can garble such text when it saves it. {_LIST_CATEGORIES}"
                )
            found.setdefault(name, categories or [])
        matrix = xgboost.DMatrix(as_matrix(inputs, found), feature_types=booster.feature_types, enable_categorical=True)
        return booster.predict(matrix, iteration_range=trees, validate_features=False)

    return _adapter(predict, booster.feature_names, booster.num_features(), "f")


def _xgboost_categories(booster: Any) -> dict[int, Categories | None]:
    if "c" not in (booster.feature_types or []):
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    found: dict[int, Categories | None] = {}
    for place, saved in enumerate(trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])):
        if not saved.get("offsets"):
            if saved["values"]:
                found[place] = saved["values"]
        elif all(0 <= byte < 128 for byte in saved["values"]):
            text = bytes(saved["values"]).decode()
            found[place] = [text[start:end] for start, end in pairwise(saved["offsets"])]
        else:
            found[place] = None
    return found


def load_catboost(path: Path, rules: ModelRules) -> Adapter:
    model = import_extra("catboost", "catboost").CatBoost()
    return adapt_catboost(model.load_model(str(path), format="json" if path.suffix == ".json" else "cbm"), rules)


def adapt_catboost(model: Any, rules: ModelRules) -> Adapter:
    catboost = import_extra("catboost", "catboost")
    categorical, texts = model.get_cat_feature_indices(), model.get_text_feature_indices()
    # Left to itself it gives log-odds or labels, depending on the class that loaded it.
    loss = str(model.get_all_params().get("loss_function")).partition(":")[0]
    kind = "Exponent" if loss in ("Poisson", "Tweedie") else "RawFormulaVal"
    if loss in ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal"):
        kind = "Probability"

    def predict(inputs: pl.DataFrame) -> Any:
        import pandas  # CatBoost itself depends on it.

        columns = {
            place: _catboost_words(column) if place in categorical or place in texts else as_numbers(column)
            for place, column in enumerate(inputs)
        }
        frame = pandas.DataFrame(columns).set_axis(model.feature_names_, axis="columns")
        pool = catboost.Pool(frame, cat_features=categorical, text_features=texts)
        return catboost.CatBoost.predict(model, pool, prediction_type=kind)

    return _adapter(predict, model.feature_names_, len(model.feature_names_), "")


def _catboost_words(column: pl.Series) -> Any:
    """CatBoost learns booleans as 0 and 1. It has no missing category, so that is "nan"."""
    return as_words(column.cast(pl.Int8) if column.dtype == pl.Boolean else column).fill_null("nan").to_numpy()
