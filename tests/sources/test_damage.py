"""A log damaged at random gives rows or a message of ours, which quotes no value."""

import json
import random

import pytest

from skewcheck.common.errors import SkewcheckError
from tests.sources.helpers import rows_of, save
from tests.sources.test_layouts import FEATURES, INPUTS, OBJECTS, VALUES, capture, inference

LOGS = [
    (None, FEATURES),
    ("nested", FEATURES),
    (["candidates", "nested"], [{"request": 1, "items": FEATURES}]),
    ({"kind": "candidates", "column": ["id", "age"]}, [{"id": [1, 2], "age": [3, 4]}] * 2),
    ("long", [{"id": 1, "feature": "age", "value": 3}, {"id": 1, "feature": "spend", "value": 3.5}]),
    (
        {"kind": "sagemaker", "inputs": INPUTS},
        [capture("1,34,12.5", "1"), capture(json.dumps(VALUES), "1", "JSON", "")],
    ),
    ({"kind": "vertex", "inputs": INPUTS}, [{"request_payload": [json.dumps(VALUES[0]), json.dumps(OBJECTS[1])]}]),
    ("databricks", [inference({"dataframe_split": {"columns": INPUTS, "data": VALUES}}, [1, 2, 3])] * 2),
]
SCRAPS = [None, -1.5, True, "", "secret", "{", [], {}, [[]], ["secret", 1], {"a": {"b": [1, "x"]}}, 10**30, "'\"", "\0"]


def damaged(value, draw):
    if isinstance(value, str) and value.startswith(("{", "[")) and draw.random() < 0.7:
        return json.dumps(damaged(json.loads(value), draw))
    if isinstance(value, dict | list) and value and draw.random() < 0.85:
        copy, place = value.copy(), draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[place] = damaged(value[place], draw)
        return copy
    return draw.choice(SCRAPS)


@pytest.mark.parametrize(("layout", "records"), LOGS)
@pytest.mark.slow
def test_damage(layout, records):
    draw, read = random.Random(0), 0
    for _ in range(8):
        log = save("log.jsonl", [damaged(records[0], draw), *records[1:]])
        try:
            read += bool(rows_of({"path": log, "layout": layout}))
        except SkewcheckError as error:
            assert str(error).startswith("Cannot read the serving side")
            assert "secret" not in str(error)
            assert " Error: " not in str(error)
    assert read
