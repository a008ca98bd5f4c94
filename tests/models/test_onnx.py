"""ONNX graphs against the models that they were made from."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skewcheck.common.errors import SkewcheckError
from skewcheck.models import load_model
from skewcheck.rules.impact import ImpactRules
from tests.models.data import CLASS, LABEL, LOGGED, NUMBERS, SPARSE, TRAIN, as_logged, load

pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
TensorProto, helper = onnx.TensorProto, onnx.helper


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


@pytest.fixture
def wide(tmp_path):
    """Scores 1 * a + 10 * b + 100 * c + 1000 * d + age, from `first` = [a, b], `age`, and `second` = [[c, d]]."""
    weights = helper.make_tensor("w", TensorProto.FLOAT, [5, 1], [1, 10, 1, 100, 1000])
    nodes = [
        helper.make_node("Constant", [], ["weights"], value=weights),
        helper.make_node("Flatten", ["second"], ["flat"]),
        helper.make_node("Concat", ["first", "age", "flat"], ["all"], axis=1),
        helper.make_node("MatMul", ["all", "weights"], ["score"]),
    ]
    shapes = {"first": [None, 2], "age": [None, 1], "second": [None, 1, 2], "score": [None, 1]}
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items())
    return save_onnx(tmp_path / "m.onnx", nodes, inputs, [output])


WIDE_ROWS = pl.DataFrame({"a": [1], "b": [2], "c": [3], "d": [4], "age": [0.5], "first": [[1, 2]], "second": [[3, 4]]})


@pytest.mark.parametrize("inputs", ["a,b,age,c,d", "first,age,c,d", "first,age,second", []])
def test_wide_inputs_are_filled_from_columns_or_lists(wide, inputs):
    model = load_model(ImpactRules(model={"path": wide, "inputs": inputs}).model, "regression").bind(
        WIDE_ROWS.columns, []
    )
    assert model.score(WIDE_ROWS).tolist() == [4321.5]


@pytest.mark.parametrize("inputs", ["a,b,age,c", "a,b,age,c,d,first", "a,b,c,age,d", "a,age,c"])
def test_columns_that_do_not_fit_wide_inputs_are_an_error(wide, inputs):
    with pytest.raises(SkewcheckError, match="2 for first, then 1 for age, then 2 for second"):
        load({"path": wide, "inputs": inputs}, "regression").score(WIDE_ROWS)


def test_wide_inputs_that_are_no_columns_need_their_order(wide):
    with pytest.raises(SkewcheckError, match="List the columns"):
        load(wide)


@pytest.mark.slow
def test_a_converted_pipeline_with_text_missing_values_and_three_classes(tmp_path):
    from skl2onnx import to_onnx

    data = pd.DataFrame({"age": SPARSE.age.astype("float32"), "country": TRAIN.country.astype(object)})
    prepare = make_column_transformer((SimpleImputer(), ["age"]), (OneHotEncoder(), ["country"]))
    trained = make_pipeline(prepare, LogisticRegression()).fit(data, CLASS)
    (tmp_path / "m.onnx").write_bytes(to_onnx(trained, data[:1]).SerializeToString())
    model = load(tmp_path / "m.onnx")
    assert model.score(as_logged(data)) == pytest.approx(trained.predict_proba(data), abs=1e-5)
    assert model.classes == ["buy", "leave", "refund"]
