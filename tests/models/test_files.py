"""Model files, and what may run code."""

import os
import pickle

import pytest
from sklearn.linear_model import LogisticRegression

from skewcheck.common.errors import SkewcheckError
from tests.models.data import (
    LABEL,
    LOGGED,
    NUMBERS,
    TRAIN,
    load,
)


def test_python_files_of_one_name_are_two_models(tmp_path):
    for factor in (2, 3):
        (tmp_path / "m.py").write_text(f"FACTOR = {factor}\ndef model(frame):\n    return frame['age'] * FACTOR\n")
        assert load(tmp_path / "m.py").score(LOGGED) == pytest.approx(TRAIN.age.to_numpy() * factor)
    (tmp_path / "m.py").write_text("scorer = len")
    with pytest.raises(SkewcheckError, match="must define `model`"):
        load(tmp_path / "m.py")


def test_a_pickle_is_opened_only_when_the_rules_say_so(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    for name in ("m.pkl", "m.txt", "m.json", "m.cbm", "m.onnx", "m.bin"):
        (tmp_path / name).write_bytes(pickle.dumps(MakesFolder()))
        with pytest.raises(SkewcheckError, match=f"{name}|extra"):
            load(tmp_path / name)
    assert not (tmp_path / "opened").exists()
    trained = LogisticRegression().fit(NUMBERS, LABEL)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(trained))
    scores = load({"path": tmp_path / "m.pkl", "unpickle": True}).score(LOGGED)
    assert scores == pytest.approx(trained.predict_proba(NUMBERS)[:, 1])
