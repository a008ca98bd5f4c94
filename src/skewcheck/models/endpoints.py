"""Adapters for model servers: the Open Inference Protocol, and MLflow's /invocations."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.http import Login, call, persist
from skewcheck.common.text import plural
from skewcheck.models.adapter import Adapter, as_text, choose_output, is_text, read_mlflow_predictions
from skewcheck.models.tensors import Feed, Tensor, adapt_tensors
from skewcheck.rules.model_source import ModelRules

_BATCH_ROWS = 1000
# A 500 that outlasts the retries is how many servers say that the model raised.
_INPUT_STATUSES = {400, 422, 500}
_DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(object),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}


class RefusedError(Exception):
    """The server is up but would not take this body. The text is the server's, so it may quote the data."""


class _Client:
    """Sends JSON to a model's server and reads its answer. No error names a credential."""

    def __init__(self, rules: ModelRules) -> None:
        self._rules, self._address = rules, urlsplit(rules.url or "")
        self.path = self._address.path.rstrip("/")
        self._login = Login(rules.url or "", rules.token_env, {}, f"the model {rules.describe()}")
        self._headers = {"Content-Type": "application/json", **self._login.headers}

    def call(self, path: str, body: Any = None, optional: bool = False) -> Any:
        """GET without a body, POST with one. An `optional` path that the server lacks gives None."""
        data = None if body is None else json.dumps(body, allow_nan=False, default=str).encode()
        rules, address = self._rules, self._address._replace(path=path).geturl()
        timeout = rules.timeout.total_seconds()
        attempt = partial(call, "POST" if data else "GET", address, data, self._headers, timeout, read=True)
        response = persist(attempt, timeout, rules.retries, first_pause=0.25, longest_pause=30)
        if response.succeeded:
            try:
                return json.loads(response.body)
            except ValueError:
                raise SkewcheckError(f"The model {rules.describe()} did not answer in JSON.") from None
        if optional and response.status in (400, 404, 405, 501):
            return None
        if data and response.status in _INPUT_STATUSES:
            text = response.body.decode(errors="replace")
            raise RefusedError(f"status {response.status}, {self._login.redact(text)}")
        why = response.silence or f"it answered with status {response.status}"
        raise SkewcheckError(
            f"Could not call the model {rules.describe()} in {plural(response.tries, 'attempt')}: {why}. "
            "Check its `url` and `token_env`, or give it a longer `timeout` or smaller `batch_rows`."
        )


def adapt_endpoint(rules: ModelRules) -> Adapter:
    client = _Client(rules)
    if rules.protocol == "mlflow" or (rules.protocol is None and client.path.endswith("/invocations")):
        adapter = _adapt_mlflow(client, rules)
    elif rules.protocol == "open_inference" or "/v2/models/" in client.path:
        adapter = _adapt_open_inference(client, rules)
    else:
        raise SkewcheckError(
            f"The model's url, {rules.describe()}, should end in /invocations (MLflow) or /v2/models/NAME/infer "
            "(Open Inference). For another path, set `protocol` to mlflow or open_inference."
        )
    return replace(adapter, predict=partial(_predict_typed, adapter, rules.batch_rows or adapter.batch_rows))


def _predict_typed(adapter: Adapter, most_rows: int, inputs: pl.DataFrame) -> Any:
    """Scores a batch in which a column of numbers may be all null, by adding a row that has a value there.

    KServe and MLflow take a column's type from its values. All nulls make it `object`, which boosters refuse.
    """
    inputs = inputs.fill_nan(None).cast({pl.Null: pl.Float64})
    empty = [c.name for c in inputs if (c.dtype.is_numeric() or c.dtype == pl.Boolean) and not c.count()]
    if not empty or most_rows == 1:
        return adapter.predict(inputs)
    extra_row = inputs.head(1).with_columns(pl.lit(0).cast(inputs[name].dtype).alias(name) for name in empty)
    outputs = [adapter.predict(part.vstack(extra_row)) for part in inputs.iter_slices(most_rows - 1)]
    if isinstance(outputs[0], Mapping):
        return {name: np.concatenate([output[name][:-1] for output in outputs]) for name in outputs[0]}
    return np.concatenate([output[:-1] for output in outputs])


def _for_json(inputs: pl.DataFrame) -> pl.DataFrame:
    """The frame with null for NaN. JSON has no infinity either, and that must not pass for missing."""
    if any(column.is_infinite().any() for column in inputs if column.dtype.is_float()):
        raise ValueError("an infinite value cannot be sent in JSON")
    return inputs.fill_nan(None)


def _adapt_mlflow(client: _Client, rules: ModelRules) -> Adapter:
    def predict(inputs: pl.DataFrame) -> Any:
        # Booleans among nulls would be read as `object` too.
        typed = inputs.with_columns(c.cast(pl.Float64) for c in inputs if c.dtype == pl.Boolean and c.has_nulls())
        body = {"dataframe_split": {"columns": inputs.columns, "data": _for_json(typed).rows()}}
        reply = client.call(client.path, body)
        return read_mlflow_predictions(reply["predictions"] if isinstance(reply, dict) else reply, rules)

    # The server shows no signature, and a model saved without one takes its columns by position.
    return Adapter(predict, None, by_position=True, batch_rows=_BATCH_ROWS)


def _adapt_open_inference(client: _Client, rules: ModelRules) -> Adapter:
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
        return run({column.name: _as_array(column, rules) for column in inputs})

    tensors = [Tensor.declared(spec["name"], _DATATYPES[spec["datatype"]], spec["shape"]) for spec in declared]
    if not tensors and rules.frame == "numpy":
        tensors = [Tensor("input-0", _DATATYPES["FP64"], [None, None])]
    if tensors:
        return adapt_tensors(tensors, run, rules, _BATCH_ROWS)
    return Adapter(predict_undeclared, None, by_position=True, batch_rows=_BATCH_ROWS)


def _as_array(column: pl.Series, rules: ModelRules) -> Any:
    """The column for a server that declares no inputs, in the type nearest to its own."""
    if is_text(column) or column.dtype.is_temporal():
        return as_text(column).to_numpy()
    datatype = "FP64"
    if not column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
        datatype = "INT64" if column.dtype.is_integer() else "BOOL"
    shape: list[int | None] = [None, None] if column.dtype.is_nested() else [None]
    return Tensor(column.name, _DATATYPES[datatype], shape).fill(column.to_frame(), rules)


def _encode(name: str, values: Any) -> dict[str, Any]:
    datatype = next(datatype for datatype, dtype in _DATATYPES.items() if dtype == values.dtype)
    data = _for_json(pl.DataFrame({name: values.ravel().tolist()})).to_series().to_list()
    return {"name": name, "shape": list(values.shape), "datatype": datatype, "data": data}
