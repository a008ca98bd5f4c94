"""Results to render."""

import datetime as dt
import html
import random
import re

from skewcheck.result.diagnosis import Cause, Example, LagPoint, Slice, Timeline
from skewcheck.result.fault import Fault
from skewcheck.result.feature import Distribution, Errors, FeatureResult, Histogram, Scatter, ValueCount
from skewcheck.result.finding import Finding
from skewcheck.result.model import Join, Result, RowCounts, Run

MARKUP = [
    "<img src=x onerror=alert(1)>",
    "</title></script></pre><script>alert(2)</script>",
    "\"'><svg onload=alert(3)><u>",
    "{{ 7 * 7 }} &amp; #50% [a](b) *c* _d_ | `e` $f$ @team",
    "\x1b[31mred\x1b]0;title\x07\nFAIL forged",
    "\u202edesrever é中",
]
START = dt.datetime(2026, 3, 1, tzinfo=dt.UTC)


def result_of(features=(), status="fail", findings=None, **parts):
    counts = RowCounts(rows=1000, matched=1000)
    if findings is None:
        findings = [
            Finding(id=f"feature/{f.name}", status=f.status, features=[f.name], summary=f"{f.name} differs")
            for f in features
            if f.status != "pass"
        ]
    parts.setdefault("join", Join(status="pass", serving=counts, offline=counts, key=["id"]))
    run = Run(date=START.date(), started=START, version="0.1.0")
    return Result(name="shop", status=status, run=run, features=list(features), findings=findings, **parts)


def clean(name):
    rng = random.Random(name)
    low, shares = rng.uniform(1, 100), [round(rng.random() / 6, 4) for _ in range(12)]
    histogram = Histogram(edges=[low * (1 + i / 3) for i in range(13)], offline=shares, serving=shares)
    return FeatureResult(name=name, status="pass", type="number", compared=1000, rate=0.0, histogram=histogram)


def skewed(name, longest_value=12):
    """A feature with every part filled in, with numbers that do not compress."""
    rng = random.Random(name)

    def numbers(count):
        return [rng.random() for _ in range(count)]

    def value():
        return rng.randbytes(longest_value // 2).hex()

    return FeatureResult(
        name=name,
        status="fail",
        type="number",
        compared=1_000_000,
        mismatches=(wrong := rng.randrange(20_000, 900_000)),
        rate=wrong / 1e6,
        errors=Errors(mean=rng.random(), median_absolute=1, largest_absolute=9, share_higher=rng.random()),
        distribution=Distribution(ks=rng.random(), wasserstein=rng.random(), psi=rng.random(), js=rng.random()),
        wrong_values=[ValueCount(value=value(), count=rng.randrange(2, 999)) for _ in range(5)],
        examples=[Example(key={"id": value()}, offline=value(), serving=value()) for _ in range(5)],
        histogram=Histogram(edges=list(range(25)), offline=numbers(24), serving=numbers(24)),
        scatter=Scatter(offline=numbers(135), serving=numbers(135), mismatching=90),
        causes=[Cause(kind="scale", share=1, summary="Serving is 100 times offline", advice="Check the unit.")],
        slices=[Slice(where={"platform": "ios"}, rate=0.6, rate_elsewhere=0.01)],
        onset=START + dt.timedelta(hours=14, minutes=5),
        timeline=Timeline(start=START.isoformat(), step_seconds=1800, rows=[9] * 48, rates=numbers(48)),
        lag_curve=[LagPoint(lag_seconds=3600 * i, match_rate=1 / (1 + abs(i - 3)), mean_error=1) for i in range(12)],
        sql=f'select count(*) from pairs where s."{name}" <> o."{name}";',
    )


def wide(features, failing, **options):
    names = [f"member_feature_{index}_last_30_days" for index in range(features)]
    return result_of([*(skewed(name, **options) for name in names[:failing]), *map(clean, names[failing:])])


def grouped(result, *sizes):
    """The result with its failing features shared out among faults of these sizes."""
    names, faults = iter(feature.name for feature in result.features), []
    for size in sizes:
        members = [next(names) for _ in range(size)]
        faults.append(Fault(id=f"feature/{members[0]}", features=members, kinds=["scale"], rate=0.5))
    findings = [Finding(id=f.id, status="fail", features=f.features, summary=f"{f.root} differs") for f in faults]
    return result.model_copy(update={"faults": faults, "findings": findings})


def words(page):
    return " ".join(html.unescape(re.sub(r"<(style|script|template)\b.*?</\1>|<[^>]*>", " ", page, flags=re.S)).split())
