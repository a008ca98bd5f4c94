"""Which Spark a check runs on, and how it leaves it."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import skewcheck
from skewcheck import SkewcheckError
from skewcheck.engine.base import EngineError
from skewcheck.rules.load import load_rules
from skewcheck.rules.spark import SparkRules
from tests.support import cli, write

OFFLINE = pl.DataFrame({"id": range(10), "x": range(10)})


def state_of(spark):
    from pyspark.sql import SparkSession

    return {
        "settings": spark.conf.getAll,
        "views": spark.sql("show views").collect(),
        "cached": len(spark.sparkContext._jsc.getPersistentRDDs()),
        "active": SparkSession.getActiveSession(),
        "active in Java": spark._jvm.org.apache.spark.sql.classic.SparkSession.getActiveSession().get().sessionUUID(),
    }


def test_checks_at_once_leave_the_users_session_as_it_was(spark):
    served = spark.sql("select id, if(id = 0, 5, id) as x from range(10) union all select 3, 3").cache()
    served.count()
    served.createOrReplaceTempView("requests")
    before = state_of(spark)
    try:
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(skewcheck.check, {"table": "requests"}, OFFLINE.head(8), key="id", spark=spark)
            result = skewcheck.check(served, OFFLINE, key="id", out="out")
        assert state_of(spark) == before
        assert served.storageLevel.useMemory
    finally:
        spark.catalog.dropTempView("requests")
    assert (result.run.engine, result.feature("x").mismatches, result.join.serving.repeated) == ("spark", 1, 1)
    assert (other.result().join.serving.matched, other.result().run.engine) == (8, "spark")
    assert json.loads(other.result().model_dump_json())["status"] == skewcheck.load("out").status == "fail"


def test_a_frame_keeps_the_meaning_that_its_own_session_gave_it(spark):
    """That session is in Los Angeles, and lets a cast fail."""
    served = spark.sql("select 1 as id, cast('2026-03-01 04:00' as timestamp) as at, cast('-' as int) as x")
    offline = write("select 1 id, timestamptz '2026-03-01 12:00+00' as at, null::int x", "offline.parquet")
    result = skewcheck.check(served, offline, key="id")
    assert {feature.name: (feature.compared, feature.mismatches) for feature in result.features} == {
        "at": (1, 0),
        "x": (1, 0),
    }


def test_the_command_line_uses_the_active_session_and_its_sql_runs_there(spark):
    sides = write("from x([1, 2, 4])", "s.parquet"), write("from x([1, 2, 3])", "o.parquet")
    ran = cli("check", "--serving", sides[0], "--offline", sides[1], "--key", "id", "--engine", "spark", "--json")
    assert (ran.status, ran.json["run"]["engine"]) == (1, "spark")
    explained = cli("explain", next(Path("reports").glob("*/*/result.json")).parent, "x", "--export", "rows.csv")
    assert explained.status == 0, explained.said
    assert pl.read_csv("rows.csv")["id"].to_list() == [3]
    session = spark.newSession()
    for statement in ran.json["run"]["sql"].split(";\n"):
        session.sql(statement)
    assert session.sql(ran.json["features"][0]["sql"]).first()[0] == 1


def test_a_failed_query_quotes_no_cell(spark, capfd, caplog):
    served = {"frame": spark.sql("select id, 'secret' || id as x from range(3)"), "where": "cast(x as int) > 0"}
    before = state_of(spark)
    with pytest.raises(EngineError, match=r"CAST_INVALID_INPUT.*try_cast") as raised:
        skewcheck.check(served, OFFLINE, key="id")
    assert raised.value.__cause__ is None
    assert "secret" not in f"{raised.value}{capfd.readouterr()}{caplog.text}"
    assert state_of(spark) == before


def test_stored_rounds_do_not_multiply_the_plan(spark):
    from skewcheck.engine.spark.engine import SparkEngine

    before = state_of(spark)
    with SparkEngine(SparkRules(session=spark)) as engine:
        rows = engine.store("select 1 as x", "round")
        for _ in range(12):
            rows = engine.store(f"select a.x + b.x + c.x as x from {rows} a, {rows} b, {rows} c", "round")
        assert engine.row(f"select x from {rows}") == {"x": 3**12}
        assert len(engine.fetch(f"explain extended select x from {rows}").item()) < 100_000
    assert state_of(spark) == before


def test_choices_that_cannot_be_met_are_refused(spark):
    frame = spark.range(3)
    for named, choice in {
        "DuckDB cannot read a Spark DataFrame": {"engine": "duckdb"},
        "of one session": {"spark": spark.newSession()},
        "only one of": {"spark": {"session": spark, "master": "local"}},
        "give a SparkSession": {"spark": {"session": "local"}},
    }.items():
        with pytest.raises(SkewcheckError, match=named):
            skewcheck.check(frame, OFFLINE, key="id", **choice)
    with pytest.raises(SkewcheckError, match=r"already runs in this process on local\[2\]"):
        skewcheck.check(OFFLINE, OFFLINE, key="id", engine="spark", spark="local[1]")


def test_a_token_left_out_of_a_result_comes_from_the_environment(monkeypatch):
    from skewcheck.engine.spark.session import remote_address

    monkeypatch.setenv("SPARK_REMOTE", address := "sc://spark.example:443/;token=secret")
    assert remote_address(SparkRules()) == remote_address(SparkRules(remote="sc://spark.example:443")) == address
    assert remote_address(SparkRules(remote="sc://other.example:443")) == "sc://other.example:443"
    assert remote_address(SparkRules(master="local")) is None


def test_credentials_are_kept_out_of_the_rules_as_written():
    spark = {"remote": "sc://spark.example:443/;token=secret;use_ssl=true;x-key=secret", "config": {"fs.key": "secret"}}
    rules = load_rules(None, {"serving": "s.parquet", "offline": "o.parquet", "spark": spark})
    assert rules.model_dump(mode="json")["spark"]["remote"] == "sc://spark.example:443/;use_ssl=true"
    assert "secret" not in rules.model_dump_json() + repr(rules)


def connected_check(port, **rules):
    sides = write("from x([1, 2, 4]) union all from x([1])", "s.parquet"), OFFLINE.slice(1, 3)
    return skewcheck.check(*sides, key="id", engine="spark", spark=f"sc://127.0.0.1:{port}/;x-key=secret", **rules)


def test_spark_connect(connect_port, tmp_path):
    from pyspark.sql.connect.session import SparkSession

    result = connected_check(connect_port, out="out")
    assert (result.feature("x").mismatches, result.join.serving.repeated) == (1, 1)
    assert not [file for file in (tmp_path / "out").iterdir() if "secret" in file.read_text()]
    users = SparkSession(f"sc://127.0.0.1:{connect_port}")
    try:
        served = users.sql("select id, if(id < 2, 'secret', cast(id as string)) as x from range(10)")
        assert skewcheck.check(served, OFFLINE, key="id").feature("x").mismatches == 2
        with pytest.raises(EngineError, match="CAST_INVALID_INPUT") as raised:
            skewcheck.check({"frame": served, "where": "cast(x as int) > 0"}, OFFLINE, key="id")
        assert "secret" not in str(raised.value)
        assert users.sql("show views").collect() == []
    finally:
        users.stop()


def test_spark_connect_that_is_not_there():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(SkewcheckError, match=r"sc://127.0.0.1:\d+ cannot be reached") as raised:
            connected_check(closed.getsockname()[1])
    assert "secret" not in str(raised.value)
