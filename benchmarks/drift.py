"""How often the keyless check raises a false alarm, and how often it catches a shift.

    python benchmarks/drift.py --runs 300 --engine-runs 3

A verdict rests on a bounded sample of each side. Most runs therefore draw just that sample and hand it to the
product's own tests; the first `--engine-runs` of each line write the whole sides and go through `skewcheck.check`.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import skewcheck
from skewcheck.common.sides import BySide
from skewcheck.compare.tally import Tally
from skewcheck.drift.samples import MOST_ROWS, Samples
from skewcheck.drift.two_sample import Counts, TwoSampleTests
from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, TEXT

FEATURES = 100
TYPES = {pl.Float64: NUMBER, pl.Int64: INTEGER, pl.String: TEXT, pl.Boolean: BOOLEAN}
LABELS = pl.Series([f"label {letter}{other}" for letter in "abcdefgh" for other in "abcdefgh"])

Maker = Callable[[np.random.Generator, int], pl.Series]
CONTINUOUS: list[Maker] = [
    lambda random, n: pl.Series(random.normal(size=n)),
    lambda random, n: pl.Series(random.lognormal(0, 1.5, n)),
    lambda random, n: pl.Series(np.where(random.random(n) < 0.1, np.nan, random.normal(size=n)), nan_to_null=True),
    lambda random, n: pl.Series(np.where(random.random(n) < 0.8, 0, random.exponential(30, n).round(2))),
]
DISCRETE: list[Maker] = [
    lambda random, n: pl.Series(random.poisson(3, n)),
    lambda random, n: pl.Series(random.geometric(0.1, n)),
    lambda random, n: LABELS.gather(random.integers(4, size=n)),
    lambda random, n: LABELS.gather(random.zipf(1.5, n) % len(LABELS)),
    lambda random, n: pl.Series(random.random(n) < 0.5),
    lambda random, n: pl.Series(random.random(n) < 0.03),
]


@dataclass(frozen=True)
class World:
    """A population. Of its features, `of_user` are fixed for a user and the rest are new on every row."""

    of_user: int = 0
    # "declared", "undeclared" or "absent".
    user_column: str = "absent"
    # The standard deviation of the logarithm of a user's activity.
    unevenness: float = 0
    discrete: bool = False
    # The part of a continuous user feature's variance that is new on every row.
    noise: float = 0
    change: Callable[[np.random.Generator, pl.Series], pl.Series] | None = None

    def side(self, random: np.random.Generator, rows: int, drawn: int, serving: bool) -> pl.DataFrame:
        """`drawn` of a side's `rows` rows. The sides have no user in common."""
        users = int(np.clip(rows**0.5 * 2, 10, rows // 20 if rows >= 1000 else rows // 3))
        activity = random.lognormal(0, self.unevenness, users)
        user = random.choice(users, drawn, p=activity / activity.sum())
        makers, columns = DISCRETE if self.discrete else CONTINUOUS + DISCRETE, {}
        for place in range(FEATURES):
            make = makers[place % len(makers)]
            values = make(random, users).gather(user) if place < self.of_user else make(random, drawn)
            if self.noise and values.dtype.is_float():
                values = values * (1 - self.noise) ** 0.5 + make(random, drawn) * self.noise**0.5
            columns[f"f{place}"] = values
        if self.change and serving:
            columns["f0"] = self.change(random, columns["f0"])
        if self.user_column != "absent":
            columns["user_id"] = pl.Series(user + users * serving)
        return pl.DataFrame(columns)

    @property
    def entities(self) -> list[str]:
        return ["user_id"] if self.user_column == "declared" else []


SAME = {
    "independent rows": World(),
    "users, declared": World(100, "declared"),
    "users, undeclared": World(100, "undeclared"),
    "uneven users in half the features, declared": World(50, "declared", 1.2),
    "uneven users with noise, undeclared": World(100, "undeclared", 1.2, noise=0.3),
    "users in half of all-discrete features, declared": World(50, "declared", discrete=True),
}
# Nothing shows that these rows repeat, so chance between two sets of users looks like a shift.
UNSEEN_USERS = World(50)
SIZES = [50, 200, 1000, 5000, 50_000, 1_000_000]
CHANGED = {
    "shift of 0.3 deviations": (World(change=lambda _, values: values + 0.3), 5000),
    "5% newly missing": (World(change=lambda random, v: v.set(pl.Series(random.random(len(v)) < 0.05), None)), 5000),
    "one value in 1,000 is -9999": (World(change=lambda _, v: v.scatter(range(0, len(v), 1000), -9999)), 5000),
    "shift of 0.01 deviations": (World(change=lambda _, values: values + 0.01), 1_000_000),
}


def by_sample(world: World, rows: int, random: np.random.Generator) -> dict[str, str] | None:
    """Each feature's status, or None if the check cannot decide."""
    frames = BySide(*(world.side(random, rows, min(rows, MOST_ROWS), serving) for serving in (True, False)))
    types = {name: TYPES[type(dtype)] for name, dtype in frames.offline.schema.items()}
    samples = Samples(frames.map(pl.DataFrame.to_dict), BySide(rows, rows), types, world.entities)
    tests = TwoSampleTests(samples)
    drifts = {name: tests.test(name, Counts(samples.cells(name).map(Tally.of), BySide(0, 0))) for name in types}
    if not any(drift.drifted or (drift.testable and name not in tests.set_aside) for name, drift in drifts.items()):
        return None
    return {name: "fail" if d.drifted else "warn" if d.stands_out else "pass" for name, d in drifts.items()}


def by_engine(world: World, rows: int, random: np.random.Generator) -> dict[str, str] | None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{side}.parquet") for side in ("serving", "offline")]
        for path in paths:
            world.side(random, rows, rows, path.stem == "serving").write_parquet(path)
        try:
            result = skewcheck.check(*paths, entities=world.entities)
        except skewcheck.SkewcheckError as error:
            if "nothing was decided" not in str(error):
                raise
            return None
    return {f.name: f.status for f in result.features if f.drift.stands_out}


def simulate(title: str, world: World, rows: int, options: argparse.Namespace) -> Counter[str]:
    counts = Counter(runs=0)
    for run in range(options.runs):
        random = np.random.default_rng([options.seed, rows, run, *title.encode()])
        whole = run < options.engine_runs
        statuses = (by_engine if whole else by_sample)(world, rows, random)
        counts.update(runs=1, engine=whole, undecided=statuses is None)
        if statuses:
            found = set(statuses.values())
            counts.update(failed="fail" in found, outliers="warn" in found, first=statuses.get("f0") == "fail")
    caught = counts["first"] if world.change else ""
    cells = [
        title,
        f"{rows:,}",
        *(counts[key] for key in ("runs", "engine", "failed", "outliers", "undecided")),
        caught,
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20, help="for each line of the table")
    parser.add_argument("--engine-runs", type=int, default=1, help="how many of them go through the whole check")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="rows on each side")
    parser.add_argument("--only", default="", help="only the lines whose title has this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print("| Serving against offline | Rows | Runs | Whole check | Failed | Out of range | Undecided | Caught |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    total: Counter[str] = Counter()
    for title, world in SAME.items():
        for rows in options.sizes if options.only in title else []:
            total += simulate(title, world, rows, options)
    for rows in options.sizes if options.only in "users with no column" else []:
        simulate("users with no column", UNSEEN_USERS, rows, options)
    for title, (world, rows) in CHANGED.items():
        if options.only in title and rows in options.sizes:
            simulate(title, world, rows, options)
    print(
        f"\nOne population: {total['failed']:,} of {total['runs']:,} runs failed and {total['undecided']:,} were "
        f"undecided; {total['engine']:,} went through the whole check."
    )


if __name__ == "__main__":
    main()
