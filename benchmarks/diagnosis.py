"""How often the diagnosis names a planted fault, and how often it names something that is not there.

    python benchmarks/diagnosis.py [--cases 600] [--rows 30000] [--seed 0] [--retail online_retail.parquet]

Each case takes a stretch of real events (New York flights of 2013, or the UCI Online Retail invoices), computes
features from them, and spoils one feature: with one kind of fault, with two, or with a fault of no listed kind.
The fault strikes 0.5% to 100% of the traffic: at random, in one segment, or from some moment. Cases with under
50 mismatches are drawn again. Stale features are given their history; half of the window and frozen ones too.
"""

import argparse
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from planted.data import World, flights, retail
from planted.faults import FAULTS, UNLISTED, Planted, mixture

import skewcheck

FEWEST_MISMATCHES = 50
LOWEST_RATE = 0.005
CASES_PER_STRETCH = 25
MIXED_SHARE, UNLISTED_SHARE = 0.2, 0.12


@dataclass
class Trial:
    planted: list[Planted]
    offline: pl.Series
    served: pl.Series
    # The mismatches of each planted fault.
    counts: list[int]
    rate: float
    segment: tuple[str, object] | None = None
    onset: float | None = None


def differs(offline: pl.Series, serving: pl.Series) -> np.ndarray:
    unequal = offline.ne_missing(serving)
    if serving.dtype.is_float():
        unequal &= ((offline - serving).abs() > 2e-6 * offline.abs()).fill_null(True)
    return unequal.to_numpy()


def draw(world: World, kinds: list[str], feature: str | None, random: np.random.Generator) -> Trial | None:
    planted = [{**FAULTS, **UNLISTED}[kind](world, random, feature) for kind in kinds]
    first = planted[0]
    rate = 1.0 if random.random() < 0.15 else float(LOWEST_RATE ** random.random())
    frame, shape = world.frame, random.choice(["uniform", "segment", "onset"], p=[0.6, 0.2, 0.2])
    trial = Trial(planted, first.offline, first.offline, [], rate)
    # Whole requests are struck, as by a failed lookup, or single rows.
    needs_requests = any(fault.by_request for fault in planted)
    by_request = needs_requests or random.random() < 0.5
    units = world.requests if by_request else np.arange(frame.height)
    struck = random.random(frame.height)[units] < rate
    if first.onset is not None:
        trial.onset = first.onset
        struck = random.random(frame.height)[world.entities] < rate
    elif first.everywhere:
        struck[:] = True
    elif shape == "segment":
        column = str(
            random.choice(
                world.logged if needs_requests else [name for name in world.segments if name != first.feature]
            )
        )
        shares = frame[column].value_counts(normalize=True).sort(column)
        value = shares[column][int(np.argmin(np.abs(np.log(shares["proportion"].to_numpy() / rate))))]
        trial.segment, struck = (column, value), (frame[column] == value).to_numpy()
    elif shape == "onset" and rate < 0.9:
        trial.onset = float(np.quantile(world.times, 1 - rate))
        began = frame.select(pl.col("ts").min().over("request").dt.epoch("s")).to_series().to_numpy()
        struck = (began if needs_requests else world.times) >= trial.onset
    which = (random.random(frame.height)[units] > random.uniform(0.6, 0.8)) * (len(planted) - 1)
    for index, fault in enumerate(planted):
        rows = struck & (which == index)
        trial.served = pl.select(pl.when(pl.Series(rows)).then(fault.serving).otherwise(trial.served)).to_series()
        trial.counts.append(int((differs(first.offline, fault.serving) & rows).sum()))
    if first.kind == "leak":
        # It is offline that goes wrong, on the rows that are struck.
        trial.offline, trial.served = first.offline.zip_with(pl.Series(struck), first.serving), first.serving
    return trial if sum(trial.counts) >= FEWEST_MISMATCHES and min(trial.counts) >= 10 else None


def check(world: World, trial: Trial, folder: Path) -> skewcheck.CheckResult:
    fault, name = trial.planted[0], trial.planted[0].feature
    offline = world.frame.select("request", "row", "ts", "entity", *world.shared).with_columns(
        trial.offline.alias(name)
    )
    serving = offline.with_columns(trial.served.alias(name), *world.frame.select(world.logged))
    rules = {"key": ["request", "row"], "time": "ts", "entities": ["entity"]}
    if fault.kind == "absent":
        serving = serving.with_columns(fault.offline.alias(name)).rename({name: "logged_as"})
    if histories := [planted.history for planted in trial.planted if planted.history is not None]:
        histories[0].write_parquet(folder / "history.parquet")
        source = {"path": str(folder / "history.parquet"), "as_of": {"time": "valid_from", "by": ["entity"]}}
        return skewcheck.check(serving, source, **rules)
    labelled = offline.with_columns(world.frame["label"])
    impact = {"task": "classification", "label": "label", "score": "score", "max_rows": 100}
    score = pl.lit(0.5).alias("score")
    return skewcheck.check(serving.with_columns(score), labelled.with_columns(score), impact=impact, **rules)


def score(world: World, trial: Trial, result: skewcheck.CheckResult) -> dict[str, bool]:
    feature = result.feature(trial.planted[0].feature)
    kinds = [fault.kind for fault in trial.planted]
    # Where the two faults are about as large, either may come first.
    leading = [kind for kind, count in zip(kinds, trial.counts, strict=True) if count >= 0.8 * max(trial.counts)]
    named = [cause.kind for cause in feature.causes]
    marks = {
        "right first cause": named[0] in leading and (kinds[0] != "absent" or feature.causes[0].column == "logged_as"),
        "wrong named cause": any(kind not in (*kinds, "unexplained") for kind in named),
    }
    column, value = trial.segment or (None, None)
    # A slice is true if it lies within the planted segment, by whatever column it is named.
    false_slice = any(not world.lies_within(found.where, column, value, trial.onset) for found in feature.slices)
    began, ended = (moment and moment.timestamp() for moment in (feature.onset, feature.ended))
    wrong = differs(trial.offline, trial.served)
    if trial.onset is None:
        false_onset = bool(began or ended)
    else:
        # The onset may be late by no more than a twentieth of the mismatches.
        missed = (world.times[wrong] < (began or 0)).mean() + (world.times[wrong] > (ended or np.inf) + 1).mean()
        false_onset = bool(began and began < trial.onset - 1) or missed > 0.05
    marks["false slice or onset"] = false_slice or false_onset
    if trial.segment and kinds[0] != "absent":
        marks["planted slice found"] = bool(feature.slices) and not false_slice
    if trial.onset is not None and kinds[0] != "absent":
        marks["planted onset found"] = bool(began) and not false_onset
    return marks


def choose(case: int, world: World, random: np.random.Generator, only: list[str]) -> tuple[list[str], str | None]:
    """The kinds to plant, and the feature where there are two of them."""
    luck = random.random()
    if only == ["mixed"] or (luck < MIXED_SHARE and not only):
        return mixture(world, random)
    kinds = only or list(UNLISTED if luck < MIXED_SHARE + UNLISTED_SHARE else FAULTS)
    return [kinds[case % len(kinds)]], None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--rows", type=int, default=25_000)
    parser.add_argument("--seed", type=int, default=401)
    parser.add_argument("--retail", type=Path, help="the Online Retail invoices as Parquet, in place of flights")
    parser.add_argument("--kinds", nargs="*", default=[], help="plant only these, or `mixed`")
    parser.add_argument("--only", type=int, nargs="*", help="run only the cases with these numbers")
    parser.add_argument("--verbose", action="store_true", help="print each case that went wrong")
    options = parser.parse_args()
    events = retail(options.retail) if options.retail else flights()
    totals: dict[str, Counter[str]] = {}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in options.only or range(options.cases):
            random, stretch = np.random.default_rng([options.seed, case]), case // CASES_PER_STRETCH
            if options.only or case % CASES_PER_STRETCH == 0:
                world = World.of(events, options.rows, np.random.default_rng([options.seed, stretch, 1]))
            kinds, feature = choose(case, world, random, options.kinds)
            trial = next(filter(None, (draw(world, kinds, feature, random) for _ in range(200))), None)
            if trial is None:
                continue
            result = check(world, trial, Path(folder))
            marks = score(world, trial, result)
            for group in ("mixed" if len(kinds) > 1 else "unlisted" if kinds[0] in UNLISTED else kinds[0], "all"):
                counts = totals.setdefault(group, Counter())
                counts.update([*(f"{mark} of" for mark in marks), *(mark for mark, holds in marks.items() if holds)])
            if options.verbose and any(holds == mark.startswith(("wrong", "false")) for mark, holds in marks.items()):
                report(case, kinds, trial, result, marks)
    summarise(totals, time.perf_counter() - started)


def report(case: int, kinds: list[str], trial: Trial, result: skewcheck.CheckResult, marks: dict[str, bool]) -> None:
    feature = result.feature(trial.planted[0].feature)
    failed = [mark for mark, holds in marks.items() if holds == mark.startswith(("wrong", "false"))]
    planted = " + ".join(f"{kind} {fault.detail}" for kind, fault in zip(kinds, trial.planted, strict=True))
    print(f"{case} {failed} {feature.name}: {planted}, rate {trial.rate:.3f}, {trial.counts} {trial.segment or ''}")
    print("   ", [(cause.kind, round(cause.share, 2), cause.headline) for cause in feature.causes], end=" ")
    print([found.where for found in feature.slices][:3], feature.onset or "", feature.ended or "")


def summarise(totals: dict[str, Counter[str]], seconds: float) -> None:
    marks = ["right first cause", "wrong named cause", "false slice or onset", "planted slice found"]
    marks.append("planted onset found")
    print(f"| Fault | {' | '.join(mark.capitalize() for mark in marks)} |\n|{'---|' * (len(marks) + 1)}")
    for group in sorted(totals, key=lambda group: (group in ("mixed", "unlisted", "all"), group == "all", group)):
        cells = [(totals[group][mark], totals[group][f"{mark} of"]) for mark in marks]
        shown = [f"{n}/{of}" + (f" ({n / of:.1%})" if group == "all" else "") if of else "" for n, of in cells]
        print(f"| {group} | {' | '.join(shown)} |")
    print(f"\n{seconds:.0f} s")


if __name__ == "__main__":
    main()
