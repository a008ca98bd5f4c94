"""Days that are declared to have no traffic. Day 7 is a Saturday."""

import datetime as dt
from pathlib import Path

import polars as pl
import pytest

import skewcheck
from skewcheck.health.usual import EarlierTraffic
from skewcheck.result.health import Traffic
from tests.health.test_health import judge
from tests.nightly.logs import make_log
from tests.nightly.nights import check, day, output, write_day, write_rules

WEEKEND = {"no_traffic": ["Sat", "sunday"]}


@pytest.mark.slow
def test_an_absent_log_neither_fails_nor_pages_nor_resolves_and_the_next_day_goes_on(receiver):
    write_rules(health=WEEKEND)
    write_day(6, price=0.5)
    assert check(6).status == 1 and receiver.take()
    for n in (7, 8):
        ran, result = check(n), output(n, "result.json")
        assert (ran.status, receiver.take()) == (0, [])
        assert "No traffic" in ran.stdout and "No skew" not in Path(f"reports/ranker/{day(n)}/report.html").read_text()
        assert [(each["state"], each["checked"]) for each in result["history"]["incidents"]] == [("ongoing", False)]
    write_day(9, rows=410, price=0.5, without=[("serving", "age"), ("offline", "clicks")])
    assert check(9).status == 1
    monday = output(9, "result.json")
    assert {f["name"] for f in monday["features"] if f["status"] == "fail"} == {"price", "age", "clicks"}
    assert {each["title"]: each["opened"] for each in monday["history"]["incidents"]}["price"] == str(day(6))


@pytest.mark.slow
def test_a_run_that_could_not_decide_is_not_resolved_by_a_day_with_no_traffic(receiver):
    write_rules(health=WEEKEND)
    assert check(6).status == 2 and receiver.take()
    assert (check(7).status, receiver.take()) == (0, [])


@pytest.mark.parametrize(
    ("name", "content"),
    [("absent.parquet", None), ("none/*.parquet", None), ("log.csv", ""), ("log.csv", "id,x\n"), ("log.jsonl", "\n")],
)
def test_an_empty_log_passes_on_a_declared_date_only(name, content):
    if content is not None:
        Path(name).write_text(content)
    given = {"serving": name, "offline": "absent.csv", "key": "id", "health": {"no_traffic": day(3)}}
    assert [finding.id for finding in skewcheck.check(**given, date=day(3)).findings] == ["run/no-traffic"]
    with pytest.raises(skewcheck.SkewcheckError):
        skewcheck.check(**given, date=day(4))


def test_a_log_with_only_other_days_rows_has_no_traffic_in_the_period():
    assert judge(make_log(6, 1), 7, period="day", health=WEEKEND).had_no_traffic


def test_a_damaged_log_and_an_absent_offline_side_are_still_errors():
    Path("log.parquet").write_bytes(b"PAR1 cut short")
    for serving in ("log.parquet", pl.DataFrame({"id": [1], "x": [2]})):
        with pytest.raises(skewcheck.SkewcheckError, match="Cannot read"):
            skewcheck.check(serving, "absent.csv", key="id", date=day(7), health=WEEKEND)


def test_traffic_on_such_a_day_is_checked_but_its_volume_is_neither_judged_nor_remembered():
    earlier = [EarlierTraffic(day(6), Traffic(rows=100_000), False)]
    log = make_log(7, 0.2)
    result = judge(log, 7, earlier, health=WEEKEND)
    assert (result.status, result.health.checks[0].status, result.health.traffic) == ("pass", None, None)
    assert judge(log, 7, earlier).status == "fail"
    offline = log.select("request_id", pl.col("price") * 2)
    assert judge(log, 7, earlier, offline, health=WEEKEND).feature("price").status == "fail"


def test_a_word_that_is_no_weekday_is_refused():
    with pytest.raises(skewcheck.SkewcheckError, match="weekends is neither a weekday"):
        judge(make_log(1, 1), health={"no_traffic": ["weekends", dt.date(2026, 12, 25)]})
