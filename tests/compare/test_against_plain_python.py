"""The fast path against a row-by-row comparison, and its distances against SciPy."""

import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

import skewcheck
from skewcheck.compare import drawing, tally

pytestmark = pytest.mark.slow

MAKERS = {
    "real": (pl.Float64, lambda r: r.choice([r.gauss(0, 5), r.gauss(0, 5), 0.0, None, math.nan, math.inf])),
    "whole": (pl.Int64, lambda r: r.choice([r.randrange(4), -1, 2**60 + r.randrange(2), None])),
    "text": (pl.String, lambda r: r.choice(["a", "A", "", "é", None])),
    "flag": (pl.Boolean, lambda r: r.choice([True, False, None])),
    "items": (pl.List(pl.Float64), lambda r: r.choice([None, [], [None], [1.0, None], [None, 1.0], [r.random()]])),
}


def missing(value):
    return value is None or value != value


def same(one, other, relative=1e-6):
    if missing(one) or missing(other):
        return missing(one) and missing(other)
    if isinstance(one, list):
        return len(one) == len(other) and all(same(a, b, relative) for a, b in zip(one, other, strict=True))
    return (
        math.isclose(one, other, rel_tol=relative, abs_tol=1e-12 * bool(relative))
        if isinstance(one, float)
        else one == other
    )


def random_sides(r):
    """Faults include those that a weak checksum misses: values swapped between rows, and errors in pairs."""
    offline = [{"a": f"k{i // 3}", "b": i % 3} | {n: make(r) for n, (_, make) in MAKERS.items()} for i in range(240)]
    serving = [dict(row) for row in offline]
    for name, (_, make) in MAKERS.items():
        one, other = r.sample(serving, 2)
        match r.choice(["none", "none", "swap", "pair", "one", "many"]):
            case "swap":
                one[name], other[name] = other[name], one[name]
            case "pair":
                one[name] = other[name] = make(r)
            case "one":
                one[name] = make(r)
            case "many":
                for row in r.sample(serving, 80):
                    row[name] = make(r)
    nudge, shift = r.choice([(0, 0), (1e-15, 0), (4e-8, 0), (5e-7, 0), (0, 1e-3)])
    for row in r.sample(serving, r.choice([1, 200])):
        row["real"] = row["real"] and row["real"] * (1 + nudge) + shift
    for rows in (serving, offline) if r.random() < 0.6 else ():
        del rows[: r.choice([0, 3, 150])]
        rows += [dict(row) for row in r.sample(rows, r.choice([0, 5]))]
        rows += [row | {"text": "other"} for row in r.sample(rows, r.choice([0, 2]))]
        rows += [row | {"b": None} for row in r.sample(rows, r.choice([0, 2]))]
    r.shuffle(serving)
    return serving, offline


def plainly(serving, offline):
    groups, counts = [defaultdict(list), defaultdict(list)], [Counter(), Counter()]
    for rows, group, count in zip((serving, offline), groups, counts, strict=True):
        for row in rows:
            if row["b"] is None:
                count["null_key"] += 1
            else:
                group[row["a"], row["b"]].append(row)
    pairs = []
    for key in groups[0].keys() | groups[1].keys():
        copies = [group[key] for group in groups]
        conflict = any(not same(row[n], rows[0][n], 0) for rows in copies for row in rows for n in MAKERS)
        for rows, count in zip(copies, counts, strict=True):
            if conflict:
                count["ambiguous"] += len(rows)
            elif rows:
                count["repeated"] += len(rows) - 1
                count["matched" if all(copies) else "unmatched"] += 1
        if all(copies) and not conflict:
            pairs.append((copies[0][0], copies[1][0]))
    return counts, pairs


@pytest.mark.parametrize("seed", range(40))
def test_the_fast_path_equals_a_plain_comparison(seed, monkeypatch):
    # With a small sample, most faults reach the checksums unseen.
    monkeypatch.setattr(drawing, "MOST_ROWS", 12)
    monkeypatch.setattr(drawing, "FEWEST_ROWS", 12)
    serving, offline = random_sides(random.Random(seed))
    schema = {"a": pl.String, "b": pl.Int64} | {name: dtype for name, (dtype, _) in MAKERS.items()}
    result = skewcheck.check(pl.DataFrame(serving, schema), pl.DataFrame(offline, schema), key="a,b")
    counts, pairs = plainly(serving, offline)
    for side, count in zip((result.join.serving, result.join.offline), counts, strict=True):
        assert +Counter(side.model_dump()) == +count + Counter(rows=count.total())
    for name in MAKERS:
        cells, found = [(s[name], o[name]) for s, o in pairs], result.feature(name)
        assert (found.compared, found.mismatches, found.missing_in_serving, found.missing_in_offline) == (
            len(cells),
            sum(not same(s, o) for s, o in cells),
            sum(missing(s) and not missing(o) for s, o in cells),
            sum(missing(o) and not missing(s) for s, o in cells),
        ), name


def check_column(serving, offline):
    frames = (pl.DataFrame({"x": values}).with_row_index("id") for values in (serving, offline))
    return skewcheck.check(*frames, key="id").feature("x").distribution


@pytest.mark.parametrize("seed", range(12))
def test_numeric_distances_agree_with_scipy(seed):
    r = np.random.default_rng(seed)
    offline = r.poisson(3, 4000).astype(float) if seed % 2 else r.lognormal(0, 2, 4000)
    serving = np.where(r.random(4000) < r.choice([0.01, 0.3, 1]), offline * 2 + 1, offline)
    for values in (serving, offline) if seed % 3 else ():
        values[r.random(4000) < r.random() / 3] = np.nan
    found, present = check_column(serving, offline), [values[~np.isnan(values)] for values in (serving, offline)]
    assert found.ks == pytest.approx(stats.ks_2samp(*present, method="asymp").statistic, abs=1e-12)
    assert found.wasserstein == pytest.approx(stats.wasserstein_distance(*present), rel=1e-9)
    if not seed % 2:
        edges = np.quantile(present[1], np.arange(1, 10) / 10, method="inverted_cdf")
        s, o = (np.append(np.bincount(np.searchsorted(edges, v), minlength=10), 4000 - len(v)) / 4000 for v in present)
        assert found.js == pytest.approx(jensenshannon(s, o, base=2))
        if (s[o > 0] > 0).all():
            assert found.psi == pytest.approx(stats.entropy(s, o) + stats.entropy(o, s))


def test_category_distances():
    found = check_column(["a"] * 3 + ["b"] * 2 + ["new"] * 4 + [None], ["a"] * 8 + ["b"] * 2)
    assert (found.linf, found.linf_value, found.unseen_rate, found.unseen_values) == (0.5, "a", 0.4, ["new"])
    assert found.js == pytest.approx(jensenshannon([3, 2, 4, 1], [8, 2, 0, 0], base=2))
    assert found.ks is None


def test_an_infinity_has_no_wasserstein_distance():
    found = check_column([1.0, math.inf], [1.0, 2.0])
    assert (found.ks, found.wasserstein) == (0.5, None)


def test_past_the_bound_of_a_join_distances_are_marked_as_estimates(monkeypatch, way):
    monkeypatch.setattr(tally, "MOST_VALUES", 25_000)
    offline = np.random.default_rng(0).normal(size=60_000)
    found = check_column(offline + 1, offline)
    assert found.exact == (way != "joined")
    assert (found.ks, found.wasserstein) == pytest.approx((0.383, 1), abs=0.01)


def test_every_pair_of_extreme_floats():
    values = [0.0, -0.0, None, math.nan, math.inf, -math.inf, 1e-320, 1e-46, 1e-13, 1.0, 1 + 5e-7, 1 + 3e-4, 1.01]
    values += [3e38, 1e39, 1e300, 1.7e308, -1.7e308, 2.0**53]
    pairs = list(itertools.product(values, repeat=2))
    frames = (
        pl.DataFrame({"x": side}).with_row_index("id").with_columns(far=pl.col("id") * 1e-3 + 1.7e9 + pl.col("x"))
        for side in zip(*pairs, strict=True)
    )
    assert skewcheck.check(*frames, key="id").feature("x").mismatches == sum(not same(*pair) for pair in pairs)
