"""Whatever the rules do to the rows and however they are stored, the result is the one that a join gives."""

import json
import os
import shutil

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewcheck
from skewcheck.compare import direct, drawing, in_memory, step
from skewcheck.join import index as lineup
from skewcheck.sources.readers import holding, parquet
from tests.support import check_sql, write

ROWS = """
    select 'r' || i // 5 as request, i % 5 as item, 'u' || hash(i // 5) % 90 as "user",
        timestamp '2026-03-01' + to_minutes(i // 5) as "at", if(i % 3 = 0, 'a', 'b') as arm, hash(i, 1) % 9 = 0 as label,
        if(i % 11 = 0, 'nan'::double, hash(i, 2) % 1000 / 7) as real, ((hash(i, 3) % 40)::int - 5)::{whole} as whole,
        nullif('t' || hash(i, 4) % 6, 't0') as text, hash(i, 5) % 2 = 0 as flag, [i / 3, i]::{real}[] as items,
        (i / 9)::{real} as clean, timestamp '2020-01-01' + to_hours(i) as seen, i as rare, i
    from range(12000) t(i)"""
SERVING = f"""
    select * exclude (i) replace (if(i % 13 = 0, null, if(i % 17 = 0, real * 2, real)) as real,
        if(i > 9000, 0, whole) as whole, if(item = 1, upper(text), text) as text, flag != (i % 50 = 0) as flag,
        if(i % 40 = 0, [], items) as items, if(i % 30 = 0, seen + interval 1 hour, seen) as seen,
        if(i % 700 = 3, -1, rare) as rare)
    from ({ROWS.format(whole="smallint", real="float")})"""
OFFLINE = f"select * exclude (i) from ({ROWS.format(whole='bigint', real='double')}) order by hash(i)"
RULES = {"key": "request,item", "time": "at", "entities": "user", "date": "2026-03-01"}


@pytest.fixture
def way():
    """These tests choose for themselves."""


def rounded(text):
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.9g}"))


def both_ways(monkeypatch, *sides, **rules):
    monkeypatch.setattr(drawing, "MOST_ROWS", 1500)
    monkeypatch.setattr(drawing, "FEWEST_ROWS", 1500)
    read, whole = [], direct.DirectSide.whole
    monkeypatch.setattr(direct.DirectSide, "whole", lambda side, names: read.extend(names) or whole(side, names))
    results = []
    for per_row in (lineup.BYTES_PER_ROW, 10**15):
        monkeypatch.setattr(lineup, "BYTES_PER_ROW", per_row)
        result = skewcheck.check(*sides, **RULES | rules)
        for feature in result.features:
            feature.sql = None
        results.append(rounded(result.model_dump_json(include={"status", "join", "features", "population"})))
    assert results[0] == results[1]
    assert {"real", "whole", "text", "flag", "items", "clean"} <= set(read)
    assert [f["name"] for f in results[0]["features"] if not f["mismatches"]].count("clean") == 1


CASES = {
    "plain": (SERVING, OFFLINE, {}),
    "unmatched": (f"from ({SERVING}) where item > 0", f"from ({OFFLINE}) where flag", {}),
    "repeats": (f"{SERVING} union all (select * replace (\"at\" + interval 1 second as \"at\") from ({SERVING}) where flag)", OFFLINE, {}),
    "ambiguous": (SERVING, f"({OFFLINE}) union all (select * replace (99 as whole) from ({OFFLINE}) where label)", {}),
    "null keys": (f"select * replace (nullif(item, 2) as item) from ({SERVING})", OFFLINE, {}),
    "period": (SERVING, OFFLINE, {"period": "day"}),
    "fallback": (SERVING, OFFLINE, {"fallback": "item = 4"}),
    "sample": (SERVING, OFFLINE, {"sample": 0.5}),
    "variants": (f"{SERVING} union all (select * replace ('c' as arm) from ({SERVING}))", f"select * exclude (arm) from ({OFFLINE})", {"variant": "arm"}),
    "nearest time": (SERVING, OFFLINE, {"key": "user,item", "match_within": "5s"}),
    "integers as floats": (SERVING, f"select * replace (whole::double as whole, rare::float as rare) from ({OFFLINE})", {}),
    "integers that no float holds": (f"select * replace (rare + (1::bigint << 53) - 6000 as rare) from ({SERVING})", f"select * replace ((rare + (1::bigint << 53) - 6000)::double as rare) from ({OFFLINE})", {}),
    "tolerances": (SERVING, OFFLINE, {"features": {"whole": {"abs_tol": 3}, "real": {"rel_tol": 0}, "seen": {"abs_tol": 60}}}),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_rules_that_cut_the_rows(monkeypatch, case):
    serving, offline, rules = CASES[case]
    both_ways(monkeypatch, write(serving, "serving.parquet"), write(offline, "offline.parquet"), **rules)


def test_filters_and_renames_over_partitioned_files_of_many_row_groups(monkeypatch):
    for side, query in (("serving", SERVING), ("offline", OFFLINE)):
        frame = pl.read_parquet(write(query, "all.parquet")).rename({"real": "Old"})
        for (arm, item), part in frame.partition_by("arm", "item", as_dict=True).items():
            os.makedirs(folder := f"{side}/arm={arm}/day=d%20{9 - item}")
            part.drop("arm").write_parquet(f"{folder}/part.parquet", row_group_size=300)
    sides = ({"path": side, "rename": {"Old": "real"}, "where": "item <> 3"} for side in ("serving", "offline"))
    both_ways(monkeypatch, *sides)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas]
)
def test_frames_with_categories_of_their_own(monkeypatch, convert):
    frames = (pl.read_parquet(write(query, "all.parquet")) for query in (SERVING, OFFLINE))
    both_ways(monkeypatch, *(convert(frame.cast({"text": pl.Categorical})) for frame in frames))


@pytest.mark.parametrize("odd", ["zone", "interval"])
def test_a_column_that_polars_cannot_open_makes_no_noise(capfd, odd):
    if odd == "zone":
        pq.write_table(pa.table({"id": [1], "x": pa.array([0], pa.timestamp("us", "+05:30"))}), "odd.parquet")
    else:
        write("select 1 as id, [interval 1 day] as x", "odd.parquet")
    assert skewcheck.check("odd.parquet", shutil.copy("odd.parquet", "copy.parquet"), key="id").status == "pass"
    assert capfd.readouterr().err == ""


def test_a_late_file_that_polars_cannot_open_loses_no_rows(monkeypatch):
    monkeypatch.setattr(parquet, "_MANY_FILES", 2)
    monkeypatch.setattr(holding, "_CELLS_PER_BATCH", 4)
    for side in ("serving", "offline"):
        os.mkdir(side)
        for n in range(30):
            seen = pa.array([0], pa.timestamp("us", "+05:30" if n == 29 else "UTC"))
            rows = {"id": [n], "x": [n == 29 and side == "serving"], "seen": seen}
            pq.write_table(pa.table(rows), f"{side}/{n:02}.parquet")
    found = skewcheck.check("serving", "offline", key="id").feature("x")
    assert (found.compared, found.mismatches) == (30, 1)


@pytest.mark.parametrize("many_files", [1, 100])
def test_a_column_is_not_read_in_place_of_one_that_the_engine_renames(monkeypatch, many_files):
    monkeypatch.setattr(parquet, "_MANY_FILES", many_files)
    for n in range(2):
        pq.write_table(pa.table({"id": [1], "a": [1], "A": [n], "A_1": [1]}), f"{n}.parquet")
    assert sum(found.mismatches for found in skewcheck.check("0.parquet", "1.parquet", key="id").features) == 1


@pytest.mark.parametrize("per_row", [lineup.BYTES_PER_ROW, 10**15])
@pytest.mark.parametrize(
    "served",
    [
        "select * replace (nullif(query, 3) as query) from rows",
        "from rows union all select * replace (query + 99 as query) from rows",
    ],
)
def test_a_group_outside_the_key_may_differ_between_the_sides(monkeypatch, served, per_row):
    monkeypatch.setattr(lineup, "BYTES_PER_ROW", per_row)
    rows = """select i as id, i // 10 as query, i % 2 as label, i / 300 as score, date '2026-03-01' + i::int as seen
        from range(300) t(i)"""
    serving = f"with rows as ({rows}) select * replace (seen + (id < 7)::int as seen) from ({served})"
    impact = {"task": "ranking", "group": "query", "label": "label", "score": "score"}
    assert check_sql(serving, rows, impact=impact).feature("seen").mismatches == 7


@pytest.mark.parametrize("value", ["repeat('a', 4000)", "range(500)"])
def test_a_column_that_starts_empty_is_not_taken_for_a_small_one(monkeypatch, value):
    read, whole = [], direct.DirectSide.whole
    monkeypatch.setattr(direct.DirectSide, "whole", lambda side, names: read.extend(names) or whole(side, names))
    monkeypatch.setattr(direct, "_COPIES", 200)
    rows = f"select i as id, 1 as small, if(i >= 500, {value}, null) as large from range(1000) t(i)"
    assert check_sql(rows, rows, memory_limit="500MB").status == "pass"
    assert set(read) == {"small"}


def test_the_sample_does_not_keep_whole_columns_of_text_in_memory(monkeypatch):
    monkeypatch.setattr(drawing, "MOST_ROWS", 100)
    monkeypatch.setattr(drawing, "FEWEST_ROWS", 100)
    samples, describe = [], step.describe_clean
    monkeypatch.setattr(
        step, "describe_clean", lambda found, clean: samples.append(found.sample) or describe(found, clean)
    )
    rows = "select i as id, repeat(md5(i::varchar), 3) as text from range(10000) t(i)"
    check_sql(f"select id, if(id % 2000 = 0, upper(text), text) as text from ({rows})", rows)
    held = samples[0].offline["text"].to_arrow(compat_level=pl.CompatLevel.newest())
    assert len(held) > samples[0].uniform
    assert held.get_total_buffer_size() < 200 * len(held)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("0::bigint", "-9223372036854775807 - 1"), ("1.0::double", "-1.0"), ("2::double", "4"), ("3::float", "-3")],
)
@pytest.mark.parametrize("exactly", [{}, {"rel_tol": 0}])
def test_a_checksum_sees_a_change_in_the_top_bits(monkeypatch, right, wrong, exactly):
    monkeypatch.setattr(in_memory, "_REORDERED_IN_CACHE", 0)
    monkeypatch.setattr(drawing, "MOST_ROWS", 10)
    monkeypatch.setattr(drawing, "FEWEST_ROWS", 10)
    served = ", ".join(f"if(i = {n}, {wrong}, {right}) as f{n}" for n in range(12))
    computed = ", ".join(f"{right} as f{n}" for n in range(12))
    sides = (f"select i as id, {columns} from range(1000) t(i)" for columns in (served, computed))
    result = check_sql(*sides, features={f"f{n}": exactly for n in range(12)})
    assert [feature.mismatches for feature in result.features] == [1] * 12


@pytest.mark.parametrize("item", ["float", "double", "bigint"])
@pytest.mark.parametrize(
    ("wrong", "mismatches"),
    [
        ("v", 0),
        ("if(i = 7, [-v[1], -v[2], 0], v)", 1),
        ("if(i = 7, [v[2], v[1], 0], v)", 1),
        ("if(i in (7, 8), [16 - i, 17 - i, 0], v)", 2),
        ("if(i = 7, v[:2], v)", 1),
        ("if(i = 7, [v[1], v[2], null], v)", 1),
        ("if(i = 7, null, v)", 1),
        ("if(i = 7, v[:2], if(i = 8, [0] || v, v))", 2),
    ],
)
def test_a_checksum_sees_any_change_in_a_vector(monkeypatch, item, wrong, mismatches):
    monkeypatch.setattr(drawing, "MOST_ROWS", 10)
    monkeypatch.setattr(drawing, "FEWEST_ROWS", 10)
    rows = f"select i as id, i, [i + 1, i + 2, 0]::{item}[] as v from range(1000) t(i)"
    result = check_sql(f"select id, i, ({wrong})::{item}[] as v from ({rows})", f"{rows} order by hash(i)")
    assert result.feature("v").mismatches == mismatches


@pytest.mark.parametrize("rewritten", ["order by i desc", "limit 99"])
def test_a_file_that_is_rewritten_between_two_reads_is_an_error(monkeypatch, rewritten):
    rows, draw = "select i as id, 1 as x from range(100) t(i)", step.draw_sample
    sides = write(rows, "serving.parquet"), write(rows, "offline.parquet")
    monkeypatch.setattr(step, "draw_sample", lambda *given: write(f"{rows} {rewritten}", sides[0]) and draw(*given))
    with pytest.raises(skewcheck.SkewcheckError, match="changed while it was being read"):
        skewcheck.check(*sides, key="id")


def test_hashes_that_share_their_high_bits_are_still_put_in_order():
    r = np.random.default_rng(0)
    hashes = r.integers(0, 50, 5000) << 40 | r.integers(0, 20_000, 5000)
    assert (hashes[lineup._order_of(hashes)] == np.sort(hashes)).all()


ODD_COLUMNS = {
    "enum": pl.Series(["a", "b", None], dtype=pl.Enum(["b", "a"])),
    "array": pl.Series([[1.0, 2], None, [3, 4]], dtype=pl.Array(pl.Float32, 2)),
    "wide": pl.Series([1, 2**100, None], dtype=pl.UInt128),
    "half": pl.Series([1, 2, None], dtype=pl.Float16),
    "list of nothing": pl.Series([[None], [], None]),
    "long text": pl.Series([["a" * 30], [], None]),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_a_slice_of_a_polars_frame_in_pieces(kind):
    serving = pl.DataFrame({"id": range(9), "x": pl.concat([ODD_COLUMNS[kind]] * 3, rechunk=False)}).slice(2)
    result = skewcheck.check(serving, serving.with_columns(pl.col("x").reverse()), key="id")
    assert result.feature("x").mismatches == 4
