"""Each layout, through the command line, against the same three instances."""

import base64
import json
import random
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from skewcheck.sources.raw import SAMPLE_ROWS
from tests.sources.helpers import layout_of, mismatches, parquet, refusal, result, rows_of, run, save
from tests.support import ROOT, cli

# Serving's age is wrong for id 3.
OFFLINE = "from (values (1, 34, 12.5), (2, 51, 3.0), (3, 30, null)) t(id, age, spend)"
SKEW = {"age": 1, "spend": 0}
INPUTS = ["id", "age", "spend"]
VALUES = [[1, 34, 12.5], [2, 51, 3.0], [3, 29, None]]
OBJECTS = [dict(zip(INPUTS, values, strict=True)) for values in VALUES]
FEATURES = [{"id": id_, "features": {"age": age, "spend": spend}} for id_, age, spend in VALUES]
TABLE = "(values (1, 34, 12.5::double), (2, 51, 3.0), (3, 29, null)) t(id, age, spend)"
FEAST = Path(__file__).parent / "feast"


def capture(data, output, encoding="CSV", content="text/csv"):
    if encoding == "BASE64":
        data, output = (base64.b64encode(text.encode()).decode() for text in (data, output))
    sides = {"endpointInput": data, "endpointOutput": output}
    return {
        "captureData": {s: {"observedContentType": content, "data": d, "encoding": encoding} for s, d in sides.items()},
        "eventMetadata": {"eventId": "e", "inferenceId": "r-1", "inferenceTime": "2026-03-01T10:00:00Z"},
        "eventVersion": "0",
    }


def inference(request, predictions=(), status=200):
    return {
        "databricks_request_id": "d-1",
        "request_time": "2026-03-01T10:00:00.120Z",
        "status_code": status,
        "request": request if request is None or isinstance(request, str) else json.dumps(request),
        "response": json.dumps({"predictions": list(predictions)}),
    }


def scored(source):
    return sorted((row["id"], row["position"], row["prediction"]) for row in rows_of(source))


def test_sagemaker():
    folder = "capture/ranker/blue/2026/03/01/10"
    save(f"{folder}/a.jsonl", [capture("1,34,12.5\r\n2,51,3.0\n", "0.8\n0.1\n")])
    save(f"{folder}/b.jsonl", [capture(json.dumps(OBJECTS[2]), "0.4", "BASE64", "application/json")])
    log = {"path": "capture", "layout": {"kind": "sagemaker", "inputs": INPUTS}}
    assert layout_of("capture") == "sagemaker"
    assert mismatches(log, OFFLINE, time="inference_time") == SKEW
    assert scored(log) == [(1, 0, 0.8), (2, 1, 0.1), (3, 0, 0.4)]
    assert {(row["variant"], row["inference_id"]) for row in rows_of(log)} == {("blue", "r-1")}
    assert "`inputs`" in refusal(log | {"layout": "sagemaker"}, OFFLINE)


@pytest.mark.parametrize(
    "record",
    [
        capture('1,34,12.5\n"2",51,3\n3,29,', "0.1,0.2,0.3", "BASE64"),
        capture(
            json.dumps({"instances": [{"features": v} for v in VALUES]}), "[0.1,0.2,0.3]", "JSON", "application/json"
        ),
        capture(json.dumps(VALUES), '{"predictions": [0.1,0.2,0.3]}', "JSON", "application/json"),
        capture("\n".join(map(json.dumps, OBJECTS)), "0.1\n0.2\n0.3", "BASE64", "application/jsonlines"),
    ],
)
def test_sagemaker_payloads(record):
    log = {"path": save("log.jsonl", [record]), "layout": {"kind": "sagemaker", "inputs": INPUTS}}
    assert mismatches(log, OFFLINE) == SKEW
    assert scored(log) == [(1, 0, 0.1), (2, 1, 0.2), (3, 2, 0.3)]


@pytest.mark.parametrize("instances", [VALUES, OBJECTS])
@pytest.mark.parametrize("as_parquet", [False, True])
def test_vertex(instances, as_parquet):
    row = {"deployed_model_id": "55", "logging_time": "2026-03-01 10:00:00.12 UTC", "request_id": "9001"}
    row |= {"request_payload": list(map(json.dumps, instances)), "response_payload": ["0.1", "0.2", "0.3"]}
    path = save("log.jsonl", [row])
    path = parquet(f"from '{path}'", "log.parquet") if as_parquet else path
    log = {"path": path, "layout": {"kind": "vertex", "inputs": INPUTS}}
    assert layout_of(path) == "vertex"
    assert mismatches(log, OFFLINE, time="logging_time") == SKEW
    assert scored(log) == [(1, 0, 0.1), (2, 1, 0.2), (3, 2, 0.3)]


@pytest.mark.parametrize(
    "request_",
    [
        {"dataframe_records": OBJECTS},
        {"dataframe_split": {"columns": INPUTS, "data": VALUES}},
        {"instances": OBJECTS},
        {"inputs": OBJECTS},
        {"inputs": {name: [one[name] for one in OBJECTS] for name in INPUTS}},
    ],
)
def test_databricks(request_):
    save("log.jsonl", [inference(request_, [0.1, 0.2, 0.3]), inference("not JSON", status=400)])
    log = {"path": parquet("from 'log.jsonl'", "log.parquet"), "layout": "databricks"}
    assert layout_of("log.parquet") == layout_of("log.jsonl") == "databricks"
    assert mismatches(log, OFFLINE, time="request_time") == SKEW
    assert scored(log) == [(1, 0, 0.1), (2, 1, 0.2), (3, 2, 0.3)]


def test_a_log_of_failed_requests_says_so():
    log = {"path": save("log.jsonl", [inference("not JSON", status=500)]), "layout": "databricks"}
    assert "no instance that was scored" in refusal(log, OFFLINE)


def test_predictions_that_do_not_pair_are_missing():
    log = {"path": save("log.jsonl", [inference({"instances": OBJECTS}, [0.1, 0.2])]), "layout": "databricks"}
    assert scored(log) == [(1, 0, None), (2, 1, None), (3, 2, None)]


@pytest.mark.parametrize("payload", [None, '{"instances": [{"id": "secr', '"secret"', {"inputs": {"a": [1], "b": []}}])
def test_a_bad_payload_is_named_or_counted(payload):
    records = [inference({"instances": OBJECTS[:1]}), inference(payload), inference({"instances": OBJECTS[1:]})]
    log = {"path": save("log.jsonl", records), "layout": "databricks"}
    said = refusal(log, OFFLINE)
    assert "log.jsonl, record 2 " in said
    assert "secr" not in said
    assert mismatches(log | {"max_bad_rows": 1}, OFFLINE) == SKEW
    assert result()["run"]["inputs"][0]["bad_rows"] == 1


def test_an_instance_of_another_width_is_never_shifted():
    records = [capture("1,34,12.5", "0"), capture("2,3.0", "0")]
    log = {"path": save("log.jsonl", records), "layout": {"kind": "sagemaker", "inputs": INPUTS}}
    assert "record 2 " in refusal(log, OFFLINE)


def test_feast():
    log = {"path": str(FEAST / "log"), "layout": "feast", "rename": {"__log_timestamp": "event_timestamp"}}
    key = ["user_id", "event_timestamp"]
    assert layout_of(log["path"]) == "feast"
    assert mismatches(log, str(FEAST / "training.parquet"), key=key) == {"clicks": 1, "spend": 0}
    rows = {row["user_id"]: row for row in rows_of(log | {"rename": {"clicks": "taps"}})}
    assert (rows[7]["taps__status"], rows[7]["taps__timestamp"].hour) == (4, 8)
    assert (rows[8]["taps__status"], rows[8]["taps__timestamp"]) == (3, None)


def test_the_example_rules_for_feast():
    ran = cli(
        "check",
        ROOT / "rules/feast.yaml",
        "--serving",
        FEAST / "log",
        "--offline",
        FEAST / "training.parquet",
        "--out",
        "out",
    )
    assert ran.status == 1
    assert {feature["name"]: feature["status"] for feature in result()["features"]} == {
        "clicks": "fail",
        "spend": "pass",
    }


def test_feast_keeps_full_names_where_offline_has_them():
    offline = f"select user_id, clicks as stats__clicks, spend from '{FEAST}/training.parquet'"
    log = {"path": str(FEAST / "log"), "layout": "feast"}
    assert mismatches(log, offline, key="user_id") == {"stats__clicks": 1, "spend": 0}


def test_chronon():
    parquet(f"select 'k3Xa9Q' schema_hash, 1772359200123 ts, * from {TABLE}", "log/ds=2026-03-01/part-0.parquet")
    offline = f"select 1772359200123 ts, '2026-03-02' ds, * from ({OFFLINE})"
    assert layout_of("log") == "chronon"
    assert mismatches({"path": "log", "layout": "chronon"}, offline, key=["id", "ts"], time="ts") == SKEW


def test_bigquery_json():
    quoted = [{name: str(value) for name, value in one.items() if value is not None} for one in OBJECTS]
    save("log-000000000000.json", quoted[:1])
    save("log-000000000001.json", "")
    save("log-000000000002.json", quoted[1:])
    log = {"path": "log-*.json", "layout": "bigquery"}
    assert layout_of("log-*.json") == "bigquery"
    assert mismatches(log, OFFLINE) == SKEW
    assert rows_of(log) == OBJECTS


def test_bigquery_csv_and_parquet():
    save("log-000000000000.csv", "")
    save("log-000000000001.csv", "1,34,12.5\n2,51,3\n3,29,\n")
    assert mismatches({"path": "log-*.csv", "layout": "bigquery", "columns": INPUTS}, OFFLINE) == SKEW
    numeric = f"select id, age, spend::decimal(38, 9) spend from {TABLE}"
    parquet(f"{numeric} limit 0", "log-000000000000.parquet")
    parquet(numeric, "log-000000000001.parquet")
    assert mismatches({"path": "log-*.parquet", "layout": "bigquery"}, OFFLINE) == SKEW


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    "features",
    [
        "{age: age, spend: spend}",
        "map{'age': age, 'spend': spend}",
        "if(id = 1, map{'age': age::text, 'spend': spend::text}, map{'spend': spend::text, 'age': age::text})",
        "[{key: 'age', value: age}, {key: 'spend', value: spend}]",
        "to_json({age: age, spend: spend})::varchar",
    ],
)
def test_nested(features, suffix):
    path = parquet(f"select id, {features} as features from {TABLE}", f"log.{suffix}")
    assert layout_of(path) == "nested"
    assert mismatches({"path": path, "layout": "nested"}, OFFLINE) == SKEW


def test_nested_in_csv_and_by_position():
    path = parquet(f"select id, to_json({{age: age}}) u, to_json([spend]) v from {TABLE}", "log.csv")
    layouts = [{"kind": "nested", "column": "u"}, {"kind": "nested", "column": "v", "inputs": ["spend"]}]
    assert mismatches({"path": path, "layout": layouts}, OFFLINE) == SKEW


def test_the_feature_keeps_a_name_that_the_log_also_uses():
    path = save("log.jsonl", [one | {"age": 0} for one in FEATURES])
    assert mismatches({"path": path, "layout": "nested"}, OFFLINE) == SKEW
    assert rows_of({"path": path, "layout": "nested"})[0]["log_age"] == 0


def test_a_struct_gives_its_own_fields_whatever_their_names():
    features = """case when i % 10 > 0 then {age: i, 'a b': i * 0.5::double, 'a.c': 'a' || i} end"""
    path = parquet(f"select i id, -1 age, {features} features from range(30000) t(i)", "dt=2026-03-01/log.parquet")
    offline = """select i id, i age, i * 0.5::double "a b", 'a' || i "a.c" from range(30000) t(i)"""
    assert mismatches({"path": path, "layout": "nested"}, offline) == {"age": 3000, "a b": 3000, "a.c": 3000}


@pytest.mark.parametrize("text", ['{"age": 1, "age": 2}', '[{"key": "age", "value": 1}, {"key": "age", "value": 2}]'])
def test_a_payload_with_a_feature_twice_is_refused(text):
    path = parquet(f"select 1 id, '{text}' features", "log.parquet")
    assert "a feature twice" in refusal({"path": path, "layout": "nested"}, OFFLINE)


def test_a_late_value_that_is_no_number_is_not_lost():
    features = """if(i < 999, '{"x": 0.5}', '{"x": "oops"}')"""
    log = {
        "path": parquet(f"select i id, {features} features from range(1000) t(i)", "log.parquet"),
        "layout": "nested",
    }
    assert mismatches(log, "select i id, if(i < 999, 0.5::double, null) x from range(1000) t(i)") == {"x": 1}


def test_a_bad_line_under_a_layout_is_counted_once():
    path = save("log.csv", 'id,features\n1,"{""x"": 1}"\n2\n2,"{""x"": 2, ""y"": 0}"\n')
    assert mismatches({"path": path, "layout": "nested", "max_bad_rows": 1}, "from x([1, 2])") == {"x": 0}
    assert result()["run"]["inputs"][0]["bad_rows"] == 1


def test_a_column_of_empty_objects_adds_no_feature():
    path = parquet(f"select *, '{{}}' extra from {TABLE}", "log.parquet")
    assert mismatches({"path": path, "layout": {"kind": "nested", "column": "extra"}}, OFFLINE) == SKEW


def test_a_row_with_no_features_is_kept_as_missing():
    path = save("log.jsonl", [*FEATURES[:2], {"id": 3, "features": None}])
    assert mismatches({"path": path, "layout": "nested"}, OFFLINE) == SKEW


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("columns", "layout"),
    [
        ("list({id: id, age: age, spend: spend} order by id) candidates", "candidates"),
        ("to_json(list({id: id, age: age, spend: spend} order by id))::varchar candidates", "candidates"),
        ("list({id: id, features: {age: age, spend: spend}} order by id) items", ["candidates", "nested"]),
        ("list(columns(*) order by id)", {"kind": "candidates", "column": INPUTS}),
    ],
)
def test_candidates(columns, layout, suffix):
    path = parquet(f"select 'r-1' request, {columns} from {TABLE}", f"log.{suffix}")
    assert layout_of(path) == (None if isinstance(layout, dict) else "candidates")
    assert mismatches({"path": path, "layout": layout}, OFFLINE) == SKEW
    assert {row["id"]: row["position"] for row in rows_of({"path": path, "layout": layout})} == {1: 0, 2: 1, 3: 2}


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_long(suffix):
    path = parquet(f"from (unpivot {TABLE} on age, spend into name feature_name value value)", f"log.{suffix}")
    assert layout_of(path) == "long"
    assert mismatches({"path": path, "layout": "long"}, OFFLINE) == SKEW


@pytest.mark.parametrize("seed", range(6))
def test_long_cells_in_any_order_and_in_parts(monkeypatch, seed):
    draw = random.Random(seed)
    cells = [(id_, name, draw.randrange(3)) for id_ in [None, *range(30)] for name in "abc" if draw.random() < 0.8]
    cells += [(id_, name, draw.randrange(3)) for id_, name, _ in draw.sample(cells, seed // 2 * 3)]
    if seed % 2:
        draw.shuffle(cells)
        monkeypatch.setattr("skewcheck.sources.layouts.long.room", lambda _: 2000)
    pl.DataFrame(cells, ["^id$", "feature", "value"], orient="row").write_parquet("log.parquet")
    expected = {}
    for id_, name, value in cells:
        copy = sorted({other for *place, other in cells if place == [id_, name]}).index(value)
        expected.setdefault((id_, copy), {"id": id_} | dict.fromkeys("abc"))[name] = value
    rows = rows_of({"path": "log.parquet", "layout": "long", "rename": {"^id$": "id"}})
    assert sorted(rows, key=str) == sorted(expected.values(), key=str)


@pytest.mark.parametrize("last", [[], [(0, "d", 1)], [(0, "a", 7)], [(40, "a", 7)]])
def test_a_long_row_is_whole_across_batches(monkeypatch, last):
    monkeypatch.setattr("skewcheck.sources.readers.holding._BYTES_PER_BATCH", 2000)
    cells = [(id_, name, id_ + n) for id_ in range(41) for n, name in enumerate("abc")] + last
    pl.DataFrame(cells, ["id", "feature", "value"], orient="row").write_parquet("log.parquet")
    blank = dict.fromkeys(name for _, name, _ in cells)
    expected = {}
    for id_, name, value in cells:
        copy = sorted(other for *place, other in cells if place == [id_, name]).index(value)
        expected.setdefault((id_, copy), {"id": id_} | blank)[name] = value
    assert sorted(rows_of({"path": "log.parquet", "layout": "long"}), key=str) == sorted(expected.values(), key=str)


def test_a_long_row_with_no_name_is_a_bad_row():
    log = {"path": save("log.csv", "id,feature,value\n1,age,3\n1,,4\n2, ,5\n2,age,6\n"), "layout": "long"}
    assert "has nothing under feature" in refusal(log | {"max_bad_rows": 1}, OFFLINE)
    assert rows_of(log | {"max_bad_rows": 2}) == [{"id": 1, "age": 3}, {"id": 2, "age": 6}]


def test_a_line_that_names_features_is_not_the_header():
    offline = "select 1 id, 'age' kind, 3 age, 2 spend"
    long = save("long.csv", "id,feature,value\n1,kind,age\n1,age,3\n1,spend,2\n")
    assert mismatches({"path": long, "layout": "long"}, offline) == {"kind": 0, "age": 0, "spend": 0}
    unnamed = save("unnamed.csv", "Row,What,How much\n1,age,secret\n")
    assert "secret" not in refusal({"path": unnamed, "layout": "long"}, offline)
    request = {"dataframe_split": {"columns": ["id", "kind", "age", "spend"], "data": [[1, "age", 4, 2]]}}
    pl.DataFrame({"status_code": 200, "request": json.dumps(request)}).write_csv("table.csv")
    assert mismatches({"path": "table.csv", "layout": "databricks"}, offline) == {"kind": 0, "age": 1, "spend": 0}


def test_one_cell_of_plain_text_does_not_hide_the_column_of_features():
    pl.DataFrame({"id": [1, 2], "features": ['{"age": 3}', "échec"]}).write_parquet("log.parquet")
    assert rows_of({"path": "log.parquet", "layout": "nested", "max_bad_rows": 1}) == [{"id": 1, "age": 3}]


def test_feast_in_upper_case():
    header = "ID,STATS__AGE,STATS__AGE__TIMESTAMP,STATS__AGE__STATUS,__LOG_TIMESTAMP"
    log = save("log.csv", f"{header}\n1,3,2026-03-01 10:00:00,1,2026-03-01 11:00:00\n")
    assert mismatches({"path": log, "layout": "feast"}, "select 1 id, 4 age") == {"age": 1}


@pytest.mark.parametrize("room", [10**9, 0], ids=["held", "streamed"])
def test_lists_and_maps_keep_their_partitions(monkeypatch, room):
    monkeypatch.setattr("skewcheck.sources.readers.parquet.room", lambda _: room)
    for day, items in {1: "[{'x': 1}, {'x': 2}]", 2: "[]::struct(x integer)[]", 3: "[{'x': 3}]"}.items():
        parquet(f"select {items} items", f"lists/n={day}/a.parquet")
        parquet(f"select map {{'x': {day}}} features", f"maps/n={day}/a.parquet")
    rows = rows_of({"path": "lists", "layout": "candidates"})
    assert [(row["n"], row["position"], row["x"]) for row in rows] == [(1, 0, 1), (1, 1, 2), (3, 0, 3)]
    assert rows_of({"path": "maps", "layout": "nested"}) == [{"n": n, "x": n} for n in (1, 2, 3)]


def test_a_stored_map_with_a_key_twice_is_refused():
    features = pa.array([[("a", 1)]] * SAMPLE_ROWS * 5 + [[("a", 1), ("a", 2)]], pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"id": range(len(features)), "features": features}), "log.parquet")
    assert "twice" in refusal({"path": "log.parquet", "layout": "nested"}, OFFLINE)


@pytest.mark.parametrize(("late", "wrong"), [("1.5", 0), ("", 1), ("NA", 1), ("1.5,", None), ("1_5", 1)])
def test_captured_floats_that_are_parsed_at_once_hide_nothing(late, wrong):
    lines = [*(f"{n},1.5" for n in range(199)), f"199,{late}"]
    records = [{"captureData": {"endpointInput": {"data": x, "encoding": "CSV"}}, "eventMetadata": {}} for x in lines]
    log = {"path": save("log.jsonl", records), "layout": {"kind": "sagemaker", "inputs": ["id", "x"]}}
    offline = "select range id, 1.5::double x from range(200)"
    if wrong is None:
        assert "record 200 " in refusal(log, offline)
    else:
        assert mismatches(log, offline) == {"x": wrong}


@pytest.mark.parametrize("late", [{"b": 1, "a": 2}, {"b": 1}, {}, None, {"a": 1, "b": 2, "new": 3}])
def test_a_map_unlike_the_first_is_read_by_name(late):
    maps = [*[{"a": 5, "b": 6}] * SAMPLE_ROWS * 5, late]
    features = pa.array(maps, pa.map_(pa.string(), pa.int64()))
    pq.write_table(pa.table({"id": range(len(maps)), "features": features}), "log.parquet")
    blank = dict.fromkeys(["a", "b", *(late or {})])
    expected = [{"id": n} | blank | (values or {}) for n, values in enumerate(maps)]
    assert rows_of({"path": "log.parquet", "layout": "nested"}) == expected


@pytest.mark.parametrize(
    ("late", "age"),
    [("99,,1", None), ('99,"7",1', 7), ("age,spend,id\n7,1,99", 7), ("99,7", "bad"), ("99,7,1,", "bad")],
)
def test_a_captured_line_unlike_the_first_is_read_or_named(late, age):
    lines = [*(f"{n},3,1" for n in range(99)), late]
    records = [{"captureData": {"endpointInput": {"data": x, "encoding": "CSV"}}, "eventMetadata": {}} for x in lines]
    log = {"path": save("log.jsonl", records), "layout": {"kind": "sagemaker", "inputs": INPUTS}}
    if age == "bad":
        assert "record 100 " in refusal(log, OFFLINE)
    else:
        assert {row["id"]: row["age"] for row in rows_of(log)} == dict.fromkeys(range(99), 3) | {99: age}


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_long_keeps_decimals_and_nanoseconds(zone):
    times, amounts = pa.array([1, 1, 2], pa.timestamp("ns", zone)), [Decimal(f"{10**20}.0{n}") for n in range(3)]
    pq.write_table(pa.table({"at": times, "feature": ["a", "b", "a"], "value": amounts}), "log.parquet")
    rows = rows_of({"path": "log.parquet", "layout": "long", "where": 'epoch_ns("at") = 1'})
    assert [(row["a"], row["b"]) for row in rows] == [(amounts[0], amounts[1])]


def test_long_with_a_column_for_each_type():
    path = save("log.csv", "id,at,k,num,str\n1,5,age,34,\n1,6,city,,007\n")
    log = {"path": path, "layout": {"kind": "long", "name": "k", "value": ["num", "str"], "by": ["id"]}}
    assert rows_of(log) == [{"id": 1, "at": 5, "age": 34, "city": "007"}]


def test_two_values_of_one_feature_are_ambiguous():
    path = save("log.csv", "id,feature,value\n1,x,1\n1,x,1\n2,x,2\n2,x,9\n")
    run({"path": path, "layout": "long"}, "from x([1, 2])")
    assert (result()["join"]["serving"]["matched"], result()["join"]["serving"]["ambiguous"]) == (1, 2)


@pytest.mark.parametrize(
    "layout", ["sagemaker", "vertex", "databricks", "feast", "chronon", "nested", "candidates", "long"]
)
def test_a_plain_table_is_no_layout(layout):
    path = parquet(f"from {TABLE}", "log.parquet")
    assert layout_of(path) is None
    assert "column" in refusal({"path": path, "layout": layout}, OFFLINE)
