"""A missing active model is no competition only when the user says that it is the first release."""

from pathlib import Path

import pytest

import skewcheck
from tests.release.logs import write_release
from tests.support import cli


def gate(active, *flags):
    return cli("gate", "rules.yaml", "--active", active, *flags)


@pytest.mark.parametrize("active", ["activ.py", "modles/active.py", "unlike_any_other.py"])
def test_a_mistyped_or_lost_model_is_not_beaten(tmp_path, active):
    write_release(tmp_path, candidate="noise")
    ran = gate(active, "--promote")
    assert (ran.status, "--first-release" in ran.said, Path(active).exists()) == (2, True, False)


def test_a_first_release_has_no_rival_but_the_flag_excuses_no_loss(tmp_path):
    write_release(tmp_path, candidate="noise")
    assert gate("live.py", "--first-release").status == 0
    assert skewcheck.gate("rules.yaml", active="live.py", first_release=True).gate.decision == "yes"
    assert gate("active.py", "--first-release").status == 1


def test_from_python_the_decision_shows_its_reasons_and_an_error_only_its_message(tmp_path):
    write_release(tmp_path)
    shown = repr(skewcheck.gate("rules.yaml"))
    assert shown.startswith("YES") and "the candidate beats the active model" in shown and len(shown) < 3000
    with pytest.raises(skewcheck.SkewcheckError) as raised:
        skewcheck.gate("rules.yaml", active="activ.py")
    assert (len(raised.traceback), raised.value.__cause__) == (2, None)
