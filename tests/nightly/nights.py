"""Nights to play: through the command line on real files, or as ready results handed to the job."""

import datetime as dt
import json
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import polars as pl
import yaml

from skewcheck.pipeline.check import new_result
from skewcheck.pipeline.job import run_job
from skewcheck.result.base import worst
from skewcheck.result.feature import FeatureResult
from skewcheck.result.finding import Finding
from skewcheck.result.model import Join, RowCounts
from skewcheck.rules.load import load_rules
from skewcheck.stats.intervals import wilson_interval
from tests.support import cli

ROWS = 400
RULES = {
    "name": "ranker",
    "reports": "reports",
    "serving": "serving/{date}.parquet",
    "offline": "offline/{date}.parquet",
    "key": "id",
    "segments": ["platform"],
    "alerts": {"slack": {}, "base_url": "https://reports.example.com/skew/"},
}


def day(n):
    return dt.date(2026, 3, 1) + dt.timedelta(days=n - 1)


def write_rules(**keys):
    Path("rules.yaml").write_text(yaml.safe_dump(RULES | keys, sort_keys=False), "utf-8")


def write_day(n, rows=ROWS, without=(), **wrong):
    """`wrong` gives the share of rows on which each feature is skewed. `without` are (side, column) pairs."""
    ids = pl.int_range(rows, eager=True)
    offline = pl.DataFrame({"id": ids, "price": ids % 37 + 1.5, "clicks": ids % 11 + 1, "age": ids % 53 + 18})
    place = pl.col("id") * 7919 % 100
    serving = offline.with_columns(
        *(pl.col(name) * pl.when(place < 100 * share).then(100).otherwise(1) for name, share in wrong.items()),
        platform=pl.when(pl.col("id") // 100 % 2 == 0).then(pl.lit("ios")).otherwise(pl.lit("web")),
    )
    for side, frame in (("serving", serving), ("offline", offline)):
        Path(side).mkdir(exist_ok=True)
        frame.drop(name for where, name in without if where == side).write_parquet(f"{side}/{day(n)}.parquet")


def check(n, *flags):
    return cli("check", "rules.yaml", "--date", day(n), *flags)


def output(n, name):
    return json.loads(Path(f"reports/ranker/{day(n)}/{name}").read_text("utf-8"))


def play(n, rates, *, rows=10_000, alert=True, finish=None, pages=False, **keys):
    """Run the job on a result with these mismatch rates, so that a long story needs no data. None is a failed run.

    Only with `pages` are the report and the index pages rendered.
    """

    def run_check(rules, *_):
        result = new_result(rules)
        if rates is None:
            raise FileNotFoundError
        counts = RowCounts(rows=rows, matched=rows)
        result.join = Join(status="pass", serving=counts, offline=counts)
        for name, rate in rates.items():
            status = "fail" if rate > 0.01 else "warn" if rate else "pass"
            measured = {"compared": rows, "mismatches": round(rate * rows), "interval": wilson_interval(rate, rows)}
            result.features.append(FeatureResult(name=name, status=status, rate=rate, **measured))
            if rate:
                summary = f"{name} differs on {rate:.0%}"
                result.findings.append(Finding(id=f"feature/{name}", status=status, features=[name], summary=summary))
        if finish:
            finish(result)
        result.status = worst(finding.status for finding in result.findings)
        return result

    with (
        patch("skewcheck.pipeline.job.run_check", run_check),
        nullcontext() if pages else patch("skewcheck.report.html.render_html", lambda _: "report"),
        nullcontext() if pages else patch("skewcheck.pipeline.pages.refresh_pages", lambda _: []),
    ):
        return run_job(load_rules(None, RULES | keys | {"date": day(n)}), alert=alert)


def states(outcome):
    return {incident.title: incident.state for incident in outcome.result.history.incidents}
