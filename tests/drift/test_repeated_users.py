"""Rows that repeat for each user count as fewer, and no real fault may hide behind that."""

import numpy as np
import polars as pl
import pytest

import skewcheck

WORDS = np.array([f"{first}{second}town" for first in "ABCDEFGHIJKL" for second in "abcdefghij"])


def users(random, count, each, first=0):
    """Twelve features of a user, and two of a row."""
    user = np.repeat(np.arange(count), each)
    columns = {f"number{i}": random.lognormal(size=count)[user] for i in range(4)}
    columns |= {f"count{i}": random.poisson(4, count)[user] for i in range(4)}
    columns |= {f"kind{i}": WORDS[random.integers(6, size=count)][user] for i in range(4)}
    rows = {"price": random.lognormal(size=len(user)), "slot": random.integers(3, size=len(user))}
    return pl.DataFrame(columns | rows | {"who": user + first})


def sides(seed, count=60, each=50):
    random = np.random.default_rng(seed)
    return users(random, count, each, first=count), users(random, count, each)


def failing(*frames, **rules):
    return {feature.name for feature in skewcheck.check(*frames, **rules).features if feature.status == "fail"}


SHAPES = {
    "declared": (lambda frame: frame, ["who"]),
    "named like an id": (lambda frame: frame.rename({"who": "user_id"}), []),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_effective_size_is_the_users_for_their_features_and_the_rows_for_others(shape):
    cut, entities = SHAPES[shape]
    for seed in range(3):
        result = skewcheck.check(*map(cut, sides(seed)), entities=entities)
        assert result.status == "pass"
        assert result.feature("count0").drift.effective_rows == pytest.approx(60, rel=0.2)
        assert result.feature("slot").drift.effective_rows > 1000


@pytest.mark.parametrize("shape", SHAPES)
def test_faults_do_not_hide_among_repeated_users(shape):
    cut, entities = SHAPES[shape]
    serving, offline = map(cut, sides(4))
    serving = serving.with_columns(
        pl.col("number0", "count0") * 100, pl.col("kind0").str.to_lowercase(), pl.col("price") * 1.4
    )
    assert failing(serving, offline, entities=entities) == {"number0", "count0", "kind0", "price"}


def test_one_busy_user_is_not_a_default():
    serving, offline = sides(6, 3000, 1)
    busy = serving[[0] * 60].with_columns(pl.lit(None, float).alias("number0"))
    assert failing(pl.concat([serving, busy]), offline, entities=["who"]) == set()


@pytest.mark.parametrize("values", [2, 5, 30, 120])
@pytest.mark.parametrize("entities", [[], ["shop"]])
def test_a_catalogue_that_is_recoded_or_rescaled_does_not_explain_itself(values, entities):
    random = np.random.default_rng(values)
    prices = random.lognormal(size=values)

    def side():
        shop = random.integers(values, size=4000)
        return pl.DataFrame({"shop": shop, "town": WORDS[shop], "price": prices[shop], "tax": prices[shop] / 5})

    serving = side().with_columns(pl.col("town").str.reverse(), pl.col("price", "tax") * 1.5)
    assert failing(serving, side(), entities=entities) == {"town", "price", "tax"}


def test_a_change_in_the_mix_of_a_category_is_not_taken_for_other_users():
    random = np.random.default_rng(8)
    rates = random.lognormal(size=8)

    def side(weights):
        country = random.choice(8, 4000, p=np.array(weights) / sum(weights))
        return pl.DataFrame({"country": WORDS[country], "currency": WORDS[country + 8], "rate": rates[country]})

    assert failing(side([6, 1, 1, 1, 1, 1, 1, 1]), side([1] * 8)) == {"country", "currency", "rate"}


def test_a_handful_of_users_decides_nothing():
    frames = (side.drop("price", "slot") for side in sides(9, 4, 300))
    with pytest.raises(skewcheck.SkewcheckError, match="count as about 4"):
        skewcheck.check(*frames, entities="who")


def baskets(random, day):
    """Each basket draws from a few of many products, and only its time tells it from the others."""
    basket = np.repeat(np.arange(300), random.geometric(0.04, 300))
    product = random.integers(1000, size=(300, 12))[basket, random.integers(12, size=len(basket))]
    names = np.char.add(WORDS[product % 100], WORDS[product // 100])
    return pl.DataFrame({"product": names, "at": pl.Series((day * 86400 + basket) * 1000).cast(pl.Datetime("ms"))})


@pytest.mark.parametrize("rules", [{}, {"time": "at"}])
def test_rows_of_one_instant_that_favour_some_of_many_categories_pass(rules):
    random = np.random.default_rng(10)
    for _ in range(3):
        assert skewcheck.check(baskets(random, 2), baskets(random, 1), **rules).status == "pass"


def test_an_ignored_user_column_still_groups_the_rows():
    frames = (side.select("count0", user_id="who") for side in sides(11))
    assert skewcheck.check(*frames, ignore="user_id").feature("count0").drift.effective_rows == pytest.approx(
        60, rel=0.1
    )


def test_a_code_of_few_values_that_only_the_log_has_does_not_group_the_rows():
    offline = pl.DataFrame({"x": np.arange(4000) % 4 + np.random.default_rng(12).normal(size=4000)})
    assert failing(offline.with_columns(pl.col("x") + 0.6, country_id=np.arange(4000) % 4), offline) == {"x"}


def test_users_that_no_column_shows_fail_with_advice_to_declare_them():
    result = skewcheck.check(*(side.drop("who") for side in sides(1)))
    assert result.status == "fail"
    assert "--entities" in result.findings[0].advice


def test_a_fault_that_busy_users_could_also_have_made_fails():
    random = np.random.default_rng(5)
    serving, offline = (pl.DataFrame({"orders": random.geometric(0.04, 15_000)}) for _ in range(2))
    rounded = pl.when(pl.int_range(pl.len()) % 3 == 0).then(pl.col("orders") // 5 * 5 + 5).otherwise("orders")
    assert failing(serving.select(orders=rounded), offline) == {"orders"}
