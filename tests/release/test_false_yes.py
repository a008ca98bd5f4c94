"""Ways in which a candidate could pass with nothing shown, or with skew in what it reads."""

from pathlib import Path

import polars as pl
import pytest

from tests.release.logs import RANKING, gate, lists, write_release
from tests.support import cli


def test_skew_blocks_an_input_that_is_also_the_value_column():
    rows = lists()
    result = gate(rows.with_columns(pl.col("strong") * 100), offline=rows, impact=RANKING | {"value": "strong"})
    assert (result.gate.decision, result.gate.blocking_features) == ("no", ["strong"])


def test_skew_blocks_an_input_that_is_also_the_time():
    rows, by_hour = lists(), pl.col("strong") + pl.col("ts").dt.hour()
    result = gate(rows.with_columns(pl.col("ts").dt.offset_by("5h")), by_hour, offline=rows)
    assert (result.gate.decision, result.gate.blocking_features) == ("no", ["ts"])


@pytest.mark.parametrize(
    ("file", "code", "said"),
    [
        ("active.py", "def model(rows):\n    raise ConnectionRefusedError\n", "could not run: ConnectionRefusedError"),
        ("active.py", "def model(rows):\n    import a_missing_library\n", "could not run: ModuleNotFoundError"),
        ("new.py", "raise SystemExit(0)\n", "called sys.exit"),
        ("new.py", "def model(rows):\n    raise SystemExit(0)\n", "called sys.exit"),
    ],
)
def test_a_model_that_cannot_run_here_decides_nothing(tmp_path, file, code, said):
    write_release(tmp_path)
    Path(file).write_text(code)
    before = Path("active.py").read_bytes()
    ran = cli("gate", "rules.yaml", "--promote")
    assert (ran.status, Path("active.py").read_bytes()) == (2, before)
    assert said in ran.said
