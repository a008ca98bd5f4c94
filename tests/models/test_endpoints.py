"""Both HTTP protocols against a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import skewcheck
from skewcheck.common.errors import SkewcheckError
from skewcheck.models import load_model
from skewcheck.rules.impact import ImpactRules

ROWS = pl.DataFrame({"b": [1, 2, 3, 4, 5], "a": [10.0, 20.0, 30.0, 40.0, 50.0]})
A_LESS_B = [9, 18, 27, 36, 45]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(*((200, {"inputs": self.server.inputs}) if self.server.inputs else (404, {"error": "no"})))

    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
        self.server.calls.append(self.headers["Authorization"])
        trouble = self.server.troubles.pop(0) if self.server.troubles else None
        if trouble == "silence":
            self.server.closing.wait(5)
        elif trouble:
            self.reply(trouble, {"error": f"you sent {self.headers['Authorization']}"})
        elif b"null" in text:
            self.reply(400, {"error": "null is no number"})
        elif self.path.startswith("/invocations"):
            self.reply(200, {"predictions": [a - b for a, b in body["dataframe_split"]["data"]]})
        else:
            self.infer(body)

    def infer(self, body):
        tensors = {spec["name"]: np.reshape(spec["data"], spec["shape"]) for spec in body["inputs"]}
        by_name = body.get("parameters") == {"content_type": "pd"}
        a, b = (tensors["a"], tensors["b"]) if by_name else next(iter(tensors.values())).T
        outputs = {"label": np.zeros(len(a)), "probabilities": np.column_stack([b - a, a - b])}
        listed = [{"name": name, "shape": out.shape, "data": out.ravel().tolist()} for name, out in outputs.items()]
        self.reply(200, {"outputs": listed})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Retry-After", "3600")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.inputs, server.calls, server.troubles, server.waits = [], [], [], []
        server.closing, server.address = threading.Event(), f"127.0.0.1:{server.server_port}"
        monkeypatch.setattr("skewcheck.common.http.time", SimpleNamespace(sleep=server.waits.append))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


def load(url, **more):
    return load_model(ImpactRules(model={"url": url, **more}).model, "ranking").bind(ROWS.columns, ROWS.columns)


def test_mlflow_in_batches_with_a_token(server, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", "dummy\n")
    model = load(f"http://{server.address}/invocations", inputs="a,b", batch_rows=2, token_env="MODEL_TOKEN")
    assert model.score(ROWS).tolist() == A_LESS_B
    assert server.calls == ["Bearer dummy"] * 3


@pytest.mark.parametrize(
    ("declared", "rules"),
    [
        ([("a", "FP32", [-1, 1]), ("b", "INT64", [-1, 1])], {}),
        ([("input-0", "FP32", [-1, 2])], {"inputs": "a,b"}),
        ([], {"inputs": "b,a"}),
        ([], {"inputs": "a,b", "frame": "numpy"}),
    ],
)
def test_open_inference_follows_the_models_metadata(server, declared, rules):
    server.inputs = [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in declared]
    assert load(f"http://{server.address}/v2/models/m/infer", **rules).score(ROWS).tolist() == A_LESS_B


@pytest.mark.parametrize("path", ["invocations", "v2/models/m"])
def test_rows_that_the_server_refuses_go_unscored(server, path):
    gappy = ROWS.with_columns(a=pl.Series([10, np.nan, None, np.inf, 50], dtype=pl.Float64))
    scores = load(f"http://{server.address}/{path}", inputs="a,b").score(gappy)
    assert scores == pytest.approx([9, np.nan, np.nan, np.nan, 45], nan_ok=True)


def test_passing_troubles_are_retried_with_bounded_waits(server):
    server.troubles = [429, "silence", 503]
    assert load(f"http://{server.address}/invocations", inputs="a,b", timeout="1s").score(ROWS)[0] == 9
    assert server.waits == [30, 0.5, 30]


@pytest.mark.parametrize(("status", "calls"), [(503, 3), (401, 1), (400, 1), (302, 1)])
def test_lasting_troubles_end_in_an_error_without_credentials(server, status, calls):
    server.troubles = [status] * 9
    url = f"http://user:dummy-word@{server.address}/invocations?key=dummy-key"
    with pytest.raises(SkewcheckError, match=str(status)) as raised:
        load(url, inputs="a,b", retries=2).score(ROWS)
    assert len(server.calls) == calls
    shown = str(raised.value) + ImpactRules(model=url).model_dump_json()
    assert "dummy" not in shown
    assert server.calls[0].removeprefix("Basic ") not in shown


@pytest.mark.parametrize("model", ["https://user:dummy/word@127.0.0.1/invocations", "s3://key:dummy@bucket/m.txt"])
def test_an_address_whose_password_could_not_be_hidden_is_refused(model):
    with pytest.raises(SkewcheckError, match=r"impact\.model") as raised:
        skewcheck.check(ROWS, ROWS, key="b", impact={"model": model})
    assert "dummy" not in str(raised.value)
