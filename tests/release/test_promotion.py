"""The active file is replaced whole after a yes, and is otherwise left byte for byte as it was."""

import signal
import subprocess
import sys
from pathlib import Path

import lightgbm
import pytest

from skewcheck.common.errors import SkewcheckError
from skewcheck.release.promotion import Promotion
from skewcheck.rules.model_source import ModelRules
from tests.release.logs import lists, write_release
from tests.support import cli

ACTIVE, NEW, PREVIOUS = Path("active.py"), Path("new.py"), Path("active.previous.py")


def promote(*flags):
    return cli("gate", "rules.yaml", "--promote", *flags)


def test_a_yes_promotes_only_when_asked_and_keeps_the_previous_model(tmp_path):
    write_release(tmp_path)
    ACTIVE.chmod(0o640)
    old = ACTIVE.read_bytes()
    assert (cli("gate", "rules.yaml").status, ACTIVE.read_bytes()) == (0, old)
    ran = promote("--json")
    assert (ran.status, ran.json["gate"]["promoted"], ran.json["gate"]["previous"]) == (
        0,
        True,
        str(tmp_path / PREVIOUS),
    )
    assert (ACTIVE.read_bytes(), PREVIOUS.read_bytes()) == (NEW.read_bytes(), old)
    assert ACTIVE.stat().st_mode & 0o777 == 0o640
    assert "was promoted" in Path("reports/ranker/gate/2026-03-03/report.html").read_text()
    assert (promote().status, PREVIOUS.read_bytes()) == (1, old)


def test_real_models_and_a_first_release(tmp_path):
    write_release(tmp_path)
    training = lists(seed=1)
    for name in ("weak", "strong"):
        data = lightgbm.Dataset(training.select(name).to_pandas(), training["y"].to_numpy())
        lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, data, 10).save_model(f"{name}.txt")
    live = Path("live/model.txt")
    live.parent.mkdir()
    for name, status, expected in (("weak", 0, "weak"), ("strong", 0, "strong"), ("weak", 1, "strong")):
        assert promote("--candidate", f"{name}.txt", "--active", live, "--first-release").status == status
        assert live.read_bytes() == Path(f"{expected}.txt").read_bytes()
    assert sorted(path.name for path in live.parent.iterdir()) == ["model.previous.txt", "model.txt"]


@pytest.mark.parametrize(
    ("candidate", "more", "flags", "status"),
    [
        ("noise", "", [], 1),
        ("strong", "  min_cases: 1000\n", [], 2),
        ("strong", "", ["--out", "log.parquet/out"], 2),
        ("strong", "", ["--candidate", "new:model"], 2),
        ("strong", "", ["--candidate", "new.onnx"], 2),
    ],
    ids=["refused", "undecided", "no record", "no file", "another format"],
)
def test_anything_but_a_yes_changes_nothing(tmp_path, candidate, more, flags, status):
    write_release(tmp_path, candidate, more=more)
    old = ACTIVE.read_bytes()
    assert promote(*flags).status == status
    assert (ACTIVE.read_bytes(), PREVIOUS.exists()) == (old, False)


@pytest.mark.parametrize("changed", [NEW, ACTIVE])
def test_a_file_that_changed_during_the_test_is_not_promoted_or_replaced(tmp_path, changed):
    write_release(tmp_path)
    with NEW.open("a") as file:
        file.write(f"open({str(changed)!r}, 'a').write('# retrained\\n')\n")
    ran = promote()
    assert (ran.status, "changed while the gate ran" in ran.said) == (2, True)
    assert "weak" in ACTIVE.read_text()
    assert '"decision":"undecided"' in Path("reports/ranker/gate/2026-03-03/result.json").read_text()


def test_rolling_back_swaps_the_two(tmp_path):
    write_release(tmp_path, candidate="weak", active="strong")
    NEW.write_bytes(ACTIVE.read_bytes())
    PREVIOUS.write_text("older")
    Promotion.plan(ModelRules(path=PREVIOUS), ModelRules(path=ACTIVE)).carry_out()
    assert (ACTIVE.read_text(), PREVIOUS.read_bytes()) == ("older", NEW.read_bytes())


def test_a_link_is_replaced_and_its_target_left_alone(tmp_path):
    write_release(tmp_path)
    old = ACTIVE.rename("v1.py").read_bytes()
    ACTIVE.symlink_to("v1.py")
    assert promote().status == 0
    assert (ACTIVE.read_bytes(), Path("v1.py").read_bytes()) == (NEW.read_bytes(), old)


def test_a_full_disk_leaves_the_active_model_and_no_scraps(tmp_path, monkeypatch):
    def fill_up(source, target):
        Path(target).write_bytes(Path(source).read_bytes()[:5])
        raise OSError(28, "No space left on device")

    NEW.write_text("the new model")
    ACTIVE.write_text("the old model")
    monkeypatch.setattr("shutil.copyfile", fill_up)
    with pytest.raises(SkewcheckError, match="No space left"):
        Promotion.plan(ModelRules(path=NEW), ModelRules(path=ACTIVE)).carry_out()
    assert (ACTIVE.read_text(), len(list(tmp_path.iterdir()))) == ("the old model", 2)


# Forks one promotion for each line that promoting runs, and has each kill itself on reaching its line.
KILLER = """
import itertools, os, signal, sys
from pathlib import Path
from skewcheck.release.promotion import Promotion
from skewcheck.rules.model_source import ModelRules

for last in itertools.count():
    folder = Path(f"kill{last:04}")
    folder.mkdir()
    (folder / "new.txt").write_text("new" * 1000)
    (folder / "active.txt").write_text("old" * 1000)
    promotion = Promotion.plan(ModelRules(path=folder / "new.txt"), ModelRules(path=folder / "active.txt"))
    if not os.fork():
        lines = itertools.count()
        def trace(frame, event, _):
            if event == "line" and next(lines) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace if "skewcheck" in frame.f_globals["__name__"] or frame.f_code.co_name == "copyfile" else None
        sys.settrace(trace)
        promotion.carry_out()
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_a_kill_at_any_line_leaves_the_old_model_or_the_whole_promotion(tmp_path):
    subprocess.run([sys.executable, "-c", KILLER], check=True, timeout=120)
    states = []
    for folder in sorted(tmp_path.iterdir()):
        states.append(active := (folder / "active.txt").read_text())
        assert active in ("old" * 1000, "new" * 1000)
        previous = folder / "active.previous.txt"
        assert previous.read_text() == "old" * 1000 if previous.exists() else active == "old" * 1000
    assert states == sorted(states, reverse=True)
    assert states.count("old" * 1000) > 30
    assert states[-1] == "new" * 1000


def test_a_release_that_is_run_twice_keeps_the_model_to_roll_back_to(tmp_path):
    write_release(tmp_path, more="  require: no_worse\n")
    before = Path("active.py").read_text()
    assert [cli("gate", "rules.yaml", "--promote").status for _ in range(2)] == [0, 0]
    assert (Path("active.py").read_text(), Path("active.previous.py").read_text()) == (
        Path("new.py").read_text(),
        before,
    )


def test_the_files_that_are_swapped_are_those_of_the_runs_date(tmp_path):
    write_release(tmp_path)
    new, active = (Path(f"{name}.py").rename(f"{name}-2026-03-03.py") for name in ("new", "active"))
    ran = cli("gate", "rules.yaml", "--promote", "--candidate", "new-{date}.py", "--active", "active-{date}.py")
    assert (ran.status, active.read_text()) == (0, new.read_text())
