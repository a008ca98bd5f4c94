"""Small logs in which it is known which model is better."""

import datetime as dt

import numpy as np
import polars as pl

import skewcheck

START = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)
RANKING = {"task": "ranking", "group": "request", "label": "y", "k": 2}


def lists(requests=300, length=5, seed=0):
    """`strong` and `weak` both tell which item is bought, and `noise` does not. A hundred requests a day."""
    random, rows = np.random.default_rng(seed), requests * length
    request, item = np.divmod(np.arange(rows), length)
    y = (item == random.integers(length, size=requests)[request]).astype(int)
    return pl.DataFrame(
        {
            "request": request,
            "item": item,
            "ts": [START + dt.timedelta(days=int(number) / 100) for number in request],
            "country": np.array(["fr", "es", "it"])[request % 3],
            "strong": 2 * y + random.normal(size=rows),
            "weak": 0.8 * y + random.normal(size=rows),
            "noise": random.normal(size=rows),
            "y": y,
        }
    )


def model(expression, *inputs):
    """A column's name, or an expression over the columns that it names."""
    expression = pl.col(expression) if isinstance(expression, str) else expression
    return {
        "python": lambda rows: rows.select(expression).to_series().cast(pl.Float64).to_numpy(),
        "frame": "polars",
        "inputs": list(inputs) or sorted(set(expression.meta.root_names())),
    }


def gate(
    serving, candidate="strong", active="weak", offline=None, impact=RANKING, rules=None, first_release=False, **section
):
    """The result, decided or not."""
    from skewcheck.pipeline.gate import run_gate

    models = {"candidate": candidate, "active": active}
    keys = {"serving": serving, "offline": serving if offline is None else offline, "key": ["request", "item"]}
    keys |= {"time": "ts", "impact": impact, "gate": section, **(rules or {})}
    flags = {name: model(given) if isinstance(given, str | pl.Expr) else given for name, given in models.items()}
    result, outcome = run_gate(None, keys, flags, promote=False, first_release=first_release, write=False, alert=False)
    if outcome.error and not isinstance(outcome.error, skewcheck.SkewcheckError):
        raise outcome.error
    return result


def reasons(result, status="fail"):
    return {finding.id: finding.summary for finding in result.findings if finding.status == status}


def write_release(folder, candidate="strong", active="weak", rows=None, more=""):
    """rules.yaml with its data, new.py and active.py."""
    for side in ("log", "o"):
        (lists() if rows is None else rows).write_parquet(folder / f"{side}.parquet")
    for name, column in (("new", candidate), ("active", active)):
        (folder / f"{name}.py").write_text(f"def model(rows):\n    return rows['{column}']\n")
    (folder / "rules.yaml").write_text(
        "name: ranker\ndate: 2026-03-03\nserving: log.parquet\noffline: o.parquet\nkey: [request, item]\ntime: ts\n"
        "impact: {task: ranking, label: y, k: 2}\n"
        "gate:\n  candidate: {path: new.py, frame: polars}\n  active: {path: active.py, frame: polars}\n" + more
    )
