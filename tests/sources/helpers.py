"""Ways to run a source through the command line, or to see its rows."""

import json
import shutil
from pathlib import Path

import yaml

from skewcheck.engine.duckdb.engine import DuckDBEngine
from skewcheck.rules.source import Source
from skewcheck.sources.layouts import recognise
from skewcheck.sources.load import load_source
from tests.support import cli, write


def save(path, content):
    """Text, bytes, or a list of records as JSON Lines."""
    if isinstance(content, list):
        content = "".join(f"{json.dumps(record)}\n" for record in content)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def parquet(query, path="offline.parquet"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write(query, path)


def run(serving, offline, key="id", env=None, **rules):
    """`skewcheck check` on these rules. An offline side given as SQL is written to Parquet."""
    if isinstance(offline, str) and offline.startswith(("select ", "from ")):
        offline = parquet(offline)
    save("rules.yaml", yaml.safe_dump({"serving": serving, "offline": offline, "key": key, **rules}))
    # With a history, a run that ends in an error would leave the earlier result where it is.
    shutil.rmtree("reports", ignore_errors=True)
    return cli("check", "rules.yaml", "--out", "out", env=env)


def result():
    return json.loads(Path("out/result.json").read_text())


def mismatches(*sides, **rules):
    """Those of each feature, once every row is matched."""
    ran = run(*sides, **rules)
    assert ran.status in (0, 1), ran.said
    for side in ("serving", "offline"):
        counts = result()["join"][side]
        assert counts["matched"] == counts["rows"] > 0
    return {feature["name"]: feature["mismatches"] if feature["compared"] else None for feature in result()["features"]}


def refusal(*sides, **rules):
    ran = run(*sides, **rules)
    assert ran.status == 2, ran.said
    said = result()["findings"][0]["summary"]
    assert "crashed" not in said
    return said


def everything_written(ran):
    return ran.stdout + ran.stderr + "".join(file.read_text() for file in Path("out").iterdir())


def rows_of(source):
    with DuckDBEngine() as engine:
        table = load_source(engine, Source.model_validate(source), "serving")
        return engine.fetch(f"select * from {table.relation} order by all").to_dicts()


def layout_of(path):
    with DuckDBEngine() as engine:
        return recognise(engine, Source.model_validate(path))
