"""ONNX files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from skewcheck.common.errors import import_extra
from skewcheck.models.base import Adapter
from skewcheck.models.tensors import Feed, Tensor, adapt_tensors, choose_output
from skewcheck.rules.model_source import ModelRules

_NUMPY_NAMES = {"float": "float32", "string": "object"}


def load_onnx(path: Path, rules: ModelRules) -> Adapter:
    # The runtime reports home unless this is set before it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Its log would repeat errors, which can quote the data.
    session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    output = choose_output([declared.name for declared in session.get_outputs()], rules)

    def run(feed: Feed) -> Any:
        [scores] = session.run([output], feed)
        # Converted scikit-learn classifiers give a {class: probability} dictionary per row.
        return [[row[label] for label in sorted(row)] for row in scores] if isinstance(scores, list) else scores

    return adapt_tensors([_tensor(declared) for declared in session.get_inputs()], run, rules, 100_000)


def _tensor(declared: Any) -> Tensor:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    shape = [size if isinstance(size, int) else None for size in declared.shape]
    return Tensor(declared.name, np.dtype(_NUMPY_NAMES.get(kind, kind)), shape)
