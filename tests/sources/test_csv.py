"""CSV as people and programs save it reads as the clean file does, and skew in it stays skew."""

import csv
import datetime as dt
import gzip
import io
import itertools
import random
import shutil

import pyarrow as pa
import pytest

from skewcheck.sources.raw import SAMPLE_ROWS
from tests.sources.helpers import mismatches, refusal, result, rows_of, run, save

OFFLINE = """from (values
    (1, 1234.5, 2000, true, 'Orléans', timestamp '2026-03-01 10:00:00', date '2026-03-14'),
    (2, 0.75, 3, false, 'Köln', timestamp '2026-03-02 22:30:00', date '2026-03-02'),
    (3, null, null, null, null, null, null)) t(id, price, views, member, city, seen, born)"""
CLEAN = """id,price,views,member,city,seen,born
1,1234.5,2000,true,Orléans,2026-03-01 10:00:00,2026-03-14
2,0.75,3,false,Köln,2026-03-02 22:30:00,2026-03-02
3,,,,,,
"""
NO_SKEW = dict.fromkeys(["price", "views", "member", "city", "seen", "born"], 0)


def respelt(*pairs, text=CLEAN):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def quoted(text):
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(csv.reader(text.splitlines()))
    return out.getvalue()


SAVINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": respelt(",", ";", ".", ","),
    "thousands set apart": respelt(",", ";", "1234.5", "1.234,5", "0.75", "0,75", "2000", "2.000"),
    "English thousands": respelt("1234.5", '"1,234.5"', "2000", '"2,000"'),
    "a space after each comma": respelt(",", ", "),
    "spreadsheet serials": respelt("2026-03-14", "46095", ",2026-03-02\n", ",46083\n"),
    "tabs": respelt(",", "\t"),
    "mark and CRLF": "\ufeff" + respelt("\n", "\r\n"),
    "carriage returns": respelt("\n", "\r"),
    "two kinds of line end": respelt("born\n", "born\r\n"),
    "blank rows": "\n" + respelt("\n2,", "\n\n  \n,,,,,,\n2,") + "\n\n",
    "title": "Export of the log\nMade, 2 March\n\n" + CLEAN,
    "padded title": "Export,,,,,,\n,,,,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + respelt(",", ";"),
    "header case and padding": respelt("id,price", " ID , Price"),
    "joined end to end": respelt("\n2,", f"\n{CLEAN.splitlines()[0]}\n2,"),
    "index and trailing column": "".join(f"{n or ''},{line},\n" for n, line in enumerate(CLEAN.splitlines())),
    "all quoted": quoted(CLEAN),
    "yes and no": respelt("true", "Yes", "false", "N"),
    "R's NA": respelt("3,,,,,,", "3" + ",NA" * 6),
    "NULL": respelt("3,,,,,,", "3" + ",NULL" * 6),
    "MySQL's": respelt("3,,,,,,", "3" + ",\\N" * 6),
    "floats for integers": respelt("2000", "2000.0", ",3,", ",3.0,"),
    "day first": respelt("2026-03-01", "01/03/2026", "2026-03-02", "02/03/2026", "2026-03-14", "14/03/2026"),
    "month first": respelt(
        "2026-03-01 10:00:00", "3/1/26 10:00 AM", "2026-03-02 22:30:00", "3/2/26 10:30 PM",
        "2026-03-02", "3/2/26", "2026-03-14", "3/14/26",
    ),
    "dots": respelt("2026-03-01", "01.03.2026", "2026-03-02 ", "02.03.2026 "),
    "month names": respelt("2026-03-14", "14-Mar-2026", ",2026-03-02\n", ',"March 2, 2026"\n'),
    "serials with a time of day": respelt("2026-03-01 10:00:00", "46082.416666667", "2026-03-02 22:30:00", "46083.9375"),
    "totals": CLEAN + "Total,1235.25,2003,,,,\n",
    "compact dates": respelt("2026-03-14", "20260314", ",2026-03-02\n", ",20260302\n"),
    "offsets": respelt(" 10:00:00", "T12:00:00+02:00", "22:30:00", "22:30:00 UTC"),
    **{
        f"epoch with {zeros} zeros": respelt(
            "2026-03-01 10:00:00", "1772359200" + "0" * zeros, "2026-03-02 22:30:00", "1772490600" + "0" * zeros
        )
        for zeros in (0, 3, 6, 9)
    },
}  # fmt: skip


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_saving_gives_the_clean_result(saving):
    assert mismatches(save("log.csv", SAVINGS[saving]), OFFLINE) == NO_SKEW


@pytest.mark.parametrize("saving", ["semicolons and decimal commas", "R's NA", "day first", "title", "yes and no"])
@pytest.mark.parametrize("order", [1, -1])
def test_two_untyped_files(saving, order):
    assert mismatches(*[save("one.csv", SAVINGS[saving]), save("other.csv", CLEAN)][::order]) == NO_SKEW


@pytest.mark.parametrize(("suffix", "codec"), [("gz", "gzip"), ("zst", "zstd")])
def test_compressed(suffix, codec):
    assert mismatches(save(f"log.csv.{suffix}", pa.compress(CLEAN.encode(), codec, asbytes=True)), OFFLINE) == NO_SKEW


@pytest.mark.parametrize(
    ("old", "new", "feature"),
    [
        ("Köln", "Köln ", "city"),
        ("Köln", "köln", "city"),
        ("3,,,,,,", "3,,,,None,,", "city"),
        ("3,,,,,,", '3,,,,"",,', "city"),
        ("3,,,,,,", "3,-,,,,,", "price"),
        ("0.75", '"0,75"', "price"),
        (",3,", ",3.4,", "views"),
        (",3,", ",0x3,", "views"),
        ("false", "maybe", "member"),
        ("22:30:00", "22:30:00+01:00", "seen"),
    ],
)
def test_skew_is_not_normalised_away(old, new, feature):
    assert mismatches(save("log.csv", respelt(old, new)), OFFLINE) == NO_SKEW | {feature: 1}


@pytest.mark.parametrize("minus", ["\u2212{}", "\u2013{}", "({})", "{}-"])
@pytest.mark.parametrize("sizes", [("1234.5", "3"), ("1.234,5", "3"), ("1,234.5", "3")])
def test_other_ways_to_write_a_minus(minus, sizes):
    log = save("log.csv", f"id;x;n\n1;{minus.format(sizes[0])};{minus.format(sizes[1])}\n2;5;5\n")
    assert rows_of(log) == [{"id": 1, "x": -1234.5, "n": -3}, {"id": 2, "x": 5, "n": 5}]
    assert mismatches(log, "from (values (1, -1234.5::double, 3), (2, 5, 5)) t(id, x, n)") == {"x": 0, "n": 1}


@pytest.mark.parametrize("unit", ["${}", "-${}", "{} €", "{}%", "{} km/h", "{}ms"])
@pytest.mark.slow
def test_a_unit_on_every_number_is_named_and_on_some_is_skew(unit):
    plain, log = (
        save(n, f"id,x,y\n1,{u.format(1.5)},1\n2,{u.format(2)},1\n") for n, u in (("a.csv", "{}"), ("b.csv", unit))
    )
    assert "x carry a unit" in refusal(log, plain)
    assert "x carry a unit" in refusal(plain, log)
    assert mismatches(log, plain, ignore=["x"]) == {"y": 0}
    assert mismatches(log, shutil.copy(log, "copy.csv")) == {"x": 0, "y": 0}
    assert mismatches(save("c.csv", f"id,x,y\n1,{unit.format(1.5)},1\n2,2,1\n"), plain) == {"x": 1, "y": 0}


@pytest.mark.parametrize("last", ["Total,4,", "Total,3,x", "Total,1,\nTotal,2,"])
def test_total_is_a_value_unless_the_row_adds_the_others_up(last):
    assert "Total" in [row["id"] for row in rows_of(save("log.csv", f"id,n,note\na,1,x\nb,2,x\n{last}\n"))]


@pytest.mark.parametrize("ends", list(itertools.product(["\n", "\r\n"], repeat=3)))
def test_two_kinds_of_line_end_leave_those_in_a_cell_alone(ends):
    log = save("log.csv", 'id,x{}1,"a\r\nb"{}2,c{}'.format(*ends))
    assert rows_of(log) == [{"id": 1, "x": "a\r\nb"}, {"id": 2, "x": "c"}]


def test_a_spreadsheets_serial_may_be_the_time():
    log = save("log.csv", SAVINGS["serials with a time of day"])
    assert run(log, OFFLINE, time="seen", period="day", date="2026-03-02").status == 0
    assert result()["join"]["serving"]["matched"] >= 1


def test_codes_and_namibia_stay_what_they_are():
    log = save("log.csv", "id,zip,country,x\n007,01234,NA,NA\n7,99501,NO,1\n")
    offline = "from (values ('007', '01234', 'NA', null), ('7', '99501', 'NO', 1)) t(id, zip, country, x)"
    assert mismatches(log, offline) == {"zip": 0, "country": 0, "x": 0}
    assert rows_of(log)[0] == {"id": "007", "zip": "01234", "country": "NA", "x": None}


@pytest.mark.parametrize("order", [1, -1])
def test_lost_leading_zeros_are_skew_between_untyped_files(order):
    sides = save("one.csv", "id,zip\n1,01234\n2,99501\n"), save("other.csv", "id,zip\n1,1234\n2,99501\n")
    assert mismatches(*sides[::order]) == {"zip": 1}


def test_long_ids_keep_every_digit():
    ids = [10**20 + 1, 10**20 + 2]
    assert rows_of(save("log.csv", f"id,x\n{ids[0]},1\n{ids[1]},1\n")) == [{"id": str(n), "x": 1} for n in ids]


def test_cells_after_the_sample_decide_too():
    lines = [f"{n};1;;7;01/02/2026" for n in range(SAMPLE_ROWS * 2)]
    log = save("log.csv", "\n".join(["id;x;sparse;code;day", *lines, "5000;1,5;2;007;13/02/2026"]))
    rows = rows_of(log)
    assert rows[0] == {"id": 0, "x": 1.0, "sparse": None, "code": "7", "day": dt.datetime(2026, 2, 1)}
    assert rows[-1] == {"id": 5000, "x": 1.5, "sparse": 2, "code": "007", "day": dt.datetime(2026, 2, 13)}


@pytest.mark.parametrize(
    ("cell", "offline", "setting", "value"),
    [("01/02/2026", "date '2026-02-01'", "date_format", "%d/%m/%Y"), ("1,234", "1.234::double", "decimal", ",")],
)
def test_an_ambiguous_file_names_its_setting(cell, offline, setting, value):
    log, offline = save("log.csv", f"id;x\n1;{cell}\n"), f"select 1 id, {offline} x"
    assert f"`{setting}`" in refusal(log, offline)
    assert mismatches({"path": log, setting: value}, offline) == {"x": 0}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(encoding):
    log = save("log.csv", CLEAN.encode(encoding))
    assert "`encoding`" in refusal(log, OFFLINE)
    assert mismatches({"path": log, "encoding": encoding}, OFFLINE) == NO_SKEW


def test_missing_lists_the_only_spellings():
    log = {"path": save("log.csv", "id,x,note\n1,?,\n2,NA,?\n"), "missing": ["?"]}
    assert mismatches(log, "from (values (1, null::int, ''), (2, null, null)) t(id, x, note)") == {"x": 1, "note": 0}


def test_no_header_needs_columns_and_prints_no_cell():
    log = save("log.csv", CLEAN.partition("\n")[2])
    said = refusal(log, OFFLINE)
    assert "`columns`" in said
    assert "Orléans" not in said
    assert mismatches({"path": log, "columns": CLEAN.partition("\n")[0]}, OFFLINE) == NO_SKEW


def test_shards_may_differ_in_columns_order_and_compression():
    save("log/a.csv", "id,x\n1,1\n")
    save("log/b.csv.gz", gzip.compress(b"late;X;id\nyes;2;2\n"))
    save("log/empty.csv", "")
    save("log/header.csv", "id,x\n")
    assert rows_of("log") == [{"id": 1, "x": 1, "late": None}, {"id": 2, "x": 2, "late": "yes"}]


def test_lists_and_objects_in_cells():
    log = save("log.csv", 'id,v,geo\n1,"[1.5, 2]","{""cc"": ""DE""}"\n2,NA,\n')
    offline = "from (values (1, [1.5, 2], {cc: 'FR'}), (2, null, null)) t(id, v, geo)"
    assert mismatches(log, offline) == {"v": 0, "geo.cc": 1}


def test_where_sees_numbers_and_times():
    log = {"path": save("log.csv", CLEAN), "where": "views > 10 and seen < timestamp '2026-03-02' and member"}
    assert [row["id"] for row in rows_of(log)] == [1]


def test_a_zone_applies_only_where_the_text_names_none():
    log = {"path": save("log.csv", "id,t\n1,2026-03-01 11:00\n2,2026-03-01T10:00:00Z\n"), "timezone": "Europe/Paris"}
    assert mismatches(log, "select i id, timestamp '2026-03-01 10:00' t from range(1, 3) r(i)") == {"t": 0}


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_csv_module_writes_is_read_back(seed):
    draw = random.Random(seed)
    pieces = ["a", "é", ",", ";", '"', "\n", "\r\n", " ", "'", "#", "|", "\t", "\\", "NA", "007"]
    rows = [{"id": n, "text": "x" + "".join(draw.choices(pieces, k=4)), "x": draw.random()} for n in range(200)]
    out = io.StringIO()
    style = {"quoting": draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), "delimiter": draw.choice(",;\t|")}
    writer = csv.DictWriter(out, rows[0], lineterminator="\r\n", **style)
    writer.writeheader()
    writer.writerows(rows)
    assert rows_of(save("log.csv", out.getvalue())) == rows


@pytest.mark.parametrize(
    ("line", "problem"), [("2,secret", "fewer cells"), ("2,secret,3,4", "more cells"), ('2,"secret"x,3', "quote")]
)
def test_a_bad_line_is_named_or_counted(line, problem):
    log, offline = (
        save("log.csv", f"id,a,b\n1,x,1\n{line}\n3,y,3\n"),
        "from (values (1, 'x', 1), (3, 'y', 3)) t(id, a, b)",
    )
    said = refusal(log, offline)
    assert "the serving side" in said
    assert "log.csv, line 3 " in said
    assert problem in said
    assert "secret" not in said
    assert run({"path": log, "max_bad_rows": 1}, offline).status == 0
    assert result()["run"]["inputs"][0]["bad_rows"] == 1


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_lines_are_counted_as_an_editor_does(end):
    log = save("log.csv", end.join(["Title", "", "id,a", "1,1", "", "", "2", "3,3", ""]))
    assert "line 7 " in refusal(log, "select 1 id, 2 a")


def test_a_long_last_line_does_not_become_the_header():
    assert "line 3 " in refusal(save("log.csv", "id,a\n1,2\n4,5,6,7\n"), "select 1 id, 2 a")


def test_a_bad_line_is_counted_once_when_the_file_is_read_twice():
    lines = [f"{n},1" for n in range(SAMPLE_ROWS * 2)]
    log = {"path": save("log.csv", "\n".join(["id,x", "9", *lines, "5000,-", "9"])), "max_bad_rows": 2}
    assert len(rows_of(log)) == len(lines) + 1
    assert "2 bad rows" in refusal(log | {"max_bad_rows": 1}, "select 1 id, 1 x")


@pytest.mark.parametrize(
    ("serving", "offline", "left_out", "wrong"),
    [
        ("Total,3,30", "", [1, 0], 0),
        ("Total,3,30", "Total,3,30", [1, 1], 0),
        ("total,3,999", "total,3,30", [0, 0], 1),
        ("total,3,30", "total,4,31", [0, 0], 1),
    ],
)
def test_a_row_of_totals_is_counted_and_a_row_keyed_total_is_compared(serving, offline, left_out, wrong):
    sides = (save(f"{n}.csv", f"id,n,x\na,1,10\nb,2,20\n{last}\n") for n, last in enumerate((serving, offline)))
    assert mismatches(*sides)["x"] == wrong
    assert [found["total_rows"] for found in result()["run"]["inputs"]] == left_out
