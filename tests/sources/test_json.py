"""JSON loses nothing to what its first lines suggest."""

import gzip
import json

import pytest

from skewcheck.sources.raw import SAMPLE_ROWS
from tests.sources.helpers import mismatches, refusal, result, rows_of, run, save

RECORDS = [{"id": 1, "x": 1.5, "tags": ["a"], "geo": {"cc": "DE"}}, {"id": 2, "tags": [], "geo": {}}]
OFFLINE = "from (values (1, 1.5, ['a'], {cc: 'DE'}), (2, null, [], {cc: null})) t(id, x, tags, geo)"
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.jsonl", LINES),
        ("log.ndjson", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("log.JSON", json.dumps(RECORDS, indent=2)),
        ("log.json", "\n".join(json.dumps(record, indent=2) for record in RECORDS)),
        ("log.jsonl.gz", gzip.compress(LINES.encode())),
        ("log.jsonl", LINES.replace('{"id": 2', '{"x": NaN, "id": 2')),
    ],
)
def test_a_saving_gives_the_clean_result(name, content):
    assert mismatches(save(name, content), OFFLINE) == {"x": 0, "tags": 0, "geo.cc": 0}


def test_late_keys_and_late_types_are_kept():
    early = {"count": 1, "real": 0.5, "list": [1], "geo": {"a": 1}, "flag": True}
    late = {"id": 9999, "count": 1.5, "real": "oops", "list": [1.5], "geo": {"b": "x"}, "flag": 2, "new": 2**60 + 1}
    rows = rows_of(save("log.jsonl", [*({"id": n, **early} for n in range(SAMPLE_ROWS * 5)), late]))
    assert rows[-1] == late | {"geo": {"a": None, "b": "x"}, "flag": "2"}
    assert rows[0] == {"id": 0, **early, "real": "0.5", "geo": {"a": 1, "b": None}, "flag": "true", "new": None}


def test_a_string_may_spell_the_other_sides_date():
    assert mismatches(save("log.jsonl", [{"id": 1, "x": "14-03-26"}]), "select 1 id, date '2026-03-14' x") == {"x": 0}


def test_strings_stay_strings():
    record = {"id": "007", "n": "12", "uuid": "0B7E6C1A-0000-4000-8000-000000000001", "d": "01-02-24", "none": "NA"}
    assert rows_of(save("log.jsonl", [record])) == [record]


def test_a_word_for_missing_is_a_value_where_null_could_be_written():
    log = save("log.jsonl", [{"id": 1, "x": "null"}, {"id": 2, "x": None}])
    assert mismatches(log, "from x([null, null]::double[])") == {"x": 1}


def test_objects_meet_maps_and_empty_columns_meet_anything():
    log = save("log.jsonl", [{"id": 1, "m": {"a": 1}, "s": None}, {"id": 2, "m": {"b": 2}, "s": None}])
    offline = "from (values (1, map{'a': 1}, [1]), (2, map{'b': 3}, null)) t(id, m, s)"
    assert mismatches(log, offline) == {"m": 1, "s": 1}


def test_an_object_keyed_by_data_is_a_map():
    rows = rows_of(save("log.jsonl", [{"id": n, "seen": {f"item{n}": n}} for n in range(2500)]))
    assert len(rows[7]["seen"]) == 1


@pytest.mark.parametrize("line", ['{"id": 2, "x": "secr', '["secret"]', "null", '{"id": 2} secret'])
def test_a_bad_line_is_named_or_counted(line):
    log = save("log.jsonl", f'{{"id": 1, "x": 1}}\n\n{line}\n{{"id": 2, "x": 2}}\n')
    said = refusal(log, "from x([1, 2])")
    assert "log.jsonl, line 3 " in said
    assert "secr" not in said
    assert run({"path": log, "max_bad_rows": 1}, "from x([1, 2])").status == 0
    assert result()["run"]["inputs"][0]["bad_rows"] == 1


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('{"id": 1, "x": 1, "x": 2}\n', "two columns named x|key twice"),
        ('{"id": 1, "x": 1, "X": 2}\n', "two columns named x and X"),
        ('{"id": 1, "": 2}\n', "no usable name"),
        ('[{"id": 1, "x": 1},\n{"id": 2, "x": "secr', "cut short"),
        ('{"id": 1, "x": ' + "[" * 5000 + "]" * 5000 + "}\n", "nested more than 32 deep"),
        (json.dumps({f"c{n}": 1 for n in range(20_001)}), "more than 20,000 columns"),
        ('{"id": 1, "x": "' + "a" * 40_000_000 + '"}\n', "longer than 16 MB"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused(content, problem):
    said = refusal(save("log.json", content), "from x([1])")
    assert any(words in said for words in problem.split("|")), said
    assert "secr" not in said
