import numpy as np
import pytest
from scipy import stats

from skewcheck.drift.p_values import chi_square_tail, ks_p_value, mix_p_value, share_p_value


@pytest.mark.parametrize("freedom", [1, 2, 3, 10, 63, 1000])
def test_chi_square_tail_agrees_with_scipy(freedom):
    for tail in (0.9, 0.3, 1e-3, 1e-12):
        assert chi_square_tail(stats.chi2.isf(tail, freedom), freedom) == pytest.approx(tail, rel=1e-8)


@pytest.mark.parametrize("sizes", [(5, 5), (20, 20), (300, 300), (8, 40), (30, 400), (400, 1600)])
def test_ks_p_value_is_scipys_for_equal_sides_and_never_much_below_it(sizes):
    random = np.random.default_rng(0)
    for shift in (0, 0.1, 0.3, 0.6, 1, 2, 9):
        exact = stats.ks_2samp(random.normal(size=sizes[0]), random.normal(shift, size=sizes[1]), method="exact")
        ours = ks_p_value(exact.statistic, sizes)
        if sizes[0] == sizes[1]:
            assert ours == pytest.approx(exact.pvalue, rel=1e-6)
        elif exact.pvalue > 1e-8:
            assert ours > exact.pvalue / 2


def test_share_p_value_agrees_with_scipy_and_is_near_fishers():
    random = np.random.default_rng(1)
    for _ in range(200):
        sizes = random.choice([20, 50, 1000, 20_000], 2)
        hits = random.binomial(sizes, random.choice([0.001, 0.02, 0.1, 0.5], 2))
        table = np.array([hits, sizes - hits]).T
        ours = share_p_value(tuple(hits / sizes), tuple(sizes))
        if not hits.any():
            assert ours == 1
            continue
        assert ours == pytest.approx(stats.chi2_contingency(table, lambda_="log-likelihood").pvalue, rel=1e-5, abs=1e-6)
        if (exact := stats.fisher_exact(table).pvalue) > 1e-8:
            assert ours > exact / 2


def test_mix_p_value_agrees_with_scipy():
    table = np.array([[30, 50, 20, 100], [90, 70, 60, 180]])
    sizes = table.sum(axis=1)
    assert mix_p_value(table / sizes[:, None], tuple(sizes)) == pytest.approx(stats.chi2_contingency(table).pvalue)
