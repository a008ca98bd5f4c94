"""A missing active model is no competition only where nothing shows that there is one."""

from pathlib import Path

import pytest

import skewcheck
from tests.release.logs import write_release
from tests.support import cli


def gate(active, *flags):
    return cli("gate", "rules.yaml", "--active", active, *flags)


@pytest.mark.parametrize(
    ("active", "says"),
    [
        ("activ.py", "Did you mean active.py?"),
        ("actvie.py", "Did you mean active.py?"),
        ("modles/active.py", "Did you mean models?"),
        ("ranker.py", "Did you mean ranker.previous.py?"),
        ("trees.py", "Did you mean trees.txt?"),
    ],
)
def test_a_mistyped_or_lost_model_is_not_beaten(tmp_path, active, says):
    write_release(tmp_path, candidate="noise")
    for name in ("ranker.previous.py", "trees.txt"):
        Path(name).touch()
    Path("models").mkdir()
    ran = gate(active, "--promote")
    assert (ran.status, says in ran.said, Path(active).exists()) == (2, True, False)


@pytest.mark.parametrize("active", ["live.py", "new1.py", "rules.py", "log.py"])
def test_the_candidate_and_other_files_are_no_sign_of_an_active_model(tmp_path, active):
    write_release(tmp_path)
    assert gate(active).status == 0


@pytest.mark.parametrize(
    ("earlier", "status"), [(["active.py"], 2), (["live.py", "--promote"], 2), (["live.py"], 0)], ids=str
)
def test_an_earlier_decision_shows_that_it_is_not_the_first(tmp_path, earlier, status):
    write_release(tmp_path)
    assert gate(*earlier, "--date", "2026-03-01").status == 0
    for _ in range(2):
        ran = gate("production.py")
        assert (ran.status, "There was one on 2026-03-01" in ran.said) == (status, bool(status))


def test_from_python_the_decision_shows_its_reasons_and_an_error_only_its_message(tmp_path):
    write_release(tmp_path)
    shown = repr(skewcheck.gate("rules.yaml"))
    assert shown.startswith("YES") and "the candidate beats the active model" in shown and len(shown) < 3000
    with pytest.raises(skewcheck.SkewcheckError) as raised:
        skewcheck.gate("rules.yaml", active="activ.py")
    assert (len(raised.traceback), raised.value.__cause__) == (2, None)
