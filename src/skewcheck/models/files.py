"""Stored models: files, MLflow's folders, and MLflow's registry. None runs code unless the rules allow it."""

import atexit
import hashlib
import os
import pickle
import re
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.common.text import listed
from skewcheck.common.user_code import UserCodeError, quote_of
from skewcheck.models.adapter import Adapter
from skewcheck.models.boosters import load_catboost, load_lightgbm, load_xgboost
from skewcheck.models.objects import adapt_object
from skewcheck.models.tensors import load_onnx
from skewcheck.result.model import Input
from skewcheck.rules.model_source import ModelRules

_FORMATS: dict[str, tuple[Callable[[Path, ModelRules], Adapter], list[str]]] = {
    "lightgbm": (load_lightgbm, [".txt", ".lgb"]),
    "xgboost": (load_xgboost, [".json", ".ubj", ".xgb"]),
    "catboost": (load_catboost, [".cbm", ".cb"]),
    "onnx": (load_onnx, [".onnx"]),
}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
# Parts of ordinary models that skops does not trust by itself. They hold data, as a booster's own file does.
_SKOPS_TRUSTED = {
    "collections.OrderedDict",
    "numpy.dtype",
    "lightgbm.basic.Booster",
    "xgboost.core.Booster",
    *(f"lightgbm.sklearn.LGBM{kind}" for kind in ("Classifier", "Regressor", "Ranker")),
    *(f"xgboost.sklearn.XGB{kind}" for kind in ("Classifier", "Regressor", "Ranker")),
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.tree._tree.Tree",
}


def load_stored(rules: ModelRules) -> tuple[Adapter, Input]:
    """The model, and the file that identifies it by content: a promotion gives a model another name and time."""
    path = _download(rules.mlflow) if rules.mlflow else Path(str(rules.path))
    if (path / "MLmodel").is_file():
        adapter, path = _load_mlflow_folder(path, rules)
    elif path.is_file():
        adapter = adapt_object(_unpickle(path), rules) if _is_pickle(path, rules) else _load_file(path, rules)
    else:
        raise SkewcheckError(f"There is no model file at {rules.describe()}.")
    location, size = rules.mlflow or str(path), path.stat().st_size
    return adapter, Input(role="model", location=location, files=1, bytes=size, fingerprint=digest_of(path)[:16])


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_pickle(path: Path, rules: ModelRules) -> bool:
    """Whether to unpickle the file. Raises for a pickle that the rules do not trust."""
    if rules.format is None and path.suffix.lower() in _PICKLE_SUFFIXES:
        _require_trust(rules, "is a pickle")
    return rules.unpickle and path.suffix != ".skops"


def _require_trust(rules: ModelRules, reason: str) -> None:
    if not rules.unpickle:
        raise SkewcheckError(
            f"The model {rules.describe()} {reason}, so loading it can run any code. Save the model in its "
            "library's own format, or, if you trust it, write `model: {path: ..., unpickle: true}`."
        )


def _load_file(path: Path, rules: ModelRules) -> Adapter:
    if path.suffix == ".py":
        return adapt_object(_run_script(path), rules)
    if path.suffix == ".skops":
        return adapt_object(_load_skops(path, rules), rules)
    for name, (load, suffixes) in _FORMATS.items():
        if name == rules.format or (rules.format is None and path.suffix.lower() in suffixes):
            return load(path, rules)
    raise SkewcheckError(f"What kind of model is {path}? Set its `format` to one of {', '.join(_FORMATS)}.")


def _run_script(path: Path) -> Any:
    """The script's `model`. It is not imported, so that two files of one name stay two models."""
    defined = runpy.run_path(str(path))
    if "model" not in defined:
        raise SkewcheckError(f"{path} must define `model`: a function that scores a frame, or a fitted estimator.")
    return defined["model"]


def _unpickle(path: Path) -> Any:
    if find_spec("joblib"):
        import joblib  # It reads plain pickles as well as its own.

        return joblib.load(path)
    return pickle.loads(path.read_bytes())


def _load_skops(path: Path, rules: ModelRules) -> Any:
    """The file's own list of trusted types, in MLmodel, is ignored: whoever wrote the file wrote that too."""
    skops = import_extra("skops.io", "mlflow")
    types = skops.get_untrusted_types(file=path)
    if unknown := sorted(set(types) - _SKOPS_TRUSTED):
        _require_trust(rules, f"holds {listed(unknown)}")
    return skops.load(path, trusted=types)


def _load_mlflow_folder(folder: Path, rules: ModelRules) -> tuple[Adapter, Path]:
    """The model and its file. The library's own model comes first, since pyfunc gives a classifier's labels."""
    flavors = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]
    name = next((name for name in (*_FORMATS, "sklearn") if name in flavors), None)
    if name is None:
        _require_trust(rules, "is a pyfunc model")
        return adapt_object(_import_mlflow("mlflow.pyfunc").load_model(str(folder)), rules), folder / "MLmodel"
    path = folder / (flavors[name].get("data") or flavors[name]["pickled_model"])
    if rules.unpickle and (code := flavors[name].get("code")):
        sys.path.insert(0, str(folder / code))
    if path.suffix == ".skops":
        return adapt_object(_load_skops(path, rules), rules), path
    if name == "sklearn" or path.suffix in _PICKLE_SUFFIXES:
        _require_trust(rules, "is a pickle")
        return adapt_object(_unpickle(path), rules), path
    return _FORMATS[name][0](path, rules), path


def _download(address: str) -> Path:
    """A copy of the model's folder. It lasts until exit, since a pyfunc model may open its files while it scores."""
    artifacts = _import_mlflow("mlflow.artifacts")
    folder = tempfile.mkdtemp(prefix="skewcheck-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        return Path(artifacts.download_artifacts(address, dst_path=folder))
    except Exception as error:
        # MLflow repeats its server's address, password included.
        quote = quote_of(Exception(re.sub(r"://\S*@", "://", str(error))))
        raise UserCodeError(
            f"Could not get the model {address} from MLflow{quote}. Check the address, and that "
            "MLFLOW_TRACKING_URI (or MLFLOW_REGISTRY_URI) names your server.",
            quote,
        ) from None


def _import_mlflow(module: str) -> ModuleType:
    if "mlflow" not in sys.modules:
        os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
    return import_extra(module, "mlflow")
