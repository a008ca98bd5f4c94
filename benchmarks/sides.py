"""The user's code for interfaces.py: a service, a training function and a Feast store, over one history of features."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import polars as pl


@cache
def _served() -> dict[str, dict]:
    return pl.read_parquet("serving.parquet").drop("user_id", "ts").rows_by_key("request_id", named=True, unique=True)


def serve(request: dict) -> dict:
    """A look-up, so that a replay's time is skewcheck's."""
    return _served()[request["request_id"]]


def build(requests: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    rows = requests.join_asof(history, left_on="ts", right_on="updated", by="user_id", check_sortedness=False)
    return rows.drop("updated")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.dumps(serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def running_service() -> Iterator[str]:
    """Yields the address, on this machine, at which `serve` answers."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_feature_store(folder: Path, history: Path) -> None:
    """A file store with one view of the history, and the service `model`."""
    from feast import Entity, FeatureService, FeatureStore, FeatureView, Field, FileSource, ValueType
    from feast.types import Float64, Int64

    folder.mkdir()
    settings = {"project": "bench", "provider": "local", "registry": "registry.db", "offline_store": {"type": "file"}}
    settings |= {"online_store": {"type": "sqlite", "path": "online.db"}, "entity_key_serialization_version": 3}
    (folder / "feature_store.yaml").write_text(json.dumps(settings))
    types = pl.scan_parquet(history).drop("user_id", "updated").collect_schema()
    user = Entity(name="user", join_keys=["user_id"], value_type=ValueType.INT64)
    view = FeatureView(
        name="users",
        entities=[user],
        schema=[Field(name=name, dtype=Float64 if type_.is_float() else Int64) for name, type_ in types.items()],
        source=FileSource(name="history", path=str(history.resolve()), timestamp_field="updated"),
    )
    FeatureStore(str(folder)).apply([user, view, FeatureService(name="model", features=[view])])
