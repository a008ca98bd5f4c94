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
    assert ran.status == 2 and "the one that was checked for 2026-03-05" in ran.said
    write_day(1, rows=401)
    assert check(7).status == 0 and incidents(7) == {"no new serving log": "resolved"}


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
