"""How well a bug in serving code is reported: as one finding, with the edit of the query and the gain of a fix.

    python benchmarks/bugs.py [--retail online_retail.parquet] [--set open held-out] [--pipeline shop] [--bug NAME] [-v]

Each case switches on one or two bugs in a Python service and checks its log against a query (see pipelines/).
Without --retail only the pairs over flights run. The held-out pairs were written without sight of the search. Only
their first score, which docs/benchmarks.md gives, is a fair test.

An edit is right if plain DuckDB, on a later period, gives with it 99% of the cells that the bug changes, and wrong
if it fails so for its own finding's features. A bug confined to a slice is judged within the slice. The true gain
is that of replaying the service with the bug off. A tenth of a gain under 0.002 means nothing, so those gains are
counted apart and must be within 0.0002. Everyday noise has timeouts, whose finding counts against no bug.
CPU time is that of the check with SQL and a model.
"""

import argparse
from pathlib import Path

from pipelines import arrivals, delays, recovery, reorders, restock, returns, shop, taxi
from pipelines.score import Bench, Mark

WORK = Path(__file__).parent / ".work" / "pipelines"
SETS = {"open": [delays, returns, shop, arrivals, reorders, taxi], "held-out": [recovery, restock]}
SMALL_GAIN = 0.002


def gain_is_close(mark: Mark) -> bool:
    allowed = 0.1 * max(abs(mark.true_gain), SMALL_GAIN)
    return mark.fix_gain is not None and abs(mark.fix_gain - mark.true_gain) <= allowed


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})" if outcomes else "none"


def figures(marks: list[Mark]) -> dict[str, str]:
    large = [mark for mark in marks if abs(mark.true_gain) >= SMALL_GAIN]
    return {
        "Expressible bugs with a right edit": share([mark.right_edit for mark in marks if mark.bug.expressible]),
        "Bugs with a wrong edit": share([mark.wrong_edit for mark in marks]),
        "Bugs that are one finding": share([mark.findings == 1 for mark in marks]),
        "The same, with no SQL": share([mark.findings_without_sql == 1 for mark in marks]),
        "Findings for a bug, mean": f"{sum(mark.findings for mark in marks) / len(marks):.1f}",
        "Findings for a bug, most": str(max(mark.findings for mark in marks)),
        "`fix_gain` within 10%": share([gain_is_close(mark) for mark in large]),
        "Small gains within 0.0002": share([gain_is_close(mark) for mark in marks if mark not in large]),
        "CPU seconds": f"{sum(mark.cpu_seconds for mark in marks):.0f}",
    }


def describe(mark: Mark) -> str:
    missing = "none" if mark.bug.expressible else "n/a"
    edit = "WRONG" if mark.wrong_edit else "right" if mark.right_edit else missing
    gain = "none" if mark.fix_gain is None else f"{mark.fix_gain:+.4f}"
    return (
        f"{mark.bug.name:30} {mark.rows:5} rows  findings {mark.findings:2} ({mark.findings_without_sql:2} with no SQL)"
        f"  edit {edit:5}  gain {gain:>7} for {mark.true_gain:+.4f}  {mark.cpu_seconds:4.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--retail", type=Path, help="the Online Retail invoices, as Parquet")
    parser.add_argument("--set", nargs="+", choices=SETS, default=["open"], dest="sets")
    parser.add_argument("--pipeline", nargs="+", help="only these pairs")
    parser.add_argument("--bug", nargs="+", help="only the cases with these bugs")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the findings")
    asked = parser.parse_args()
    marks: dict[str, list[Mark]] = {}
    for name in asked.sets:
        for pair, every_case in ((module.PAIR, module.CASES) for module in SETS[name]):
            cases = [case for case in every_case if not asked.bug or any(b.name in asked.bug for b in case.bugs)]
            if (
                not cases
                or pair.name not in (asked.pipeline or [pair.name])
                or (pair.needs_retail and not asked.retail)
            ):
                continue
            bench = Bench(pair, asked.retail, WORK)
            for mark in (mark for case in cases for mark in bench.mark(case)):
                marks.setdefault(name, []).append(mark)
                print(f"{pair.name:8} {describe(mark)}", *mark.summaries * asked.verbose, sep="\n    ", flush=True)
    if not marks:
        parser.error("no case matches; the pairs over invoices need --retail")
    columns = [figures(of_set) for of_set in marks.values()]
    print(f"\n| | {' | '.join(marks)} |\n{'|---' * (len(marks) + 1)}|")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")


if __name__ == "__main__":
    main()
