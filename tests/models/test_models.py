"""Each adapter against its real library, on the inputs that make that library score wrongly in silence."""

import os
import pickle

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
import xgboost
from onnx import TensorProto, helper
from sklearn.linear_model import LogisticRegression

from skewcheck.common.errors import SkewcheckError
from skewcheck.models import load_model
from skewcheck.rules.impact import ImpactRules

RANDOM = np.random.default_rng(0)
TRAIN = pd.DataFrame(
    {
        "unit price": RANDOM.random(400),
        "country": pd.Categorical(RANDOM.choice(["de", "fr", "us"], 400), categories=["us", "de", "fr"]),
        "age": RANDOM.random(400),
        "store": pd.Categorical(RANDOM.choice([10, 20, 30], 400)),
    }
)
LABEL = (
    TRAIN["unit price"] - TRAIN.age / 2 + (TRAIN.country == "fr") / 2 - (TRAIN.store == 20) / 2 > RANDOM.random(400) / 2
).astype(int)
NUMBERS = TRAIN[["unit price", "age"]]
# As a log holds them: another order, plain text, integers turned to floats, a column too many.
LOGGED = pl.DataFrame(
    {
        "store": TRAIN.store.astype(float),
        "age": TRAIN.age,
        "other": 1,
        "country": TRAIN.country.astype(str).tolist(),
        "unit price": TRAIN["unit price"],
    }
)
UNSEEN = LOGGED.with_columns(country=pl.lit("es"))
WITHOUT_COUNTRY = TRAIN.assign(country=TRAIN.country.where(TRAIN.age < 0))


def load(model, task="classification", **more):
    return load_model(ImpactRules(model=model).model, task, **more).bind(LOGGED.columns, ["age", "unit price"])


def small_lightgbm(data=TRAIN, **fit):
    model = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5)
    return model.fit(data, LABEL, **fit)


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


def test_xgboost_categories_that_it_garbles_are_asked_for():
    names = ["ús", "de", "fr"]
    data = TRAIN.assign(country=TRAIN.country.cat.rename_categories(names))
    trained = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1).fit(data, LABEL)
    logged = LOGGED.with_columns(pl.col("country").replace("us", "ús"))
    with pytest.raises(SkewcheckError, match="not ASCII"):
        load(trained).score(logged)
    told = load({"python": trained, "categories": {"country": names}})
    assert told.score(logged) == pytest.approx(trained.predict_proba(data)[:, 1])


def test_catboost_gives_probabilities_and_takes_missing_categories(tmp_path):
    data = TRAIN.assign(other=LABEL.astype(bool) ^ (TRAIN.age > 0.8))
    trained = catboost.CatBoostClassifier(iterations=10, verbose=0, allow_writing_files=False, thread_count=1)
    trained.fit(data, LABEL, cat_features=["country", "store", "other"]).save_model(str(tmp_path / "m.cbm"))
    logged = LOGGED.with_columns(other=data.other.to_numpy())
    for source in (tmp_path / "m.cbm", trained):
        assert load(source).score(logged) == pytest.approx(trained.predict_proba(data)[:, 1])
    missing = load(trained).score(logged.with_columns(country=None))
    assert missing == pytest.approx(trained.predict_proba(data.assign(country="unseen"))[:, 1])


def test_catboost_regression_is_on_the_scale_of_the_label():
    trained = catboost.CatBoostRegressor(
        iterations=5, loss_function="Poisson", verbose=0, allow_writing_files=False, thread_count=1
    ).fit(NUMBERS, LABEL * 3)
    assert load(trained, "regression").score(LOGGED) == pytest.approx(trained.predict(NUMBERS))


def save_onnx(path, nodes, inputs, outputs):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "model", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_onnx_classifier_with_a_matrix_input_and_a_zipmap(tmp_path):
    trained = LogisticRegression().fit(NUMBERS, LABEL)
    weights, bias = trained.coef_[0], trained.intercept_[0]
    linear = helper.make_node(
        "LinearClassifier",
        ["X"],
        ["output_label", "raw"],
        domain="ai.onnx.ml",
        classlabels_ints=[0, 1],
        coefficients=[*-weights, *weights],
        intercepts=[-bias, bias],
        post_transform="LOGISTIC",
    )
    zipmap = helper.make_node("ZipMap", ["raw"], ["output_probability"], domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    path = save_onnx(
        tmp_path / "m.onnx",
        [linear, zipmap],
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, 2])],
        [
            helper.make_tensor_value_info("output_label", TensorProto.INT64, [None]),
            helper.make_value_info("output_probability", maps),
        ],
    )
    with pytest.raises(SkewcheckError, match="does not name its inputs"):
        load(path)
    scores = load({"path": path, "inputs": ["unit price", "age"]}).score(LOGGED)
    assert scores == pytest.approx(trained.predict_proba(NUMBERS)[:, 1], abs=1e-5)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_onnx_inputs_are_matched_by_name_and_type(tmp_path):
    path = save_onnx(
        tmp_path / "m.onnx",
        [
            helper.make_node("Cast", ["store"], ["number"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["age", "number"], ["score"]),
        ],
        [
            helper.make_tensor_value_info("age", TensorProto.FLOAT, ["rows", 1]),
            helper.make_tensor_value_info("store", TensorProto.INT64, ["rows", 1]),
        ],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["rows", 1])],
    )
    scores = load(path, "regression").score(pl.DataFrame({"store": [10, None], "age": [0.5, 0.5]}))
    assert scores == pytest.approx([-9.5, np.nan], nan_ok=True)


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


def test_python_files_of_one_name_are_two_models(tmp_path):
    for factor in (2, 3):
        (tmp_path / "m.py").write_text(f"FACTOR = {factor}\ndef model(frame):\n    return frame['age'] * FACTOR\n")
        assert load(tmp_path / "m.py").score(LOGGED) == pytest.approx(TRAIN.age.to_numpy() * factor)
    (tmp_path / "m.py").write_text("scorer = len")
    with pytest.raises(SkewcheckError, match="must define `model`"):
        load(tmp_path / "m.py")


def test_a_pickle_is_opened_only_when_the_rules_say_so(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    for name in ("m.pkl", "m.txt", "m.json", "m.cbm", "m.onnx", "m.bin"):
        (tmp_path / name).write_bytes(pickle.dumps(MakesFolder()))
        with pytest.raises(SkewcheckError, match=name):
            load(tmp_path / name)
    assert not (tmp_path / "opened").exists()
    trained = LogisticRegression().fit(NUMBERS, LABEL)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(trained))
    scores = load({"path": tmp_path / "m.pkl", "unpickle": True}).score(LOGGED)
    assert scores == pytest.approx(trained.predict_proba(NUMBERS)[:, 1])


def test_a_cut_off_lightgbm_file_is_an_error(tmp_path):
    (tmp_path / "m.txt").write_text(small_lightgbm().booster_.model_to_string()[:2000])
    with pytest.raises(SkewcheckError, match="not a whole model"):
        load(tmp_path / "m.txt")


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
