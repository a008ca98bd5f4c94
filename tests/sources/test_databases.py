"""DuckDB files, Delta tables, and a real PostgreSQL."""

import glob
import json
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pytest

from tests.sources.helpers import everything_written, mismatches, parquet, refusal, result, rows_of, run, save
from tests.support import need_program

OFFLINE = "from x([1, 3])"
PASSWORD = "s3cret"


@pytest.fixture
def database():
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("create table log as select i id, i x from range(1, 3) t(i)")
        connection.execute("create schema train; create view train.features as select id, x * 2 - 1 x from log")
    return "shop.duckdb"


def test_duckdb_tables_and_queries(database):
    before = Path(database).read_bytes()
    assert mismatches({"path": database, "table": "log"}, {"path": database, "table": "train.features"}) == {"x": 1}
    assert mismatches({"path": database, "query": "select id, x + 5 x from log;"}, OFFLINE) == {"x": 2}
    assert "train.features" in refusal(database, OFFLINE)
    assert "`query` does not run" in refusal({"path": database, "query": "delete from log"}, OFFLINE)
    assert "not a DuckDB file" in refusal(save("other.db", "SQLite format 3\0" * 999), OFFLINE)
    assert Path(database).read_bytes() == before


def test_delta_reads_its_log_not_its_folder():
    deltalake.write_deltalake("log", pa.table({"id": [1, 2], "x": [8, 9]}))
    deltalake.write_deltalake("log", pa.table({"id": [1, 2], "x": [1, 2]}), mode="overwrite")
    assert mismatches("log", OFFLINE) == {"x": 1}
    assert result()["run"]["inputs"][0]["fingerprint"] == "version 1"
    assert "_delta_log" not in refusal({"path": ".", "format": "delta"}, OFFLINE)


def test_delta_leaves_out_the_rows_of_a_deletion_vector():
    deltalake.write_deltalake("log", pa.table({"id": [1, 2, 2], "x": [1, 2, 99]}))
    first = map(json.loads, Path(f"log/_delta_log/{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in first if "add" in action)
    # Delta's portable roaring bitmap, holding row 2.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, 2)
    save("log/rows.bin", b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": Path("log/rows.bin").absolute().as_uri(), "offset": 1}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"sizeInBytes": len(bitmap), "cardinality": 1}}},
    ]
    save(f"log/_delta_log/{1:020}.json", actions)
    assert mismatches("log", OFFLINE) == {"x": 1}


@pytest.mark.parametrize("day_type", [pa.string(), pa.date32()])
def test_delta_opens_only_the_files_with_rows_near_the_period(day_type):
    days = pa.array(["2026-03-10", "2026-03-02", "2026-03-01"]).cast(day_type)
    times = pa.array(["2026-03-10 10:00", "2026-03-10 10:00", "2026-03-01 10:00"]).cast(pa.timestamp("us"))
    rows = pa.table({"id": [1, 2, 3], "x": [1, 9, 3], "ts": times, "date": days})
    deltalake.write_deltalake("log", rows, partition_by="date")
    shutil.rmtree("log/date=2026-03-01")
    offline = "select *, timestamp '2026-03-10 10:00' ts from x([1, 2])"
    assert mismatches("log", offline, time="ts", period="day", date="2026-03-10") == {"x": 1}
    assert "the Delta table" in refusal("log", offline)


@pytest.mark.parametrize("day_type", [pa.string(), pa.date32()])
def test_a_partitions_folder_is_read_through_the_delta_log(day_type):
    def write(x, **options):
        days = pa.array(["2026-03-01", "2026-03-01", "2026-03-02"]).cast(day_type)
        rows = pa.table({"id": [1, 2, 3], "x": x, "dt": days, "shop": ["a/'b", None, "c"]})
        deltalake.write_deltalake("env=prod/log", rows, partition_by=["dt", "shop"], **options)

    write([7, 8, 9])
    write([1, 2, 3], mode="overwrite")
    for folder, values in {
        "": [1, 2, 3],
        "dt=2026-03-01/": [1, 2],
        "dt=2026-03-01/shop=a%2F'b": [1],
        "dt=2026-03-01/shop=__HIVE_DEFAULT_PARTITION__": [2],
    }.items():
        assert [row["x"] for row in rows_of(f"env=prod/log/{folder}")] == values


@pytest.mark.parametrize("path", ["lake", "lake/log/dt=*/*.parquet", "lake/log/**/*.parquet"])
def test_a_delta_tables_files_are_not_read_without_its_log(path):
    deltalake.write_deltalake("lake/log", pa.table({"id": [1], "x": [1], "dt": ["a"]}), partition_by="dt")
    assert f"Set `path` to {Path('lake/log').absolute()} " in refusal(path, OFFLINE)


@pytest.mark.parametrize("path", ["t", "t/data/dt=1", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("name", "log"), [("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_hudi_and_iceberg_folders_are_refused(name, log, path):
    parquet(OFFLINE, "t/data/dt=1/a.parquet")
    save(f"t/{log}", "{}")
    assert f"the {name} table" in refusal(path, OFFLINE)


def test_folders_named_data_and_metadata_are_no_table():
    save("t/metadata/notes.json", "{}")
    assert len(rows_of(parquet(OFFLINE, "t/data/a.parquet"))) == 2


@pytest.fixture(scope="module")
def postgres():
    """An address with a password. PostgreSQL refuses to run as root."""
    places = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    programs = Path(need_program("initdb", places)).parent
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)

        def start(program, *arguments, **options):
            subprocess.run(
                [programs / program, *arguments],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
                **options,
            )

        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(save(f"{folder}/password", PASSWORD)).chmod(0o644)
        start(
            "initdb",
            "-D",
            "data",
            "-U",
            "ann",
            "-A",
            "password",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        start("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            address = f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
            start("psql", address, "-c", TABLE)
            yield address
        finally:
            start("pg_ctl", "-D", "data", "-m", "immediate", "stop")


TABLE = """
create type tier as enum ('gold');
create table log (id int8, x int4, price numeric, big numeric(30), seen timestamptz, uid uuid, tags text[],
    features jsonb, tier tier, code char(3), weights numeric[], note text);
insert into log values (1, 1, 12.50, 9007199254740993, '2026-03-01 12:00+02', '0b7e6c1a-0000-4000-8000-000000000001',
    '{a,b}', '{"age": 34}', 'gold', '007', '{0.5}', 'private');
insert into log (id, x) values (2, 2);
create function wipe() returns int as 'delete from log returning 1' language sql;
"""


@pytest.mark.server
def test_a_postgres_table_in_all_its_types(postgres):
    offline = """from (values (1, 1, 12.5, 9007199254740993, timestamp '2026-03-01 10:00',
        '0b7e6c1a-0000-4000-8000-000000000001', ['a', 'b'], 34, 'gold', '007', [0.5]),
        (2, 3, null, null, null, null, null, null, null, null, null))
        t(id, x, price, big, seen, uid, tags, age, tier, code, weights)"""
    found = mismatches({"path": postgres, "table": "public.log", "layout": "nested"}, offline)
    assert found == dict.fromkeys(["price", "big", "seen", "uid", "tags", "age", "tier", "code", "weights"], 0) | {
        "x": 1
    }


@pytest.mark.server
def test_a_postgres_query_at_an_address_from_the_environment(postgres):
    log = {"path_env": "SHOP_DATABASE", "query": "select id, x from log where '{date}' = '2026-03-01' and 5 % 2 = 1;"}
    ran = run(log, OFFLINE, env={"SHOP_DATABASE": postgres}, date="2026-03-01")
    assert (ran.status, result()["features"][0]["mismatches"]) == (1, 1)
    assert PASSWORD not in everything_written(ran)
    assert "SHOP_DATABASE is not set" in refusal(log, OFFLINE)


@pytest.mark.parametrize(
    ("change", "source", "problem"),
    [
        (("ann:", "ann:wrong"), {"table": "log"}, "password was refused"),
        (("ann:", "ann:%zz"), {"table": "log"}, "no connection was made"),
        (("/postgres", "/other"), {"table": "log"}, "no such database"),
        (("", ""), {"table": "lgo"}, '"lgo" does not exist'),
        (("", ""), {"query": "select id, note::int x from log"}, "the query failed"),
        (("", ""), {"query": "select 1 id, wipe() x"}, "the query failed"),
        (("", ""), {}, "`table` or `query`"),
    ],
)
@pytest.mark.server
def test_postgres_failures_quote_no_password_and_no_cell(postgres, change, source, problem):
    ran = run({"path": postgres.replace(*change), **source}, parquet(OFFLINE))
    assert ran.status == 2
    assert problem in ran.said
    assert PASSWORD not in everything_written(ran)
    assert "private" not in everything_written(ran)
    assert len(rows_of({"path": postgres, "query": "select id from log"})) == 2


@pytest.mark.server
def test_postgres_intervals_and_infinite_times(postgres):
    query = """select id, wait::interval, array[wait::interval] waits, ends::timestamptz, ends::timestamp as local,
        ends::date as day, array[ends::timestamp] as times
        from (values (1, '1 day 00:00:01.5', 'infinity'), (2, '-5 seconds', '-infinity'), (3, null, null),
        (4, '1 hour', 'infinity')) t(id, wait, ends)"""
    offline = """select id, s wait, [s] waits, ends, ends as "local", ends::date as "day", [ends] times
        from (values (1, 86401.5, timestamp '9999-12-31 23:59:59.999999'), (2, -5, '0001-01-01'), (3, null, null),
        (4, 60, null)) t(id, s, ends)"""
    log = {"path": postgres, "query": query}
    assert mismatches(log, offline) == dict.fromkeys(["wait", "waits", "ends", "local", "day", "times"], 1)
    waits = save("o.csv", "id,wait\n1,1 days 00:00:01.5\n2,-1 days +23:59:55\n3,\n4,0:01:00\n")
    assert mismatches(log, waits)["wait"] == 1
