"""One finding for each bug, however many features show it."""

import numpy as np
import polars as pl
import pytest

import skewcheck
from tests.diagnose.shop import after, day, kinds, on, some

price, views, qty = pl.col("price"), pl.col("views"), pl.col("qty")
BASE = day().with_columns(qty=pl.int_range(pl.len()).hash(1).mod(9).cast(pl.Int64) + 1)

# Each is named so that its name gives nothing away.
FORMULAS = {
    "product": price * qty,
    "sum": price + pl.col("score_a"),
    "difference": pl.col("score_a") - price,
    "ratio": price / qty,
    "inverse ratio": qty / price,
    "rounded ratio": (price / qty).round(4),
    "guarded ratio": pl.when(views > 0).then(price / views).otherwise(0.0),
    "smoothed ratio": (price + 1) / (views + 20),
    "share": price / (price + views),
    "discount": price * (1 - qty / 100),
    "log": price.log1p(),
    "scaler in float32": ((price - 33.1) / 41.7).cast(pl.Float32),
    "threshold": price > 25,
    "buckets": (price // 10).clip(0, 9),
    "comparison": price > views,
    "dot product": 0.3 * price - 1.7 * views + 2.2 * qty + pl.col("score_a"),
    "rank": price.rank("min", descending=True).over("request"),
    "row number": price.rank("ordinal").over("request"),
    "z-score": ((price - price.mean()) / price.std()).over("request"),
    "share of the request": (price / price.sum()).over("request"),
}


def check(bugs, derived, offline_only=None, **rules):
    """Both sides work out `derived` from their own inputs, unless `offline_only` gives offline another formula."""
    serving = BASE.with_columns(**bugs).with_columns(**derived).drop("luck")
    offline = BASE.with_columns(**derived | (offline_only or {})).drop("luck")
    return skewcheck.check(serving, offline, key=["request", "item"], time="ts", entities=["user"], **rules)


def faults(result):
    return sorted(finding.features for finding in result.findings if finding.id.startswith("feature/"))


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_derived_feature_inherits_the_fault_of_its_input(formula):
    result = check({"price": on(pl.col("item") % 2 == 0, price * 100, price)}, {"a": FORMULAS[formula]})
    (finding,) = result.findings
    assert (finding.id, finding.features) == ("feature/price", ["price", "a"])
    assert finding.summary.startswith("price is 100 times larger in serving") and "a inherits it" in finding.summary
    assert (kinds(result.feature("a")), result.feature("a").causes[0].columns) == (["inherited"], ["price"])


def test_a_chain_of_features_is_one_fault():
    derived = {"a": price * qty, "b": (price * qty).log1p(), "c": (price * qty).log1p() > 4}
    assert faults(check({"price": price + 7.5}, derived)) == [["price", "a", "b", "c"]]


def test_a_feature_with_its_own_bug_does_not_inherit():
    result = check({"price": price * 100}, {"a": price.log10()}, offline_only={"a": price.log()})
    assert faults(result) == [["a"], ["price"]]


def test_features_that_are_only_missing_together_are_peers():
    lost = {name: on(some(), None, pl.col(name)) for name in ("price", "views")}
    result = check(lost, {"a": price * (views + 1)})
    assert ([sorted(features) for features in faults(result)], kinds(result.feature("a"))) == (
        [["a", "price", "views"]],
        ["missing"],
    )


def test_unrelated_features_that_are_wrong_everywhere_are_two_faults():
    noise = pl.int_range(pl.len()).hash(3).mod(1000) / 100 + 1
    assert faults(check({"price": price + noise, "score_a": pl.col("score_a") * noise}, {})) == [["price"], ["score_a"]]


def test_a_feature_of_two_wrong_inputs_is_in_both_findings():
    bugs = {"price": on(some(), price * 100, price), "views": on(after(18), views + 5, views)}
    assert faults(check(bugs, {"a": price / (views + 1)})) == [["price", "a"], ["views", "a"]]


def test_a_feature_with_two_faults_of_its_own_is_in_two_findings():
    served = on(pl.col("platform") == "ios", price * 100, on(some(0.1), 0.0, price))
    scaled, defaulted = check({"price": served}, {}).findings
    assert (scaled.id, defaulted.id) == ("feature/price", "feature/price/2")
    assert "100 times larger in serving on platform ios" in scaled.summary
    assert "falls back to 0" in defaulted.summary and "100 times" not in defaulted.summary


def test_one_hot_columns_inherit_from_their_category():
    derived = {name: pl.col("country") == name.upper() for name in ("de", "fr", "us")}
    served = on(some(), pl.col("country").str.to_lowercase(), pl.col("country"))
    assert faults(check({"country": served}, derived)) == [["country", "de", "fr", "us"]]


def test_a_one_hot_group_is_one_fault_without_its_category():
    derived = {f"in_{name}": (pl.col("country") == name).cast(pl.Int64) for name in ("DE", "FR", "US")}
    served = pl.col("country").replace({"DE": "FR", "FR": "US", "US": "DE"})
    (features,) = faults(check({"country": served}, derived, ignore="country"))
    assert sorted(features) == list(derived)


def test_a_similarity_inherits_from_its_vector():
    vectors = {
        name: pl.Series(np.random.default_rng(seed).normal(size=(len(BASE), 4)).tolist())
        for seed, name in enumerate("uv")
    }
    offline = BASE.select("request", "item").with_columns(**vectors)
    serving = offline.with_columns(pl.col("u").list.reverse())
    sides = (side.with_columns(a=(pl.col("u") * pl.col("v")).list.sum()) for side in (serving, offline))
    assert faults(skewcheck.check(*sides, key=["request", "item"])) == [["u", "a"]]


def test_declared_lineage_stands_where_no_formula_is_found():
    bugs, derived = {"price": on(some(), price * 100, price)}, {"a": (price * qty).sin() + views}
    assert kinds(check(bugs, derived).feature("a")) == ["unexplained"]
    result = check(bugs, derived, features={"a": {"derived_from": ["price", "qty", "views"]}})
    assert (faults(result), kinds(result.feature("a"))) == ([["price", "a"]], ["inherited"])


def test_declared_lineage_must_name_columns():
    with pytest.raises(skewcheck.SkewcheckError, match=r"derived_from.*prize.*price"):
        check({}, {"a": price * 2}, features={"a": {"derived_from": ["prize"]}})


def test_lost_events_are_one_fault_in_every_window_over_them():
    random = np.random.default_rng(0)
    amounts, ages = random.lognormal(3, 1, (len(BASE), 6)).round(2), random.random((len(BASE), 6)) * 30

    def aggregates(kept):
        sums = {f"spend_{days}d": (amounts * kept * (ages < days)).sum(axis=1) for days in (7, 30)}
        return BASE.select("request", "item").with_columns(**sums, orders_30d=kept.sum(axis=1))

    exists = random.random(amounts.shape) < 0.7
    result = skewcheck.check(
        aggregates(exists & (random.random(amounts.shape) > 0.05)), aggregates(exists), key=["request", "item"]
    )
    assert [sorted(features) for features in faults(result)] == [["orders_30d", "spend_30d", "spend_7d"]]


def test_a_fault_is_priced_as_fixing_its_root_would_be():
    from sklearn.metrics import roc_auc_score

    def score(rows):
        return rows["a"].log() + rows["price"].log() + 3 * rows["score_a"]

    derived = {"a": price * qty}
    true = BASE.with_columns(**derived)
    label = (score(true).to_numpy() + np.random.default_rng(1).normal(0, 2, len(BASE)) > 8).astype(int)
    bug = {"price": on(some(), price * 100, price)}
    model = {"python": score, "frame": "polars"}
    (finding,) = [
        f
        for f in check(
            bug, derived | {"y": pl.Series(label)}, impact={"label": "y", "model": model, "metric": "auc"}
        ).findings
        if f.features
    ]
    served = BASE.with_columns(**bug).with_columns(**derived)
    gain = roc_auc_score(label, score(true)) - roc_auc_score(label, score(served))
    assert finding.fix_gain == pytest.approx(gain) and finding.effect == pytest.approx(-gain)
    assert f"A fix raises AUC by {gain:.2g}" in finding.summary


def rows_of_two_inputs():
    random = np.random.default_rng(1)
    columns = {"price": random.uniform(1, 90, 1500).round(2), "qty": random.integers(1, 9, 1500)}
    columns |= {"host": random.choice(list("abcd"), 1500), "noise": random.uniform(0, 500, 1500)}
    return pl.DataFrame(columns).with_row_index("id")


def test_a_fault_is_not_placed_where_another_leaves_no_row_right():
    offline = rows_of_two_inputs()
    on_host = pl.when(pl.col("host") == "a").then(price * 100).otherwise(price)
    serving = offline.with_columns(price=pl.when(pl.col("id") % 10 == 0).then(0).otherwise(on_host))
    result = skewcheck.check(serving, offline, key="id")
    places = {fault.kinds[0]: [slice_.where for slice_ in fault.slices] for fault in result.faults}
    assert places == {"scale": [{"host": "a"}], "default": []}


def test_a_features_own_fault_is_not_lost_under_a_larger_inherited_one():
    offline = rows_of_two_inputs().with_columns(total=price * qty)
    serving = offline.with_columns(price=pl.when(pl.col("host") != "a").then(price * 100).otherwise(price))
    serving = serving.with_columns(total=pl.when(pl.col("id") % 12 == 0).then("noise").otherwise(price * qty))
    assert faults(skewcheck.check(serving, offline, key="id")) == [["price", "total"], ["total"]]


def test_a_feature_named_for_an_axis_is_not_taken_for_a_product():
    offline = rows_of_two_inputs().select("id", speed_x=pl.col("noise"))
    serving = offline.with_columns(pl.col("speed_x") * 100)
    sides = (side.with_columns(energy=pl.col("speed_x") ** 2) for side in (serving, offline))
    assert faults(skewcheck.check(*sides, key="id")) == [["speed_x", "energy"]]
