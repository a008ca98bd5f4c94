"""How quiet accepted skew keeps a healthy service, and how often a new fault fails on its first night.

    python benchmarks/quiet.py --seeds 201 202 203 --nights 40 --faults all

For each seed, `skewcheck accept` learns from seven days of noisy_service.py. Later healthy nights must not fail, and
each planted fault must fail the feature that it is in.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from noisy_service import FAULTS, FRESH_FAULTS, Serving, rules, write_night

import skewcheck

LEARNING_DAYS = 7


def run_seed(folder: Path, seed: int, faults: dict, options: argparse.Namespace, score: Counter) -> None:
    nights, sql = options.nights, options.sql
    dates = [write_night(folder, seed, day, Serving(), sql) for day in range(LEARNING_DAYS)]
    file, keys = folder / "accepted.yaml", rules(folder, sql, options.model)
    learned = skewcheck.accept(date=f"{dates[0]}..{dates[-1]}", out=file, **keys)
    for name, why in learned.proposal.left_out.items():
        print(f"seed {seed}: {name} was taken for a bug ({why.sign})")

    def check(day: int, serving: Serving) -> skewcheck.CheckResult:
        return skewcheck.check(date=write_night(folder, seed, day, serving, sql), accepted=file, **keys)

    for day in range(LEARNING_DAYS, LEARNING_DAYS + nights):
        result = check(day, Serving())
        score.update(["nights", f"nights that {result.status}"])
        for finding in (finding for finding in result.findings if finding.status != "pass"):
            print(f"seed {seed}, day {day}: {finding.status}: {finding.summary}")
    for day, (name, (serving, feature)) in enumerate(faults.items(), LEARNING_DAYS):
        result = check(day, serving)
        if any(found.name == feature for found in result.features):
            kind = "known" if name in FAULTS else "fresh"
            score[f"{kind} faults"] += 1
            score[f"{kind} faults caught"] += (caught := result.feature(feature).status == "fail")
            if not caught:
                print(f"seed {seed}: missed: {name}" + " (another feature failed)" * (result.status == "fail"))


def main() -> None:
    sets = {"none": {}, "known": FAULTS, "fresh": FRESH_FAULTS, "all": FAULTS | FRESH_FAULTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--nights", type=int, default=40, help="healthy nights for each seed")
    parser.add_argument("--faults", choices=sets, default="all")
    parser.add_argument("--sql", action="store_true", help="recompute six features from events, in place of a table")
    parser.add_argument("--model", action="store_true", help="limit the cost too, with a ranker and labels")
    options, score = parser.parse_args(), Counter()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            run_seed(Path(folder), seed, sets[options.faults], options, score)
    print(", ".join(f"{name}: {count}" for name, count in sorted(score.items())))
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
