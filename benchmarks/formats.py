"""Time the check of a log in each format and layout, against the same check on Parquet.

The budget of each is the Parquet check's time plus twice what DuckDB takes just to parse the log. Where the
features are JSON inside a text column, parsing includes that JSON; `envelope` is the time without it.

    python benchmarks/formats.py [--rows N] [--repeats N] [NAME ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from workloads import KEY, Workload, generate

LOGGED = "'2026-03-01 10:00:00 UTC'"


@dataclass(frozen=True)
class Case:
    file: str
    # The log, from the flat rows `log`.
    query: str
    layout: object = None
    # Its instances as JSON text, where they are held so.
    instances: str | None = None
    shape: dict[str, str] = field(default_factory=dict)


def cases(types: dict[str, str]) -> dict[str, Case]:
    features = [name for name in types if name not in KEY]
    key, packed = ", ".join(KEY), f"struct_pack({', '.join(features)})"
    by_request = "from log group by request_id"
    cells = f"""concat_ws(',', {", ".join(f"coalesce({name}::varchar, '')" for name in types)})"""
    capture = f"{{observedContentType: 'text/csv', data: string_agg({cells}, chr(10)), encoding: 'CSV'}}"
    feast = ", ".join(
        f"{name} as stats__{name}, {LOGGED}::timestamptz as stats__{name}__timestamp, 1 as stats__{name}__status"
        for name in features
    )
    quoted = ", ".join(f"{name}::varchar as {name}" for name, type_ in types.items() if type_ == "BIGINT")
    candidate = f"struct_pack(item_id, {', '.join(features)})"
    return {
        "csv": Case("log.csv", "from log"),
        "csv-gzip": Case("log.csv.gz", "from log"),
        "jsonl": Case("log.jsonl", "from log"),
        "bigquery": Case("bigquery.json", f"select * replace ({quoted}) from log", "bigquery"),
        "sagemaker": Case(
            "sagemaker.jsonl",
            f"select {{endpointInput: {capture}}} captureData, {{inferenceId: request_id}} eventMetadata {by_request}",
            {"kind": "sagemaker", "inputs": list(types)},
            "unnest(string_split(captureData.endpointInput.data, chr(10)))",
        ),
        "vertex": Case(
            "vertex.parquet",
            f"select {LOGGED} logging_time, list(to_json(log)::varchar) request_payload {by_request}",
            "vertex",
            "unnest(request_payload)",
            types,
        ),
        "databricks": Case(
            "databricks.parquet",
            f"select 200 status_code, to_json({{dataframe_records: list(log)}})::varchar request {by_request}",
            "databricks",
            "request",
            {"dataframe_records": [types]},
        ),
        "feast": Case("feast.parquet", f"select {key}, {feast}, {LOGGED} __log_timestamp from log", "feast"),
        "chronon": Case("chronon.parquet", "select 'k3' schema_hash, 1772359200123 ts, * from log", "chronon"),
        "struct": Case("struct.parquet", f"select {key}, {packed} features from log", "nested"),
        "map": Case("map.parquet", f"select {key}, {packed}::map(varchar, varchar) features from log", "nested"),
        "json-column": Case(
            "text.parquet", f"select {key}, to_json({packed})::varchar features from log", "nested", "features", types
        ),
        "candidates": Case("lists.parquet", f"select request_id, list({candidate}) items {by_request}", "candidates"),
        "long": Case(
            "long.parquet",
            f"unpivot (select {key}, columns(* exclude ({key}))::varchar from log) on {', '.join(features)} "
            "into name feature value value",
            "long",
        ),
    }


def best_of(repeats: int, work) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def check(folder: Path, serving: dict, offline: Path) -> dict[str, int]:
    """Each feature's mismatches."""
    rules = folder / "rules.json"
    rules.write_text(json.dumps({"serving": serving, "offline": str(offline), "key": KEY}))
    command = [sys.executable, "-m", "skewcheck", "check", rules, "--out", folder / "out", "--json"]
    # The history goes in the working folder. One that grew would slow each case more than the one before.
    with tempfile.TemporaryDirectory() as empty:
        result = json.loads(subprocess.run(command, capture_output=True, check=False, cwd=empty).stdout)
    return {feature["name"]: feature["mismatches"] for feature in result["features"]}


def parse_queries(case: Case, path: Path, types: dict[str, str]) -> tuple[str, str]:
    """Of the file alone, and of the file and its payloads. Each makes every value and keeps none."""
    envelope = whole = f"from '{path}'"
    if case.instances:
        rows = f"(select {case.instances} as text from '{path}')"
        whole = f"select json_transform(text, '{json.dumps(case.shape)}') from {rows}"
        if not case.shape:
            values = ", ".join(f"try_cast(cells[{n}] as {type_})" for n, type_ in enumerate(types.values(), 1))
            whole = f"select {values} from (select string_split(text, ',') cells from {rows})"
    return f"select max(hash(columns(*))) from ({envelope})", f"select max(hash(columns(*))) from ({whole})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    generate(workload := Workload(f"formats-{options.rows}", rows=options.rows))
    flat, offline = workload.path("serving").absolute(), workload.path("offline").absolute()
    folder, connection = flat.parent, duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(f"set enable_progress_bar = false; create view log as from '{flat}'")
    types = {name: type_ for name, type_, *_ in connection.execute("describe log").fetchall()}

    expected = check(folder, {"path": str(flat)}, offline)
    parquet = best_of(options.repeats, lambda: check(folder, {"path": str(flat)}, offline))
    print(f"{options.rows:,} rows; the Parquet check takes {parquet:.2f} s\n")
    print("| Log | Envelope, s | Parse, s | Budget, s | Check, s | Within budget |\n|---|---|---|---|---|---|")
    for name, case in cases(types).items():
        if options.names and name not in options.names:
            continue
        if not (path := folder / case.file).exists():
            connection.execute(f"copy ({case.query}) to '{path}' (use_tmp_file)")
        serving = {"path": str(path), "layout": case.layout}

        def run(serving: dict = serving, name: str = name) -> None:
            if not expected or check(folder, serving, offline) != expected:
                raise SystemExit(f"{name} does not give the Parquet check's mismatches; see {folder / 'out'}")

        envelope, parse = (
            best_of(options.repeats, lambda query=query: connection.execute(query).fetchall())
            for query in parse_queries(case, path, types)
        )
        took, budget = best_of(options.repeats, run), parquet + 2 * parse
        verdict = "yes" if took <= budget else "no"
        print(f"| {name} | {envelope:.2f} | {parse:.2f} | {budget:.2f} | {took:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
