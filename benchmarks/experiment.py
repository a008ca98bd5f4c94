"""How often identical variants, read every night, are told apart.

    python benchmarks/experiment.py --experiments 2000 --engine-experiments 2

Visitors return, differ in how much they buy, and spend heavy-tailed amounts. Most experiments are summed in NumPy
and handed to the product's own judge; the first `--engine-experiments` of each line go through `skewcheck.check`.
For contrast, the table also counts the experiments in which a fixed 95% interval ever leaves out zero.
"""

import argparse
import datetime as dt
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

import skewcheck
from skewcheck.experiment.sequential import Sums, compare_variants
from skewcheck.pipeline.verdict.experiment import decide
from skewcheck.result.experiment import Experiment
from skewcheck.rules.experiment import ExperimentRules
from skewcheck.stats.intervals import Z95

NIGHTS, FIRST_DAY = 30, dt.datetime(2026, 3, 1)


@dataclass(frozen=True)
class Shop:
    visits_a_day: int = 1000
    # The people whom visits come from, as a multiple of a day's visits.
    audience: int = 15
    split: tuple[float, ...] = (0.5, 0.5)
    # The standard deviation of the logarithm of an order's value.
    tail: float = 1.0
    metric: str = "turnover_per_visitor"
    lift: float = 0

    @property
    def rules(self) -> dict[str, object]:
        split = {str(variant): share for variant, share in enumerate(self.split)}
        return {"control": "0", "visitor": "visitor", "entry": "entry", "value": "value"} | {
            "split": split,
            "metric": self.metric,
        }

    def visits(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        people, visits = self.visits_a_day * self.audience, self.visits_a_day * NIGHTS
        activity = random.lognormal(0, 1, people)
        visitor = random.choice(people, visits, p=activity / activity.sum())
        variant = random.choice(len(self.split), people, p=self.split)[visitor]
        entry = random.random(visits) < 0.3
        buys = entry & (random.random(visits) < random.beta(1, 9, people)[visitor] * (1 + self.lift * (variant > 0)))
        day = np.arange(visits) // self.visits_a_day
        value = buys * random.lognormal(3, self.tail, visits)
        return {"day": day, "visitor": visitor, "variant": variant, "entry": entry, "value": value}


SHOPS = {
    "even split": Shop(),
    "even split, by conversion": Shop(metric="conversion_rate"),
    "even split, by entry": Shop(metric="entry_rate"),
    "even split, by order value": Shop(metric="average_order_value"),
    "90/10 split, very heavy tail": Shop(split=(0.9, 0.1), tail=2),
    "four variants": Shop(split=(0.25,) * 4),
    "small shop": Shop(visits_a_day=100),
    "the same visitors every day": Shop(audience=2),
    "visitors who seldom return": Shop(audience=100),
    "a real lift of 30% in orders, by conversion": Shop(metric="conversion_rate", lift=0.3),
}


def nightly_sums(shop: Shop, visits: dict[str, np.ndarray]) -> Iterator[dict[str, Sums]]:
    _, first, visitor = np.unique(visits["visitor"], return_index=True, return_inverse=True)
    # In order of arrival within each variant, so that a night's visitors are a slice.
    order = np.lexsort((first, visits["variant"][first]))
    visitor, variant, arrived = np.argsort(order)[visitor], visits["variant"][first][order], visits["day"][first][order]
    entered, orders, value = np.zeros((3, len(first)))
    for night in range(NIGHTS):
        today = slice(night * shop.visits_a_day, (night + 1) * shop.visits_a_day)
        entered[visitor[today][visits["entry"][today]]] = 1
        np.add.at(orders, visitor[today], visits["value"][today] > 0)
        np.add.at(value, visitor[today], visits["value"][today])
        sums = {}
        for name in range(len(shop.split)):
            low, high = np.searchsorted(variant, [name, name + 1])
            held = slice(low, low + np.searchsorted(arrived[low:high], night, "right"))
            o, v = orders[held], value[held]
            totals = len(o), entered[held].sum(), np.count_nonzero(o), o.sum(), v.sum(), o @ o, v @ v, v @ o
            sums[str(name)] = Sums(*map(float, totals))
        yield sums


def by_engine(shop: Shop, visits: dict[str, np.ndarray]) -> Iterator[Experiment]:
    log = pl.DataFrame(visits).with_columns(ts=FIRST_DAY + pl.duration(days="day"), x=1).with_row_index("id")
    for night in range(NIGHTS):
        date = FIRST_DAY.date() + dt.timedelta(days=night)
        rules = {"key": "id", "time": "ts", "variant": "variant", "date": date, "experiment": shop.rules}
        if experiment := skewcheck.check(log, log.select("id", "x"), **rules).experiment:
            yield experiment


def fixed_interval_decides(metric: str, sums: dict[str, Sums]) -> bool:
    control, *others = ((each.estimate(metric), each.visitors) for each in sums.values())
    return any(
        abs(ours[0] - control[0][0]) > Z95 * (ours[1] / visitors + control[0][1] / control[1]) ** 0.5
        for ours, visitors in others
        if ours and control[0]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--experiments", type=int, default=400, help="for each line of the table")
    parser.add_argument("--engine-experiments", type=int, default=1, help="how many go through the whole check")
    parser.add_argument("--only", default="", help="only the lines whose title has this text")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print("| Shop | Experiments | Whole check | Ever decided | Split ever doubted | A fixed interval ever decided |")
    print("|---|--:|--:|--:|--:|--:|")
    for title, shop in SHOPS.items():
        if options.only not in title:
            continue
        rules, counts = ExperimentRules.model_validate(shop.rules), Counter[str]()
        for run in range(options.experiments):
            visits = shop.visits(np.random.default_rng([options.seed, run, *title.encode()]))
            sums, whole = list(nightly_sums(shop, visits)), run < options.engine_experiments
            nights = list(by_engine(shop, visits)) if whole else [compare_variants(rules, each, 0, 0) for each in sums]
            counts["experiments"] += 1
            counts["whole"] += whole
            counts["decided"] += any(
                decide(night, v) in ("better", "worse") for night in nights for v in night.variants[1:]
            )
            counts["split"] += any(not night.split_as_declared for night in nights)
            counts["fixed"] += any(fixed_interval_decides(shop.metric, each) for each in sums)
        print("|", " | ".join([title, *map(str, counts.values())]), "|", flush=True)


if __name__ == "__main__":
    main()
