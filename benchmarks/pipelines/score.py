"""Checking one case through the public interface, and marking the findings against the bugs that were on."""

import hashlib
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import skewcheck

from .pair import TIMEOUTS, Bug, Case, Pair, differences

HERE = Path(__file__).parent
# An edit predicts a period if it leaves at most this share of the cells that the bugs make wrong there.
MOST_LEFT = 0.01
FEWEST_ROWS = 30


class LinearModel:
    """Ridge regression on the standardised signed logs of the numeric features."""

    def __init__(self, features: pl.DataFrame, labels: pl.Series) -> None:
        self.feature_names_in_ = features.select(pl.exclude(pl.String)).columns
        logs = self.logs(features)
        self.centre, self.scale = np.nanmean(logs, axis=0), np.nanstd(logs, axis=0) + 1e-9
        x = self.inputs(features)
        self.weights = np.linalg.solve(x.T @ x + 0.05 * len(x) * np.eye(x.shape[1]), x.T @ labels.to_numpy())

    def logs(self, rows: pl.DataFrame) -> np.ndarray:
        values = rows.select(pl.col(self.feature_names_in_).cast(pl.Float64)).to_numpy()
        return np.sign(values) * np.log1p(np.abs(values))

    def inputs(self, rows: pl.DataFrame) -> np.ndarray:
        return np.nan_to_num((self.logs(rows) - self.centre) / self.scale)

    def predict(self, rows: pl.DataFrame) -> np.ndarray:
        # Rounded, so that equal rows tie whatever the order of the sum.
        return (self.inputs(rows) @ self.weights).round(12)


@dataclass
class Mark:
    """How one bug was reported."""

    bug: Bug
    rows: int
    findings: int
    findings_without_sql: int
    right_edit: bool
    wrong_edit: bool
    fix_gain: float | None
    true_gain: float
    cpu_seconds: float
    summaries: list[str]


class Bench:
    """A pair with its data and model. Logs are kept under `work` until the pair's code or data changes."""

    def __init__(self, pair: Pair, retail: Path | None, work: Path) -> None:
        self.pair, self.data = pair, pair.load(retail)
        code = b"".join((HERE / f"{name}.py").read_bytes() for name in ("pair", "tables", pair.name))
        self.folder = work / f"{pair.name}-{hashlib.sha256(code).hexdigest()[:8]}"
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, table in self.data.tables.items():
            table.write_parquet(self.folder / f"{name}.parquet")
        self.offline = pair.offline(self.data, self.data.requests)
        for period in ("requests", "later"):
            expected = pair.offline(self.data, getattr(self.data, period))
            assert not changed(expected, self.replay(period)), f"{pair.name}: the two sides differ with no bug"
        self.model = LinearModel(self.offline, self.data.requests["label"])

    def replay(self, period: str, bugs: tuple[Bug, ...] = (), noise: bool = False) -> pl.DataFrame:
        file = self.folder / f"{'+'.join([period, *(bug.name for bug in bugs)])}{'-noisy' * noise}.parquet"
        if not file.exists():
            self.pair.serve(self.data, getattr(self.data, period), bugs, noise).write_parquet(file)
        return pl.read_parquet(file)

    def log(self, case: Case, period: str, *, fixed: Bug | None = None, noise: bool = False) -> pl.DataFrame:
        """What serving gives, where requests outside the case's slice or period reach a healthy service."""
        struck = getattr(self.data, period).with_columns(struck=case.where)["struck"].to_numpy()
        bugs = tuple(bug for bug in case.bugs if bug is not fixed)
        both = pl.concat([self.replay(period, (), noise), self.replay(period, bugs, noise)], how="vertical_relaxed")
        return both[np.arange(len(struck)) + struck * len(struck)]

    def metric(self, log: pl.DataFrame) -> float:
        """AUC, or for lists MRR, in which tied items share their places."""
        rows = self.data.requests.with_columns(score=self.model.predict(log))
        if len(self.pair.key) == 1:
            return float(roc_auc_score(rows["label"], rows["score"]))
        places = {end: pl.col("score").rank(end, descending=True).over(self.pair.key[0]) for end in ("min", "max")}
        spans = rows.with_columns(**places).filter("label").select("min", "max").iter_rows()
        return float(np.mean([np.mean(1 / np.arange(first, last + 1)) for first, last in spans]))

    def faults(self, log: pl.DataFrame, *, with_sql: bool) -> list[dict]:
        """The findings about features, as result.json has them."""
        pair, requests = self.pair, self.data.requests
        rules = {"key": pair.key, "time": "ts", "entities": pair.entities, "segments": pair.segments}
        if with_sql:
            tables = {name: str(self.folder / f"{name}.parquet") for name in self.data.tables}
            offline = {"sql": str(pair.query), "tables": tables}
            ranking = {"group": pair.key[0]} if len(pair.key) > 1 else {}
            rules["impact"] = {"label": "label", "model": {"python": self.model, "frame": "polars"}, **ranking}
        else:
            requests = requests.drop("label")
            offline = requests.hstack(self.offline)
        with tempfile.TemporaryDirectory() as folder:
            skewcheck.check(requests.hstack(log), offline, out=f"{folder}/run", reports=folder, **rules)
            result = json.loads(Path(folder, "run", "result.json").read_text())
        # The timeouts of everyday noise are a fault of their own, and no part of any bug.
        noise = {f["id"] for f in result["faults"] if f["kinds"][0] == "missing" and f["rate"] < 3 * TIMEOUTS}
        found = (f for f in result["findings"] if f["id"].startswith("feature/") and f["status"] != "pass")
        return [f for f in found if f["id"] not in noise or f.get("edit")]

    def predicts(self, case: Case, finding: dict, features: set[str]) -> bool:
        """Whether the edit gives these features as the buggy service does later, within the case's slice."""
        try:
            edited = self.pair.offline(self.data, self.data.later, finding["edit"]["sql"])
        except (duckdb.Error, pl.exceptions.PolarsError):
            return False
        struck = self.data.later.with_columns(struck=case.where)["struck"]
        served = self.log(case, "later").select(sorted(features))
        left, wrong = (differences(served, other).filter(struck) for other in (edited, self.replay("later")))
        return left.to_numpy().sum() <= MOST_LEFT * wrong.to_numpy().sum()

    def mark(self, case: Case) -> list[Mark]:
        quiet, log = self.log(case, "requests"), self.log(case, "requests", noise=case.noise)
        shown = {bug: changed(quiet, self.log(case, "requests", fixed=bug)) for bug in case.bugs}
        started = time.process_time()
        found = assign(self.faults(log, with_sql=True), shown)
        seconds = (time.process_time() - started) / len(case.bugs)
        plain = assign(self.faults(log, with_sql=False), shown)
        # An edit for what only the noise did is held against the case's bugs.
        false_edit = any(f.get("edit") and not self.predicts(case, f, set(features_of(f))) for f in found[None])
        marks = []
        for bug, features in shown.items():
            rows, later_rows = (
                int(differences(self.log(case, period), self.log(case, period, fixed=bug)).to_numpy().any(1).sum())
                for period in ("requests", "later")
            )
            assert min(rows, later_rows) >= FEWEST_ROWS, f"{bug.name} shows on {rows} rows, and {later_rows} later"
            # Features that a second bug changes too are judged only where there are no others.
            own = features.difference(*(shown[other] for other in shown if other is not bug)) or features
            edits = [finding for finding in found[bug] if finding.get("edit")]
            right = [self.predicts(case, finding, own) for finding in edits]
            wrong = [
                not (is_right or self.predicts(case, finding, own.intersection(features_of(finding)) or own))
                for finding, is_right in zip(edits, right, strict=True)
            ]
            marks.append(
                Mark(
                    bug,
                    rows,
                    findings=len(found[bug]),
                    findings_without_sql=len(plain[bug]),
                    right_edit=any(right),
                    wrong_edit=any(wrong) or false_edit,
                    fix_gain=found[bug][0].get("fix_gain") if found[bug] else None,
                    true_gain=self.metric(self.log(case, "requests", fixed=bug, noise=case.noise)) - self.metric(log),
                    cpu_seconds=seconds,
                    summaries=[finding["summary"] for finding in found[bug]],
                )
            )
        return marks


def changed(one: pl.DataFrame, other: pl.DataFrame) -> set[str]:
    return {column.name for column in differences(one, other) if column.any()}


def features_of(finding: dict) -> list[str]:
    return finding.get("features") or [finding["id"].removeprefix("feature/")]


def assign(findings: list[dict], shown: dict[Bug, set[str]]) -> dict[Bug | None, list[dict]]:
    """Each finding goes to the bug whose features are most like its own, or to None if it has none of theirs."""
    found = {bug: [] for bug in [*shown, None]}
    for finding in findings:
        named = set(features_of(finding))
        likeness = {bug: len(named & features) / len(named | features) for bug, features in shown.items()}
        best = max(shown, key=lambda bug: (likeness[bug], -len(found[bug])))
        found[best if likeness[best] else None].append(finding)
    return found
