"""Models behind the Open Inference Protocol or MLflow's /invocations."""

from typing import Any

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.models.base import Adapter
from skewcheck.models.encoding import is_text
from skewcheck.models.http import Client
from skewcheck.models.tensors import Feed, Tensor, adapt_tensors, choose_output
from skewcheck.rules.model_source import ModelRules

_BATCH_ROWS = 1000
_DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}


def adapt_endpoint(rules: ModelRules) -> Adapter:
    client = Client(rules)
    if rules.protocol == "mlflow" or (rules.protocol is None and client.path.endswith("/invocations")):
        return _mlflow(client, rules)
    if rules.protocol == "open_inference" or "/v2/models/" in client.path:
        return _open_inference(client, rules)
    raise SkewcheckError(
        f"The model's url, {rules.describe()}, should end in /invocations (MLflow) or /v2/models/NAME/infer "
        "(Open Inference). For another path, set `protocol` to mlflow or open_inference."
    )


def _without_infinities(inputs: pl.DataFrame) -> pl.DataFrame:
    """JSON has neither NaN nor infinity. NaN goes as null; infinity must not pass for missing."""
    floats = [column for column in inputs if column.dtype.is_float()]
    if any(column.is_infinite().any() for column in floats):
        raise ValueError("an infinite value cannot be sent in JSON")
    return inputs.with_columns(column.fill_nan(None) for column in floats)


def _mlflow(client: Client, rules: ModelRules) -> Adapter:
    def predict(inputs: pl.DataFrame) -> Any:
        body = {"dataframe_split": {"columns": inputs.columns, "data": _without_infinities(inputs).rows()}}
        reply = client.call(client.path, body)
        predictions = reply["predictions"] if isinstance(reply, dict) else reply
        if isinstance(predictions, dict):
            return predictions[choose_output(list(predictions), rules)]
        if predictions and isinstance(predictions[0], dict):
            output = choose_output(list(predictions[0]), rules)
            return [row[output] for row in predictions]
        return predictions

    # The server shows no signature, and a model saved without one takes its columns by position.
    return Adapter(predict, None, by_position=True, batch_rows=_BATCH_ROWS)


def _open_inference(client: Client, rules: ModelRules) -> Adapter:
    home = client.path.removesuffix("/infer")
    declared = (client.call(home, optional=True) or {}).get("inputs") or []

    def run(feed: Feed) -> Any:
        body: dict[str, Any] = {"inputs": [_encode(name, values) for name, values in feed.items()]}
        if all(values.size == len(values) for values in feed.values()):
            # Without this, some servers read the first column only.
            body["parameters"] = {"content_type": "pd"}
        if rules.output:
            body["outputs"] = [{"name": rules.output}]
        outputs = {output["name"]: output for output in client.call(f"{home}/infer", body)["outputs"]}
        output = outputs[choose_output(list(outputs), rules)]
        return np.array(output["data"], dtype=np.float64).reshape(output["shape"])

    def predict_undeclared(inputs: pl.DataFrame) -> Any:
        return run({column.name: _tensor_like(column).fill(column.to_frame(), rules) for column in inputs})

    tensors = [
        Tensor(spec["name"], _DATATYPES[spec["datatype"]], [None if size < 0 else size for size in spec["shape"]])
        for spec in declared
    ]
    if not tensors and rules.frame == "numpy":
        tensors = [Tensor("input-0", _DATATYPES["FP64"], [None, None])]
    if tensors:
        return adapt_tensors(tensors, run, rules, _BATCH_ROWS)
    return Adapter(predict_undeclared, None, by_position=True, batch_rows=_BATCH_ROWS)


def _tensor_like(column: pl.Series) -> Tensor:
    datatype = "BYTES" if is_text(column) or column.dtype.is_temporal() else "FP64"
    if not column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        datatype = "INT64" if column.dtype.is_integer() else "BOOL"
    return Tensor(column.name, _DATATYPES[datatype], [None])


def _encode(name: str, values: Any) -> dict[str, Any]:
    datatype = next(datatype for datatype, dtype in _DATATYPES.items() if dtype == values.dtype)
    data = _without_infinities(pl.DataFrame({name: values.ravel().tolist()})).to_series().to_list()
    return {"name": name, "shape": list(values.shape), "datatype": datatype, "data": data}
