"""What users stored opens whole in every later release. The fixtures are the demo's week: never write them again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from skewcheck.nightly.store import FORMAT_VERSION, reading
from skewcheck.report.html import render_html
from skewcheck.result.model import Result
from tests.nightly.nights import day, play, states
from tests.nightly.receivers import said
from tests.support import cli

FIXTURES = Path(__file__).parent / "fixtures"
HOME = Path("reports/shop")


def lost(stored, opened, place=""):
    """The places where a stored value is missing from what was opened, or differs."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [p for key, part in stored.items() for p in lost(part, opened.get(key, "gone"), f"{place}.{key}")]
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return [p for i, pair in enumerate(zip(stored, opened, strict=True)) for p in lost(*pair, f"{place}[{i}]")]
    return [] if stored == opened else [place]


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / f"v{FORMAT_VERSION}/history.sqlite").is_file()


def test_a_version_1_result_opens_whole():
    stored, result = json.loads((FIXTURES / "v1/result.json").read_bytes()), Result.load(FIXTURES / "v1")
    assert lost(stored, result.model_dump(mode="json")) == []
    assert "The cache is being replaced" in render_html(result)


def test_a_version_1_store_opens_whole():
    shutil.copytree(FIXTURES / "v1", HOME)
    with closing(sqlite3.connect(HOME / "history.sqlite")) as connection:
        rows = connection.execute("select record, incidents, traffic from runs order by date").fetchall()
    with reading(HOME) as store:
        opened = [
            [record.model_dump(mode="json"), [i.model_dump(mode="json") for i in found], earlier.traffic.model_dump()]
            for record, (_, found), earlier in zip(
                store.records(), store.incidents(), store.traffic(day(2)), strict=True
            )
        ]
    assert len(rows) == 7 and lost([list(map(json.loads, row)) for row in rows], opened) == []
    assert "category 2026-02-24 76% of rows resolved on 2026-02-26" in cli("history", HOME).said


def test_the_next_night_carries_on_from_a_version_1_store(receiver):
    shutil.copytree(FIXTURES / "v1", HOME)
    outcome = play(2, {"price": 0, "offer_views_1h": 0.94}, name="shop")
    assert (states(outcome)["price"], states(outcome)["offer_views_1h"]) == ("resolved", "ongoing")
    [message] = receiver.take()
    assert "2026-03-01, New: price is 100 times too large" in said(message) and "Resolved: price" in said(message)
