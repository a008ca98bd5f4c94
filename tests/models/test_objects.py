"""Functions, scikit-learn's estimators and its wrappers, against their own predictions."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.impact import ImpactRules
from tests.models.data import (
    CLASS,
    LABEL,
    LOGGED,
    NUMBERS,
    SPARSE,
    TRAIN,
    UNSEEN,
    WITHOUT_COUNTRY,
    as_logged,
    load,
    small_catboost,
    small_lightgbm,
)

LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1, min_data_per_group=5)
XGBOOST = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)


def scaling(output="pandas"):
    steps = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    return steps.set_output(transform=output)


WRAPPERS = {
    "pipeline of one": make_pipeline,
    "pipeline": lambda booster: make_pipeline(scaling(), booster),
    "search": lambda booster: GridSearchCV(booster, {"learning_rate": [0.3]}, cv=2),
    "search of a pipeline": lambda booster: GridSearchCV(make_pipeline(scaling(), booster), {}, cv=2),
    "pipeline of a search": lambda booster: make_pipeline(scaling(), GridSearchCV(booster, {}, cv=2)),
    "calibrated": lambda booster: CalibratedClassifierCV(booster, cv=2),
    "calibrated pipeline": lambda booster: CalibratedClassifierCV(make_pipeline(scaling(), booster), cv=2),
    "voting": lambda booster: VotingClassifier([("a", booster)], voting="soft"),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("booster", [LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
def test_a_wrapped_booster_gets_its_categories(booster, wrapper):
    if booster is XGBOOST and not hasattr(xgboost.Booster, "get_categories"):
        pytest.skip("needs XGBoost 3.1")
    trained = WRAPPERS[wrapper](clone(booster)).fit(SPARSE, LABEL)
    # Such a wrapper hides which of the columns reach the booster.
    told = {"country": ["us", "de", "fr"], "store": [10, 20, 30]} if wrapper == "calibrated pipeline" else {}
    model = load({"python": trained, "categories": told})
    assert model.score(as_logged(SPARSE)) == pytest.approx(trained.predict_proba(SPARSE)[:, 1], abs=1e-6)
    assert model.score(UNSEEN) == pytest.approx(trained.predict_proba(WITHOUT_COUNTRY)[:, 1], abs=1e-6)


@pytest.mark.parametrize("wrapper", ["pipeline", "search", "calibrated"])
def test_a_wrapped_catboost(wrapper):
    data = TRAIN.astype({"country": object, "store": int})
    categorical = ("remainder__country", "remainder__store") if wrapper == "pipeline" else ("country", "store")
    trained = WRAPPERS[wrapper](small_catboost(cat_features=categorical)).fit(data, LABEL)
    assert load(trained).score(as_logged(data)) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_a_pipeline_that_makes_its_own_categories():
    def prepare(frame):
        return frame.assign(country=frame.country.str.upper().astype("category"))

    data = SPARSE.drop(columns="store").astype({"country": object})
    trained = make_pipeline(FunctionTransformer(prepare), clone(LIGHTGBM)).fit(data, LABEL)
    assert load(trained).score(as_logged(data)) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_a_pipeline_that_gives_xgboost_a_sparse_matrix():
    encode = make_column_transformer(
        (OneHotEncoder(), ["country", "store"]), remainder="passthrough", sparse_threshold=1
    )
    trained = make_pipeline(encode, clone(XGBOOST)).fit(TRAIN, LABEL)
    assert load(trained).score(as_logged(TRAIN)) == pytest.approx(trained.predict_proba(TRAIN)[:, 1])


def test_a_subclass_of_a_booster_keeps_its_own_method():
    class Halved(lightgbm.LGBMClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X) / 2

    trained = Halved(**LIGHTGBM.get_params()).fit(SPARSE, LABEL)
    assert load(trained).score(as_logged(SPARSE)) == pytest.approx(trained.predict_proba(SPARSE)[:, 1])


@pytest.mark.parametrize(("blank", "imputed"), [(np.nan, True), (np.nan, False), (None, False)])
def test_missing_text_reaches_an_encoder_as_it_did_in_training(blank, imputed):
    data = pd.DataFrame({"country": pd.Series([blank if pd.isna(c) else c for c in SPARSE.country], dtype=object)})
    imputer = [SimpleImputer(strategy="constant", fill_value="none")] if imputed else []
    trained = make_pipeline(*imputer, OneHotEncoder(handle_unknown="ignore"), LogisticRegression()).fit(data, LABEL)
    assert load(trained).score(as_logged(data)) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_scikit_learns_own_booster_with_categories_and_three_classes():
    trained = HistGradientBoostingClassifier(max_iter=3, categorical_features="from_dtype").fit(SPARSE, CLASS)
    model = load(trained)
    assert model.score(as_logged(SPARSE)) == pytest.approx(trained.predict_proba(SPARSE))
    assert model.classes == ["buy", "leave", "refund"]


def test_scikit_learn_gives_probabilities_and_only_the_rows_it_refuses_go_unscored():
    trained = LogisticRegression().fit(NUMBERS, LABEL)
    model, expected = load(trained), trained.predict_proba(NUMBERS)[:, 1]
    assert model.score(LOGGED) == pytest.approx(expected)
    gappy = LOGGED.with_columns(age=pl.when(pl.col("age") < 0.9).then("age"))
    assert model.score(gappy) == pytest.approx(np.where(TRAIN.age < 0.9, expected, np.nan), nan_ok=True)
    assert "NaN" in str(model.refusal)


def test_a_function_beside_the_rules_gets_the_frame_it_asks_for_in_batches(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    (tmp_path / "my_scorer.py").write_text("def rows(frame):\n    return frame['age'] * 0 + frame.height\n")
    rules = {"model": {"python": "my_scorer:rows", "frame": "polars", "batch_rows": 300}}
    parsed = ImpactRules.model_validate(rules, context={"folder": tmp_path})
    assert load(parsed.model).score(LOGGED).tolist() == [300] * 300 + [100] * 100


def test_refused_rows_have_a_missing_probability_for_every_class():
    trained = LogisticRegression().fit(NUMBERS, CLASS)
    scores = load({"python": trained, "batch_rows": 2}).score(
        LOGGED.head(3).with_columns(age=pl.Series([None, None, 0.5]))
    )
    assert np.isnan(scores).tolist() == [[True] * 3, [True] * 3, [False] * 3]


def test_a_functions_frame_names_the_classes():
    model = load(lambda frame: pd.DataFrame([[0.2, 0.3, 0.5]] * len(frame), columns=["c", "a", "b"]))
    assert model.score(LOGGED)[0].tolist() == [0.2, 0.3, 0.5]
    assert model.classes == ["c", "a", "b"]


def test_scores_of_three_classes_must_be_probabilities():
    with pytest.raises(SkewcheckError, match="not probabilities"):
        load(RidgeClassifier().fit(NUMBERS, CLASS)).score(LOGGED)
    with pytest.raises(SkewcheckError, match="has 3 classes"):
        load({"python": LogisticRegression().fit(NUMBERS, CLASS.factorize()[0]), "output": "predict"}).score(LOGGED)


def test_a_model_without_names_needs_its_order():
    trained = small_lightgbm(NUMBERS.to_numpy())
    with pytest.raises(SkewcheckError, match="does not name its inputs"):
        load(trained)
    with pytest.raises(SkewcheckError, match="takes 2 inputs"):
        load({"python": trained, "inputs": ["age"]})
    model = load({"python": trained, "inputs": ["unit price", "age"]})
    assert model.score(LOGGED) == pytest.approx(trained.booster_.predict(NUMBERS.to_numpy()))


def test_inputs_can_rename_but_never_reorder_a_model_with_names():
    trained = small_lightgbm(NUMBERS)
    assert load({"python": trained, "inputs": ["age", "unit price"]}).inputs == ["unit price", "age"]
    assert load({"python": trained, "inputs": ["cost", "age"]}).inputs == ["cost", "age"]
    with pytest.raises(SkewcheckError, match="must follow the order"):
        load({"python": trained, "inputs": ["age", "cost"]})


def test_a_models_error_is_not_quoted_when_columns_are_sensitive():
    def fails(frame):
        raise ValueError("cannot read ann@example.com")

    with pytest.raises(SkewcheckError, match="ann@example"):
        load(fails).score(LOGGED)
    with pytest.raises(SkewcheckError, match="withheld") as raised:
        load(fails, may_quote=False).score(LOGGED)
    assert "ann@" not in str(raised.value)


def test_more_than_one_score_per_row_is_an_error():
    with pytest.raises(SkewcheckError, match=r"shape \(400, 3\)"):
        load(lambda frame: np.ones((len(frame), 3)), "regression").score(LOGGED)
