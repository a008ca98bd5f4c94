"""LightGBM, XGBoost and CatBoost against each library's own predictions."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost

from skewcheck.common.errors import SkewcheckError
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

saves_categories = pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="needs XGBoost 3.1")
CATEGORIES = {"country": ["us", "de", "fr"], "store": [10, 20, 30]}


def test_lightgbm_is_matched_by_name_and_category(tmp_path):
    trained = small_lightgbm()
    trained.booster_.save_model(tmp_path / "m.txt")
    (tmp_path / "windows.txt").write_bytes((tmp_path / "m.txt").read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "MLmodel").write_text("flavors: {lightgbm: {data: m.txt}, python_function: {loader_module: x}}")
    for source in (tmp_path / "m.txt", tmp_path / "windows.txt", tmp_path, trained, trained.booster_):
        model = load(source)
        assert model.inputs == list(TRAIN.columns)
        assert model.score(LOGGED) == pytest.approx(trained.predict_proba(TRAIN)[:, 1])
    assert model.score(UNSEEN) == pytest.approx(trained.predict_proba(WITHOUT_COUNTRY)[:, 1])


def test_lightgbm_with_ordered_categories():
    data = TRAIN.drop(columns="store").assign(country=TRAIN.country.cat.as_ordered())
    trained = small_lightgbm(data)
    assert load(trained).score(LOGGED) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_lightgbm_categories_that_cannot_be_placed_are_asked_for():
    trained = small_lightgbm(categorical_feature=["country"])
    with pytest.raises(SkewcheckError, match="`categories`"):
        load(trained).score(LOGGED)
    told = load({"python": trained, "categories": {"country": ["us", "de", "fr"], "store": [10, 20, 30]}})
    assert told.score(LOGGED) == pytest.approx(trained.predict_proba(TRAIN)[:, 1])


def test_lightgbm_with_missing_values_and_three_classes(tmp_path):
    trained = small_lightgbm(SPARSE, CLASS)
    trained.booster_.save_model(tmp_path / "m.txt")
    for source, classes in ((trained, ["buy", "leave", "refund"]), (tmp_path / "m.txt", None)):
        model = load(source)
        assert model.score(as_logged(SPARSE)) == pytest.approx(trained.predict_proba(SPARSE))
        assert model.classes == classes


@pytest.mark.parametrize(
    ("trained_on", "logged"),
    [
        (["False", "True"], [False, True]),
        (["1.0", "2.0"], [1, 2]),
        (["1.0", "2.5"], [1.0, 2.5]),
        ([False, True], [0, 1]),
        ([1.0, 2.0], ["1", "2"]),
        (["1", "1.0"], ["1", "1.0"]),
        ([2**60, 2**60 + 1],) * 2,
    ],
)
def test_categories_are_found_whatever_type_the_log_gives_them(trained_on, logged):
    data = NUMBERS.assign(other=pd.Categorical.from_codes(LABEL, trained_on))
    trained = small_lightgbm(data)
    scores = load(trained).score(LOGGED.with_columns(other=pl.Series(logged).gather(LABEL.to_numpy())))
    assert scores == pytest.approx(trained.predict_proba(data)[:, 1])


def test_a_cut_off_lightgbm_file_is_an_error(tmp_path):
    (tmp_path / "m.txt").write_text(small_lightgbm().booster_.model_to_string()[:2000])
    with pytest.raises(SkewcheckError, match="not a whole model"):
        load(tmp_path / "m.txt")


@saves_categories
@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_xgboost_stops_at_its_best_iteration_and_treats_unseen_categories_as_missing(tmp_path, suffix):
    trained = xgboost.XGBClassifier(
        n_estimators=60, learning_rate=0.9, early_stopping_rounds=3, enable_categorical=True, n_jobs=1
    ).fit(TRAIN[:300], LABEL[:300], eval_set=[(TRAIN[300:], LABEL[300:])], verbose=False)
    assert trained.best_iteration + 1 < trained.get_booster().num_boosted_rounds()
    trained.save_model(tmp_path / f"m.{suffix}")
    for source in (tmp_path / f"m.{suffix}", trained):
        assert load(source).score(LOGGED) == pytest.approx(trained.predict_proba(TRAIN)[:, 1])
    assert load(trained).score(UNSEEN) == pytest.approx(trained.predict_proba(WITHOUT_COUNTRY)[:, 1])


@saves_categories
def test_xgboost_categories_that_it_garbles_are_asked_for():
    names = ["ús", "de", "fr"]
    data = TRAIN.assign(country=TRAIN.country.cat.rename_categories(names))
    trained = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(data, LABEL)
    logged = LOGGED.with_columns(pl.col("country").replace("us", "ús"))
    with pytest.raises(SkewcheckError, match="categories of country"):
        load(trained).score(logged)
    told = load({"python": trained, "categories": {"country": names}})
    assert told.score(logged) == pytest.approx(trained.predict_proba(data)[:, 1])


@pytest.mark.parametrize("missing", [-999, 0])
def test_xgboost_keeps_its_number_for_missing(tmp_path, missing):
    data = SPARSE[["unit price", "age"]].fillna(missing)
    trained = xgboost.XGBClassifier(n_estimators=5, missing=missing, n_jobs=1).fit(data, LABEL)
    trained.save_model(tmp_path / "m.json")
    expected = pytest.approx(trained.predict_proba(data)[:, 1])
    assert load(trained).score(as_logged(data)) == expected
    assert load({"path": tmp_path / "m.json", "missing": missing}).score(as_logged(data)) == expected
    assert load(tmp_path / "m.json").score(as_logged(data)) != expected


def test_xgboost_files_from_before_it_saved_categories_ask_for_them(tmp_path):
    trained = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(SPARSE, LABEL)
    saved, path = json.loads(trained.get_booster().save_raw("json")), tmp_path / "m.json"
    saved["learner"]["gradient_booster"]["model"].pop("cats", None)
    path.write_text(json.dumps(saved))
    logged, expected = as_logged(SPARSE), pytest.approx(trained.predict_proba(SPARSE)[:, 1])
    with pytest.raises(SkewcheckError, match="categories of store:"):
        load({"path": path, "categories": {"country": CATEGORIES["country"]}}).score(logged)
    assert load({"path": path, "categories": CATEGORIES}).score(logged) == expected
    coded = logged.with_columns(pl.col("store") // 10 - 1)
    assert load({"path": path, "categories": CATEGORIES | {"store": "codes"}}).score(coded) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective": "multi:softmax"},
        {"booster": "dart", "rate_drop": 0.5},
        {"booster": "gblinear", "early_stopping_rounds": 1},
    ],
)
def test_xgboost_gives_the_probabilities_of_three_classes(tmp_path, settings):
    data, label = SPARSE[["unit price", "age"]], CLASS.astype("category").cat.codes
    trained = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, **settings)
    trained.fit(data, label, eval_set=[(data, label[::-1])], verbose=False).save_model(tmp_path / "m.ubj")
    for source in (trained, tmp_path / "m.ubj"):
        assert load(source).score(as_logged(data)) == pytest.approx(trained.predict_proba(data), abs=1e-6)


def test_catboost_gives_probabilities_and_takes_missing_categories(tmp_path):
    data = TRAIN.assign(other=LABEL.astype(bool) ^ (TRAIN.age > 0.8))
    trained = small_catboost()
    trained.fit(data, LABEL, cat_features=["country", "store", "other"]).save_model(str(tmp_path / "m.cbm"))
    logged = LOGGED.with_columns(other=data.other.to_numpy())
    for source in (tmp_path / "m.cbm", trained):
        assert load(source).score(logged) == pytest.approx(trained.predict_proba(data)[:, 1])
    missing = load(trained).score(logged.with_columns(country=None))
    assert missing == pytest.approx(trained.predict_proba(data.assign(country="unseen"))[:, 1])


@pytest.mark.parametrize("settings", [{}, {"one_hot_max_size": 10}, {"grow_policy": "Depthwise"}])
@pytest.mark.parametrize(
    ("trained_on", "logged"),
    [
        (["False", "True", "nan"], [False, True, None]),
        (["false", "true", "None"], [False, True, None]),
        (["1.0", "2.0", "nan"], [1.0, 2.0, np.nan]),
        (["1.0", "2.0", "nan"], [1, 2, None]),
        (["1", "2", "<NA>"], [1.0, 2.0, None]),
        (["a", "b", ""], ["a", "b", None]),
    ],
)
def test_catboost_is_given_the_text_that_it_was_trained_on(tmp_path, trained_on, logged, settings):
    codes = np.where(SPARSE.store.isna(), 2, LABEL ^ (TRAIN.age > 0.8))
    data = NUMBERS.assign(other=np.array(trained_on, dtype=object)[codes])
    trained = small_catboost(**settings).fit(data, LABEL, cat_features=["other"])
    trained.save_model(str(tmp_path / "m.cbm"))
    rows, expected = LOGGED.with_columns(other=pl.Series(logged).gather(codes)), trained.predict_proba(data)[:, 1]
    assert load(tmp_path / "m.cbm").score(rows) == pytest.approx(expected)
    assert load({"python": trained, "batch_rows": 1}).score(rows.head(12)) == pytest.approx(expected[:12])


@pytest.mark.parametrize(("trained_on", "logged"), [(["N", "Y"], [False, True]), (["1", "2.0"], [1, 2])])
def test_catboost_asks_where_its_text_cannot_be_found(trained_on, logged):
    data = NUMBERS.assign(other=np.array(trained_on, dtype=object)[LABEL])
    trained = small_catboost(one_hot_max_size=1).fit(data, LABEL, cat_features=["other"])
    rows = LOGGED.with_columns(other=pl.Series(logged).gather(LABEL.to_numpy()))
    with pytest.raises(SkewcheckError, match="how other was written"):
        load(trained).score(rows)


def test_catboost_takes_its_text_from_the_rules():
    data = NUMBERS.assign(store=TRAIN.store.map("{:04}".format).astype(object))
    trained = small_catboost().fit(data, LABEL, cat_features=["store"])
    model = load({"python": trained, "categories": {"store": ["0010", "0020", "0030"]}})
    assert model.score(LOGGED) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_catboost_names_its_three_classes(tmp_path):
    data = SPARSE[["unit price", "age"]]
    trained = small_catboost().fit(data, CLASS)
    trained.save_model(str(tmp_path / "m.cbm"))
    model = load(tmp_path / "m.cbm")
    assert model.score(as_logged(data)) == pytest.approx(trained.predict_proba(data))
    assert model.classes == ["buy", "leave", "refund"]


def test_catboost_regression_is_on_the_scale_of_the_label():
    trained = small_catboost("Regressor", loss_function="Poisson").fit(NUMBERS, LABEL * 3)
    assert load(trained, "regression").score(LOGGED) == pytest.approx(trained.predict(NUMBERS))
