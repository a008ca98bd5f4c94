"""The statistics, against SciPy, a bootstrap and simulation."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from skewcheck.experiment.sequential import Sequential, Sums, split_is_off


def sums_of(orders, value):
    buyers = np.count_nonzero(orders)
    return Sums(len(orders), buyers, buyers, orders.sum(), value.sum(), orders @ orders, value @ value, value @ orders)


def converting(visitors, buyers):
    return Sums(visitors=visitors, buyers=buyers)


def test_an_interval_ends_where_the_mixture_likelihood_ratio_is_twenty():
    outcome = Sequential(0.05, 20_000).compare("conversion_rate", converting(5000, 560), converting(5000, 500))
    error = math.sqrt(0.106 * 0.894 * 2 / 5000)
    reach, prior = outcome.interval[1] - outcome.difference, error * math.sqrt(8 * 10_000 / 20_000)
    mixed, _ = integrate.quad(
        lambda lift: stats.norm.pdf(reach, lift, error) * stats.norm.pdf(lift, 0, prior), -0.2, 0.2
    )
    assert mixed / stats.norm.pdf(reach, 0, error) == pytest.approx(20)


def test_the_variance_of_order_value_is_that_of_resampled_visitors():
    random = np.random.default_rng(0)
    orders = random.poisson(random.gamma(0.3, 2, 3000)).astype(float)
    value = orders * random.lognormal(3, 0.6, 3000)
    draws = random.integers(3000, size=(1500, 3000))
    resampled = value[draws].sum(axis=1) / orders[draws].sum(axis=1)
    assert sums_of(orders, value).estimate("average_order_value")[1] / 3000 == pytest.approx(resampled.var(), rel=0.12)


def test_identical_variants_read_for_thirty_nights_are_seldom_told_apart():
    random, sequential, decided, doubted = np.random.default_rng(1), Sequential(0.05, 20_000), 0, 0
    for _ in range(400):
        visitors = random.multinomial(2000, [0.5, 0.5], 30)
        nights = np.stack([visitors, random.binomial(visitors, 0.05)], axis=2).cumsum(axis=0).tolist()
        decided += any(
            sequential.compare("conversion_rate", converting(*a), converting(*b)).direction for a, b in nights
        )
        doubted += any(split_is_off([a[0], b[0]], [0.5, 0.5]) for a, b in nights)
    assert 0 < decided <= 20
    assert doubted <= 1


def test_the_days_left_are_the_first_on_which_the_same_rates_would_decide():
    sequential = Sequential(0.05, 20_000)
    days = sequential.days_left("conversion_rate", converting(5000, 560), converting(5000, 500), 0.2)

    def decides(after):
        growth = 1 + 0.2 * after
        arms = converting(5000 * growth, 560 * growth), converting(5000 * growth, 500 * growth)
        return sequential.compare("conversion_rate", *arms).direction

    assert (decides(days - 1), decides(days)) == (0, 1)
    assert sequential.days_left("conversion_rate", converting(5000, 501), converting(5000, 500), 0.2) is None


def test_a_few_orders_give_no_interval():
    assert Sequential(0.05, 100).compare("conversion_rate", converting(300, 12), converting(300, 0)).interval is None


def test_a_split_is_off_when_the_dirichlet_multinomial_is_a_thousand_times_likelier():
    for lost in range(0, 1200, 50):
        counts = [90_000, 10_000 - lost]
        mixed = stats.dirichlet_multinomial.logpmf(counts, [90, 10], sum(counts))
        assert split_is_off(counts, [0.9, 0.1]) == (
            mixed - stats.multinomial.logpmf(counts, sum(counts), [0.9, 0.1]) > math.log(1000)
        )
    assert split_is_off(counts, [0.9, 0.1])
