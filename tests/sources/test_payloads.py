"""The forms that a hosted endpoint's requests and responses take."""

import json
from pathlib import Path

import pytest
import yaml

from tests.sources.helpers import layout_of, mismatches, parquet, refusal, rows_of, save
from tests.sources.test_layouts import INPUTS, OBJECTS, OFFLINE, SKEW, VALUES, capture
from tests.support import cli

SCORES = [0.8, 0.1, 0.4]


def as_json(request, response=SCORES):
    return capture(json.dumps(request), json.dumps(response), "JSON", "application/json")


def tensor(name, shape, data, datatype="FP64"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def read(record, inputs=INPUTS, **settings):
    log = {"path": save("log.jsonl", [record]), "layout": {"kind": "sagemaker", "inputs": inputs}, **settings}
    return sorted(rows_of(log), key=lambda row: row["position"])


BY_NAME = [tensor(name, [3, 1][: 1 + n % 2], [row[name] for row in OBJECTS]) for n, name in enumerate(INPUTS)]
PAYLOADS = {
    "data.features.values": as_json({"instances": [{"data": {"features": {"values": row}}} for row in VALUES]}),
    "libsvm": capture("0 0:1 1:34 2:12.5\n2:3 1:51 0:2\n1 0:3 1:29\n", "0.8\n0.1\n0.4", "BASE64", "text/x-libsvm"),
    "CSV with a header": capture('"age",id,spend\n34,1,12.5\n51,2,3\n29,3,\n', "0.8\n0.1\n0.4"),
    "V2 flat": as_json({"inputs": [tensor("x", [3, 3], [value for row in VALUES for value in row])]}),
    "V2 nested": as_json({"inputs": [tensor("x", [3, 3], VALUES)]}, {"outputs": [tensor("p", [3, 1], SCORES)]}),
    "V2 by name": as_json({"inputs": BY_NAME}, {"outputs": [tensor("p", [3], SCORES)]}),
}


@pytest.mark.parametrize("form", PAYLOADS)
def test_a_batch(form):
    rows = read(PAYLOADS[form])
    assert [[row[name] for name in INPUTS] for row in rows] == VALUES
    assert [row["prediction"] for row in rows] == SCORES


@pytest.mark.parametrize("form", ["CSV with a header", "V2 by name"])
def test_a_payload_that_names_its_values_needs_no_inputs(form):
    assert mismatches({"path": save("log.jsonl", [PAYLOADS[form]]), "layout": "sagemaker"}, OFFLINE) == SKEW


def test_a_first_line_of_words_is_an_instance():
    assert [row["city"] for row in read(capture("city,Rome\nx,Oslo", "1\n2"), ["kind", "city"])] == ["Rome", "Oslo"]


@pytest.mark.parametrize("values", [[1.5, 2.0], ["a b", "c"]])
@pytest.mark.parametrize(
    "wrap", [lambda v: {"instances": v}, lambda v: v, lambda v: {"inputs": [tensor("t", [2], v, "BYTES")]}]
)
def test_bare_values_are_instances_of_one_input_or_one_instance_of_several(wrap, values):
    assert [row["x"] for row in read(as_json(wrap(values)), ["x"])] == values
    assert [[row["x"], row["y"]] for row in read(as_json(wrap(values)), ["x", "y"])] == [values]


def test_tensors_of_text_and_of_vectors():
    texts = ['a, [b] "c"', ""]
    request = {
        "inputs": [tensor("id", [2], [1, 2]), tensor("q", [2, 1], texts, "BYTES"), tensor("v", [2, 2], [1, 2, 3, 4])]
    }
    log = {"path": save("log.jsonl", [as_json(request)]), "layout": "sagemaker"}
    offline = f"from (values (1, '{texts[0]}', [1, 2]), (2, '', [3, 5])) t(id, q, v)"
    assert mismatches(log, offline) == {"q": 0, "v": 1}


@pytest.mark.parametrize(
    "record",
    [
        as_json([VALUES[0]], [[0.2, 0.8]]),
        as_json([VALUES[0]], {"outputs": [tensor("label", [1], [1], "INT64"), tensor("p", [1, 2], [0.2, 0.8])]}),
        capture("1,34,12.5", "0.2,0.8\n"),
    ],
)
def test_a_prediction_of_several_numbers_is_a_list(record):
    assert read(record)[0]["prediction"] == [0.2, 0.8]


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (capture("\x93NUMPY", "", "BASE64", "application/x-npy"), "of the type application/x-npy, which is not read"),
        (capture("1:1 2:34 3:12.5", "", "BASE64", "text/libsvm"), "an index that `inputs` does not name from 0"),
        (as_json({"inputs": [tensor("x", [2, 3], [1, 2, 3, 4])]}), "not of the form or width"),
        (as_json({"inputs": [*BY_NAME[:2], tensor("spend", [2], [1, 2])]}), "not of the form or width"),
    ],
)
def test_what_is_not_read_is_named(record, problem):
    log = {"path": save("log.jsonl", [PAYLOADS["libsvm"], record]), "layout": {"kind": "sagemaker", "inputs": INPUTS}}
    said = refusal(log, OFFLINE)
    assert "log.jsonl, record 2 " in said
    assert problem in said


def test_init_recognises_azure_mls_collector():
    envelope = {"specversion": "1.0", "type": "azureml.inference.model_inputs", "time": "2026-03-01T10:00:00Z"}
    events = [envelope | {"id": f"e{n}", "correlationid": f"c{n}", "data": [row]} for n, row in enumerate(OBJECTS)]
    assert layout_of(save("log/2026/03/01/10/a.jsonl", events)) == "candidates"
    assert cli("init", "--serving", "log", "--offline", parquet(OFFLINE)).status == 0
    rules = yaml.safe_load(next(Path().glob("*.yaml")).read_text())
    assert mismatches(rules["serving"], OFFLINE) == SKEW
