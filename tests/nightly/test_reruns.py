"""Runs that must not pass for, or take the place of, another: old logs, narrower runs and other rules files."""

import datetime as dt
import errno
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest
import yaml

import skewcheck
from tests.nightly.nights import RULES, check, day, output, write_day, write_rules
from tests.nightly.receivers import said
from tests.support import cli

FIXED = {"serving": f"serving/{day(1)}.parquet", "offline": f"offline/{day(1)}.parquet"}


def write_timed(n, days, **wrong):
    """The files of date `n`, with rows from all through those days."""
    write_day(n, **wrong)
    start, step = dt.datetime.combine(day(days[0]), dt.time()), dt.timedelta(days=len(days)) / 400
    for side in ("serving", "offline"):
        file = f"{side}/{day(n)}.parquet"
        pl.read_parquet(file).with_columns(ts=pl.lit(start) + pl.col("id") * step).write_parquet(file)


def incidents(n):
    return {i["title"]: i["state"] for i in output(n, "result.json")["history"]["incidents"]}


def statuses(rules="rules.yaml"):
    return [run["status"] for run in cli("history", rules, "--json").json["runs"]]


def test_the_files_of_an_earlier_date_do_not_pass_again():
    write_day(1)
    write_rules(alerts=None, **FIXED)
    assert [check(n).status for n in (5, 5)] == [0, 0]
    ran = check(6)
    assert ran.status == 2 and "no new rows since it was checked for 2026-03-05" in ran.said
    write_day(1, rows=401)
    assert check(7).status == 0 and incidents(7) == {"no new serving log": "resolved"}


@pytest.mark.parametrize("keys", [{}, {"key": [], "ignore": "id"}])
def test_a_log_with_no_time_that_is_exported_again_unchanged_does_not_pass_again(keys):
    write_rules(alerts=None, **FIXED, **keys)
    found = []
    for n, rows in ((5, 400), (6, 400), (7, 401)):
        write_day(1, rows=rows)
        os.utime(FIXED["serving"], (n, n))
        found.append(check(n).status)
    assert found == [0, 2, 0]


def test_a_log_that_only_loses_its_oldest_rows_has_stopped_unless_no_traffic_is_expected():
    write_rules(alerts=None, time="ts", health={"volume": False, "no_traffic": day(4)}, **FIXED)
    found = []
    for n, last in ((2, 2), (3, 2), (4, 2), (5, 5)):
        write_timed(1, range(1, last + 1))
        for file in FIXED.values():
            # One row from a wrong clock is always the newest.
            ts = pl.when(pl.col("id") == 200).then(dt.datetime(2150, 1, 1)).otherwise("ts")
            pl.read_parquet(file).with_columns(ts=ts).slice(n).write_parquet(file)
        found.append(check(n).status)
    assert found == [0, 2, 0, 0]


def test_a_fault_of_a_segment_that_has_no_rows_is_not_resolved(receiver):
    def night(n, ios, broken=True):
        write_day(n)
        is_ios = pl.col("id") < ios
        pl.read_parquet(file := f"serving/{day(n)}.parquet").with_columns(
            platform=pl.when(is_ios).then(pl.lit("ios")).otherwise(pl.lit("web")),
            price=pl.when(is_ios & broken).then(0).otherwise("price"),
        ).write_parquet(file)
        check(n)
        return incidents(n).get("price")

    write_rules()
    assert [night(1, 150), night(2, 0), night(3, 4), night(4, 150)] == ["new", "ongoing", "ongoing", "ongoing"]
    assert len(receiver.take()) == 1
    assert [night(5, 20, broken=False), night(6, 150), night(12, 0), night(13, 0)] == [
        "resolved",
        "new",
        "ongoing",
        "retired",
    ]
    assert "No longer checked: price" in said(receiver.take()[-1])
    assert b"ios" not in Path("reports/ranker/history.sqlite").read_bytes().replace(b"platform is ios", b"")


def test_a_run_with_no_key_resolves_no_fault_of_paired_rows():
    write_day(1, price=0.03)
    write_day(2)
    write_rules(alerts=None)
    assert check(1).status == 1
    write_rules(alerts=None, key=[], ignore="id")
    check(2)
    assert incidents(2) == {"price": "retired"}


def test_one_file_cut_to_each_dates_period_is_new_each_date():
    write_timed(1, [1, 2])
    write_rules(alerts=None, time="ts", period="day", **FIXED)
    assert [check(n).status for n in (1, 2)] == [0, 0]


@pytest.mark.parametrize("checked_then", [True, False])
def test_a_partition_that_holds_an_older_day_resolves_nothing(receiver, checked_then):
    write_rules(time="ts")
    write_timed(1, [1])
    write_timed(2, [2], price=0.3)
    for side in ("serving", "offline"):
        shutil.copy(f"{side}/{day(1)}.parquet", f"{side}/{day(3)}.parquet")
    assert [check(n).status for n in (1, 2, 3)[not checked_then :]][-2:] == [1, 2]
    assert incidents(3) == {"price": "ongoing", "no new serving log": "new"}
    assert "(1 new)" in receiver.take()[-1]["text"]


def test_an_old_partition_is_known_without_a_history_and_a_first_look_at_old_files_passes():
    write_timed(3, [2])
    keys = {"key": "id", "time": "ts", "date": day(3)}
    with pytest.raises(skewcheck.SkewcheckError, match="only rows from before that date"):
        skewcheck.check(RULES["serving"], RULES["offline"], **keys)
    assert skewcheck.check(RULES["serving"], RULES["offline"], period="2d", **keys).status == "pass"
    assert skewcheck.check(f"serving/{day(3)}.parquet", f"offline/{day(3)}.parquet", **keys).status == "pass"


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["--sample", "0.2"], {}),
        (["--ignore", "price"], {}),
        (["--sample", "a few"], {}),
        (["--serving", "mistyped.parquet"], {}),
        ([], {side: {"path": RULES[side], "where": "id < 50"} for side in ("serving", "offline")}),
        ([], {"key": []}),
    ],
)
def test_a_narrower_run_replaces_neither_the_history_nor_the_report(receiver, flags, keys):
    write_rules()
    write_day(1, price=0.02)
    assert check(1).status == 1
    folder = Path(f"reports/ranker/{day(1)}")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    write_rules(**keys)
    assert "checked more, so it and its report are kept" in check(1, *flags).stderr
    assert {file: file.read_bytes() for file in before} == before and (folder / "partial/result.json").is_file()
    assert statuses() == ["fail"] and len(receiver.take()) == 1


def test_a_fuller_run_or_one_on_mended_data_replaces_the_first():
    write_rules(alerts=None)
    write_day(1, price=0.3)
    check(1, "--sample", "0.2", "--ignore", "price")
    assert (check(1).stderr, statuses()) == ("", ["fail"])
    write_day(1, rows=390)
    assert (check(1).stderr, statuses(), output(1, "result.json")["status"]) == ("", ["pass"], "pass")


def test_a_narrower_run_replaces_a_date_that_was_forgotten():
    write_rules(alerts=None)
    write_day(1, price=0.3)
    check(1)
    command = check(1, "--ignore", "price").stderr.partition("run: skewcheck ")[2].split()
    assert cli(*command).status == 0
    check(1, "--ignore", "price")
    assert statuses() == ["pass"]


def test_two_rules_files_with_no_name_keep_their_own_histories():
    write_day(1, price=0.3)
    sides = {side: str(Path(path).absolute()) for side, path in FIXED.items()}
    for team, ignore in (("ads", []), ("search", ["price"])):
        Path(team).mkdir()
        Path(team, "rules.yaml").write_text(yaml.safe_dump(sides | {"key": "id", "ignore": ignore}))
        cli("check", f"{team}/rules.yaml", "--date", day(1))
    assert (statuses("ads/rules.yaml"), statuses("search/rules.yaml")) == (["fail"], ["pass"])
    assert sorted(folder.name for folder in Path("reports").glob("*/")) == ["rules", "search-rules"]
    Path("ads").rename("adverts")
    assert (statuses("adverts/rules.yaml"), statuses("search/rules.yaml")) == (["fail"], ["pass"])


def test_a_version_1_history_is_found_by_its_rules_files_name():
    shutil.copytree(Path(__file__).parent / "fixtures/v1", "reports/shop")
    write_day(2)
    Path("shop.yaml").write_text(yaml.safe_dump({key: RULES[key] for key in ("serving", "offline", "key")}))
    cli("check", "shop.yaml", "--date", day(2))
    assert len(statuses("shop.yaml")) == 8


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)),
        pl.exceptions.ComputeError("underlying IO error: No space left on device (os error 28)"),
        FileNotFoundError(errno.ENOENT, "No usable temporary directory found in ['/tmp']"),
    ],
)
def test_a_full_disk_is_named_whichever_library_meets_it(monkeypatch, error):
    monkeypatch.setattr("skewcheck.pipeline.check.start_engine", Mock(side_effect=error))
    write_rules(alerts=None)
    ran = check(1)
    assert ran.status == 2 and "A disk is full" in ran.said and "crashed" not in ran.said
