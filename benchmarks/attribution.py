"""Shapley attribution against rescoring every subset of the skewed features.

    python benchmarks/attribution.py [--rows 1000000] [--trees 100]

A LightGBM ranker over 20 features, in lists of 20. Eight features are each wrong on 2 to 20% of the rows.
Both ways start from the two frames in memory and use the same model, metric and Shapley sums.
"""

import argparse
import time

import lightgbm
import numpy as np
import polars as pl

from skewcheck.impact.eval_set import EvalSet
from skewcheck.impact.metrics import REGISTER
from skewcheck.impact.shapley import Swaps, shapley
from skewcheck.models import load_model
from skewcheck.rules.model_source import ModelRules

FEATURES, LIST_LENGTH, TRAINING_ROWS = 20, 20, 100_000
ERROR_RATES = np.linspace(0.02, 0.2, 8)


def simulate(rows: int, random: np.random.Generator) -> tuple[pl.DataFrame, np.ndarray]:
    values = random.normal(size=(rows, FEATURES))
    appeal = values @ np.linspace(1, 0.1, FEATURES) + values[:, 0] * values[:, 1] + random.gumbel(size=rows)
    appeal = appeal.reshape(-1, LIST_LENGTH)
    label = appeal == appeal.max(axis=1, keepdims=True)
    return pl.DataFrame(values, [f"feature_{n}" for n in range(FEATURES)]), label.ravel().astype(float)


def train(trees: int, random: np.random.Generator) -> lightgbm.Booster:
    frame, label = simulate(TRAINING_ROWS, random)
    lists = [LIST_LENGTH] * (TRAINING_ROWS // LIST_LENGTH)
    data = lightgbm.Dataset(frame.to_numpy(), label, group=lists, feature_name=frame.columns)
    return lightgbm.train({"objective": "lambdarank", "verbose": -1, "seed": 0}, data, trees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=50)
    options = parser.parse_args()
    rows, random = options.rows // LIST_LENGTH * LIST_LENGTH, np.random.default_rng(0)

    offline, label = simulate(rows, random)
    skewed = offline.columns[: len(ERROR_RATES)]
    serving = offline.with_columns(
        pl.Series(name, np.where(random.random(rows) < rate, random.normal(size=rows), offline[name]))
        for name, rate in zip(skewed, ERROR_RATES, strict=True)
    )
    model = load_model(ModelRules(python=train(options.trees, random)), "ranking").bind(offline.columns, [])
    request = np.arange(rows) // LIST_LENGTH
    cases, scored_rows = EvalSet(request, request, label), []

    def score(frame: pl.DataFrame) -> np.ndarray:
        scored_rows.append(len(frame))
        return model.score(frame)

    def shares(scores_of) -> np.ndarray:
        return shapley(lambda subset: REGISTER["mrr"].measure(cases.scored(scores_of(subset))), 8, 0).values[:, 0]

    def each_input_once() -> np.ndarray:
        players = [{name: (offline[name] != serving[name]).to_numpy()} for name in skewed]
        changed = np.any([flags for cells in players for flags in cells.values()], axis=0)
        offline_scores = score(offline)
        serving_scores = offline_scores.copy()
        serving_scores[changed] = score(serving.filter(changed))
        return shares(Swaps(score, offline, serving, offline_scores, serving_scores, players).scores)

    def rescore(subset: int) -> np.ndarray:
        return score(offline.with_columns(serving[name] for n, name in enumerate(skewed) if subset >> n & 1))

    answers, seconds = [], []
    for title, way in {"each input once": each_input_once, "every subset": lambda: shares(rescore)}.items():
        scored_rows.clear()
        started = time.perf_counter()
        answers.append(way())
        seconds.append(time.perf_counter() - started)
        print(f"{title:16} {seconds[-1]:8.1f} s {sum(scored_rows):14,} rows scored", flush=True)
    difference = np.abs(answers[0] - answers[1]).max()
    print(f"{seconds[1] / seconds[0]:.1f} times faster; the shares differ by at most {difference:.1g}")
    if difference > 1e-12:
        raise SystemExit("The two ways disagree.")


if __name__ == "__main__":
    main()
