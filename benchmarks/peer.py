"""One peer on one workload: `peer.py NAME SERVING OFFLINE`. Each does the least that gives a figure per feature."""

import os
import sys

import polars as pl

KEY = ["request_id", "item_id"]
TOLERANCE = {"rel_tol": 1e-6, "abs_tol": 1e-12}


def read(path: str) -> pl.DataFrame:
    return pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path, hive_partitioning=False)


def main(name: str, *paths: str) -> None:
    serving, offline = map(read, paths)
    if name == "datacompy":
        import datacompy

        compared = datacompy.PolarsCompare(serving, offline, join_columns=KEY, **TOLERANCE)
        print(sum(column["unequal_cnt"] > 0 for column in compared.column_stats))
    elif name == "diffly":
        import diffly

        compared = diffly.compare_frames(serving, offline, primary_key=KEY, **TOLERANCE)
        print(sum(share < 1 for share in compared.fraction_same().values()))
    else:
        os.environ["DO_NOT_TRACK"] = "1"
        from evidently import Report
        from evidently.presets import DataDriftPreset

        run = Report([DataDriftPreset()]).run(serving.drop(KEY).to_pandas(), offline.drop(KEY).to_pandas())
        print(int(run.dict()["metrics"][0]["value"]["count"]))


main(*sys.argv[1:])
