"""Model files, and MLflow's model folders."""

import hashlib
import pickle
import runpy
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import yaml

from skewcheck.common.errors import SkewcheckError
from skewcheck.models.base import Adapter
from skewcheck.models.boosters import load_catboost, load_lightgbm, load_xgboost
from skewcheck.models.objects import adapt_object
from skewcheck.models.onnx import load_onnx
from skewcheck.result.model import Input
from skewcheck.rules.model_source import ModelRules

_FORMATS: dict[str, tuple[Callable[[Path, ModelRules], Adapter], list[str]]] = {
    "lightgbm": (load_lightgbm, [".txt", ".lgb"]),
    "xgboost": (load_xgboost, [".json", ".ubj", ".xgb"]),
    "catboost": (load_catboost, [".cbm", ".cb"]),
    "onnx": (load_onnx, [".onnx"]),
}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def model_file(path: Path) -> Path:
    if (path / "MLmodel").is_file():
        path = _mlflow_file(path)
    if not path.is_file():
        raise SkewcheckError(f"There is no model file at {path}.")
    return path


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_input(path: Path) -> Input:
    """By content, since a promotion copies a model and gives it another name and time."""
    return Input(role="model", location=str(path), files=1, bytes=path.stat().st_size, fingerprint=digest_of(path)[:16])


def load_file(path: Path, rules: ModelRules) -> Adapter:
    if rules.unpickle:
        return adapt_object(_unpickle(path), rules)
    if path.suffix == ".py":
        return adapt_object(_run_script(path), rules)
    if rules.format is None and path.suffix.lower() in _PICKLE_SUFFIXES:
        raise SkewcheckError(
            f"{path} is a pickle, and loading one runs whatever code it holds. Save the model in its "
            "library's own format, or, if you trust the file, write `model: {path: ..., unpickle: true}`."
        )
    for name, (load, suffixes) in _FORMATS.items():
        if name == rules.format or (rules.format is None and path.suffix.lower() in suffixes):
            return load(path, rules)
    raise SkewcheckError(f"What kind of model is {path}? Set its `format` to one of {', '.join(_FORMATS)}.")


def _mlflow_file(folder: Path) -> Path:
    """The native file inside. MLflow's own loader would run code from the folder."""
    flavors = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]
    for flavor in (*_FORMATS, "sklearn"):
        if flavor in flavors:
            return folder / str(flavors[flavor].get("data") or flavors[flavor]["pickled_model"])
    raise SkewcheckError(f"{folder} holds no model that skewcheck can load. Serve it and give its `url`.")


def _run_script(path: Path) -> object:
    """Not imported, so that two files of one name stay two models."""
    defined = runpy.run_path(str(path))
    if "model" not in defined:
        raise SkewcheckError(f"{path} must define `model`: a function that scores a frame, or a fitted estimator.")
    return defined["model"]


def _unpickle(path: Path) -> object:
    if find_spec("joblib"):
        import joblib  # It reads plain pickles as well as its own.

        return joblib.load(path)
    return pickle.loads(path.read_bytes())
