"""The offline side from a function or from several parts, histories with a created time, and sources that are functions."""

import datetime as dt
import json
import random
import sqlite3
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skewcheck
from skewcheck import SkewcheckError
from tests.support import cli

pytestmark = pytest.mark.usefixtures("own_cache")
START, MINUTE = dt.datetime(2026, 3, 1), dt.timedelta(minutes=1)
_random = random.Random(1)
EVENTS = pl.DataFrame(
    [{"user": n % 10, "ts": START + _random.randrange(200_000) * dt.timedelta(seconds=1), "amount": _random.randrange(1, 99)} for n in range(3000)]
).unique(["user", "ts"], keep="first").sort("ts")  # fmt: skip
REQUESTS = pl.DataFrame({"id": range(200), "user": [n % 10 for n in range(200)], "ts": [START + (600 + 13 * n) * MINUTE for n in range(200)]})  # fmt: skip
HISTORY = EVENTS.select("user", "ts", orders=pl.col("ts").cum_count().over("user"), spend=pl.col("amount").cum_sum().over("user"))  # fmt: skip
RULES = {"key": "id", "time": "ts", "entities": "user"}


def log(lag=0 * MINUTE):
    """What a service that is `lag` behind gives, worked out in plain Python."""
    events = EVENTS.rows(named=True)
    seen = [
        [e["amount"] for e in events if e["user"] == user and e["ts"] <= ts - lag] for _, user, ts in REQUESTS.rows()
    ]
    return REQUESTS.with_columns(orders=pl.Series(map(len, seen)), spend=pl.Series(map(sum, seen)))


def build(requests, events):
    events["orders"], events["spend"] = events.groupby("user").cumcount() + 1, events.groupby("user").amount.cumsum()
    return pd.merge_asof(requests, events.drop(columns="amount"), on="ts", by="user")


def in_polars(requests, history):
    return requests.join_asof(history, on="ts", by="user", check_sortedness=False).lazy()


FUNCTION = {"python": build, "tables": {"events": EVENTS}}


def faults(result):
    return sorted(sorted(fault.features) for fault in result.faults)


@pytest.mark.parametrize("zone", [None, "UTC"])
@pytest.mark.parametrize(
    "offline", [FUNCTION, {"python": in_polars, "frame": "polars", "tables": {"history": HISTORY}}]
)
def test_a_function_gives_the_offline_side_whether_or_not_the_log_has_a_zone(offline, zone):
    result = skewcheck.check(log().with_columns(pl.col("ts").dt.replace_time_zone(zone)), offline, **RULES)
    assert result.status == "pass"
    assert {feature.name: feature.compared for feature in result.features} == {"orders": 200, "spend": 200}


@pytest.mark.slow
def test_a_lag_is_found_through_a_function_as_one_fault_and_on_one_thread():
    connection = sqlite3.connect(":memory:")

    def on_its_thread(requests, events):
        connection.execute("select 1")
        return build(requests, events)

    result = skewcheck.check(log(20 * MINUTE), FUNCTION | {"python": on_its_thread}, **RULES)
    assert faults(result) == [["orders", "spend"]]
    assert (result.feature("spend").causes[0].kind, result.feature("spend").causes[0].lag_seconds) == ("stale", 1200)


@pytest.mark.slow
def test_max_lag_works_through_a_function():
    allowed = {"*": {"max_lag": "5m"}}
    assert skewcheck.check(log(2 * MINUTE), FUNCTION, features=allowed, **RULES).status == "pass"
    assert skewcheck.check(log(60 * MINUTE), FUNCTION, features=allowed, **RULES).status == "fail"


def test_a_function_that_only_copies_its_requests_compares_nothing():
    with pytest.raises(SkewcheckError, match="nothing was compared"):
        skewcheck.check(log(), lambda requests: requests, **RULES)


def test_a_function_must_return_the_key():
    with pytest.raises(SkewcheckError, match="must return id"):
        skewcheck.check(log(), lambda requests: requests.drop(columns="id"), **RULES)


def all_kinds_of_part():
    Path("part.sql").write_text("select id, hour(ts) as hour from requests")
    return [
        {"frame": HISTORY, "as_of": {"time": "ts", "by": "user"}},
        {"sql": "part.sql"},
        lambda requests: requests.assign(twice=requests.user * 2).astype({"id": float}),
        pl.DataFrame({"user": range(9), "plan": list("abcdefghi")}),
        pl.DataFrame({"id": [str(n) for n in range(200)], "size": range(200)}),
    ]


def with_the_other_parts(served):
    plans = pl.col("user").replace_strict(dict(enumerate("abcdefghi")), default=None)
    return served.with_columns(hour=pl.col("ts").dt.hour(), twice=pl.col("user") * 2, plan=plans, size="id")


def test_parts_of_every_kind_are_joined_on_the_key():
    result = skewcheck.check(with_the_other_parts(log()), all_kinds_of_part(), **RULES)
    assert result.status == "pass"
    assert {f.name: f.compared for f in result.features} == dict.fromkeys(["orders", "spend", "hour", "twice", "plan", "size"], 200)  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("key", ["id", "id, ts"])
def test_a_stale_part_is_one_fault_and_another_part_s_bug_is_another(key):
    served = with_the_other_parts(log(60 * MINUTE)).with_columns(size=pl.col("size") * 100)
    parts = all_kinds_of_part()
    Path("part.sql").write_text("select id, ts, hour(ts) as hour from requests")
    result = skewcheck.check(served, parts, **RULES | {"key": key})
    assert faults(result) == [["orders", "spend"], ["size"]]
    assert result.feature("orders").causes[0].lag_seconds == 3600


def test_two_parts_may_not_give_one_feature():
    with pytest.raises(SkewcheckError, match="both give"):
        skewcheck.check(log(), [FUNCTION, log().select("id", "spend")], **RULES)


@pytest.mark.parametrize("seed", range(3))
def test_a_created_time_breaks_ties_and_hides_rows_that_were_written_later(seed):
    draw = random.Random(seed)
    moments = {(draw.randrange(3), draw.randrange(0, 60, 5), draw.choice([None, *range(80)])) for _ in range(40)}
    rows = [(user, time, created, n) for n, (user, time, created) in enumerate(sorted(moments, key=str))]

    def value(user, now):
        known = [(t, -1 if c is None else c, n) for u, t, c, n in rows if u == user and t <= now and (c or 0) <= now]
        return max(known)[2] if known and now - max(known)[0] <= 25 else None

    def as_times(frame, *names):
        return frame.with_columns((START + pl.duration(minutes=name)).alias(name) for name in names)

    history = as_times(pl.DataFrame(rows, ["user", "at", "written", "x"], orient="row"), "at", "written")
    asked = [(n, n % 3, n // 3, value(n % 3, n // 3)) for n in range(270)]
    served = as_times(pl.DataFrame(asked, ["id", "user", "ts", "x"], orient="row", infer_schema_length=None), "ts")
    offline = {"frame": history, "as_of": {"time": "at", "by": "user", "created": "written", "max_age": "25m"}}
    result = skewcheck.check(served, offline, **RULES)
    assert [(f.name, f.compared, f.mismatches) for f in result.features] == [("x", 270, 0)]


def test_any_source_may_be_a_function_that_returns_a_frame_or_a_stream():
    def events(day):
        assert day == "2026-03-02"
        return pa.RecordBatchReader.from_batches(EVENTS.to_arrow().schema, iter(EVENTS.to_arrow().to_batches(500)))

    tables = {"events": {"python": events, "arguments": {"day": "{date}"}}}
    assert skewcheck.check(lambda: log(), FUNCTION | {"tables": tables}, date="2026-03-02", **RULES).status == "pass"
    assert skewcheck.check(log(), lambda: log().to_pandas(), key="id").feature("spend").compared == 200
    history = {"python": lambda: HISTORY, "as_of": {"time": "ts", "by": "user"}}
    assert skewcheck.check(log(), history, **RULES).status == "pass"


def project(folder, body, **more):
    Path(folder).mkdir()
    log().write_parquet(f"{folder}/log.parquet")
    Path(f"{folder}/features.py").write_text(f"from pathlib import Path\n\ndef build(requests):\n    Path('ran').touch()\n    {body}\n")  # fmt: skip
    rules = {"serving": "log.parquet", "offline": {"python": "features:build"}, "out": "out", **RULES, **more}
    Path(f"{folder}/rules.yaml").write_text(json.dumps(rules))
    return f"{folder}/rules.yaml"


def test_an_error_in_the_function_shows_its_own_line_and_exits_2():
    ran = cli("check", project("a", "return requests['nope']"))
    assert ran.status == 2
    assert f"features:build raised KeyError at {Path('a/features.py').absolute()}:5: 'nope'" in ran.said


def test_an_error_while_importing_shows_its_line():
    ran = cli("check", project("a", "pass\n1 / 0"))
    assert ran.status == 2
    assert "ZeroDivisionError at" in ran.said
    assert "features.py:6" in ran.said


def test_an_error_s_text_keeps_passwords_and_private_values_out():
    raises = "raise ValueError('u-77 at postgresql://me:hunter2@db/x')"
    assert "hunter2" not in cli("check", project("a", raises)).said + Path("a/out/result.json").read_text()
    ran = cli("check", project("b", raises, features={"user": {"sensitive": True}}))
    assert "features.py:5" in ran.said
    assert "u-77" not in ran.said + Path("b/out/result.json").read_text()


def test_two_rules_files_in_one_process_each_get_their_own_module():
    for folder, value in ("a", 1), ("b", 2):
        result = skewcheck.check(project(folder, f"return requests.assign(spend={value})", time=None))
        assert result.feature("spend").examples[0].offline == value


def test_opening_a_result_runs_no_code_and_an_export_only_code_that_this_user_ran(monkeypatch):
    rules = project("a", "return requests.assign(spend=0)", time=None)
    assert cli("check", rules).status == 1
    Path("ran").unlink()
    assert [cli("explain", "a/out", "spend").status, cli("report", "a/out").status] == [0, 0]
    assert skewcheck.load("a/out").status == "fail"
    with monkeypatch.context() as another_user:
        another_user.setenv("XDG_CACHE_HOME", str(Path("elsewhere").absolute()))
        refused = cli("explain", "a/out", "spend", "--export", "rows.csv")
        assert (refused.status, "--rules" in refused.said, Path("ran").exists()) == (2, True, False)
        assert cli("explain", "a/out", "spend", "--export", "rows.csv", "--rules", rules).status == 0
    assert cli("explain", "a/out", "spend", "--export", "rows.parquet").status == 0
    assert pl.read_parquet("rows.parquet").height == 200
    stored = Path("a/out/result.json")
    stored.write_text(stored.read_text().replace("features:build", "os:abort"))
    assert cli("explain", "a/out", "spend", "--export", "rows.csv").status == 2


@pytest.mark.parametrize(
    ("offline", "said"),
    [
        ({"python": "a:b", "sql": "x.sql"}, "only one of"),
        ({"feast": "repo"}, "give both"),
        ({"path": "x", "tables": {"a": "b"}}, "`tables` needs"),
        ({"python": "a:b", "frame": "numpy"}, "'pandas' or 'polars'"),
        ([{"sql": "x.sql", "where": "true"}], "`where` belongs"),
        ([], "give a `path`"),
    ],
)
def test_rules_that_make_no_sense_are_refused(offline, said):
    with pytest.raises(SkewcheckError, match=said):
        skewcheck.check(log(), offline, **RULES)


@pytest.mark.parametrize("file", ["rows.parquet", "rows.csv"])
def test_a_table_reaches_the_function_in_the_order_of_its_file(file):
    rows = pl.DataFrame({"n": range(300_000)})
    rows.write_parquet(file, row_group_size=10_000) if file.endswith("parquet") else rows.write_csv(file)

    def in_order(requests, rows):
        return requests.with_columns(is_sorted=rows["n"].is_sorted())

    offline = {"python": in_order, "frame": "polars", "tables": {"rows": file}}
    assert skewcheck.check(REQUESTS.with_columns(is_sorted=True), offline, **RULES).status == "pass"


@pytest.mark.slow
def test_a_history_that_stalled_is_one_fault_though_one_feature_looks_like_a_default():
    stalled_at = START + 1200 * MINUTE
    history = HISTORY.with_columns(surge=pl.when(pl.col("ts") > stalled_at).then("orders").otherwise(0))
    served = REQUESTS.join_asof(history.filter(pl.col("ts") <= stalled_at), on="ts", by="user", check_sortedness=False)
    result = skewcheck.check(served, {"frame": history, "as_of": {"time": "ts", "by": "user"}}, **RULES)
    assert faults(result) == [["orders", "spend", "surge"]]
    assert {feature.causes[0].kind for feature in result.features} <= {"stale", "frozen"}


@pytest.mark.slow
def test_a_bug_of_its_own_is_not_put_down_to_a_stale_source():
    history = HISTORY.with_columns(mean=pl.col("spend") / pl.col("orders") + pl.col("user") ** 2)
    served = log(60 * MINUTE).with_columns(mean=0.0)
    result = skewcheck.check(served, {"frame": history, "as_of": {"time": "ts", "by": "user"}}, **RULES)
    assert faults(result) == [["mean"], ["orders", "spend"]]
    assert result.feature("mean").causes[0].kind == "default"
