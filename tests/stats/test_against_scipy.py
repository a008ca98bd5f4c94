import numpy as np
import pytest
from scipy import stats

from skewcheck.stats.clusters import ClusterSums, design_effect_of, effective_sample_size
from skewcheck.stats.intervals import student_quantile, wilson_interval
from skewcheck.stats.significance import (
    association,
    binomial_llr,
    chi_square_tail,
    g_statistic,
    ks_p_value,
    mix_p_value,
    outlier_p_value,
    poisson_llr,
    rank_correlation,
    share_p_value,
    split_llr,
)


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


@pytest.mark.parametrize("freedom", [1, 2, 3, 5, 30, 500])
def test_student_quantile(freedom):
    assert student_quantile(0.975, freedom) == pytest.approx(stats.t.ppf(0.975, freedom))


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (1, 10), (10, 10), (37, 1000)])
def test_wilson_interval(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits / trials, trials) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("hits", "trials", "chance"), [(5, 10, 0.1), (10, 10, 0.5), (80, 1000, 0.05)])
def test_binomial_llr_is_the_likelihood_ratio_and_bounds_the_tail(hits, trials, chance):
    llr = binomial_llr(hits, trials, chance)
    assert llr == pytest.approx(np.diff(stats.binom.logpmf(hits, trials, [chance, hits / trials]))[0])
    assert stats.binom.logsf(hits - 1, trials, chance) <= -llr + 1e-9
    assert binomial_llr(trials * chance / 2, trials, chance) == 0


@pytest.mark.parametrize("count", [0, 3, 20, 70])
def test_poisson_llr(count):
    assert poisson_llr(count, 20) == pytest.approx(np.diff(stats.poisson.logpmf(count, [20, count]))[0])


def test_split_llr():
    counts, shares = [520, 300, 180], np.array([0.5, 0.3, 0.2])
    mixture = stats.dirichlet_multinomial.logpmf(counts, 100 * shares, 1000)
    assert split_llr(counts, shares, 100) == pytest.approx(mixture - stats.multinomial.logpmf(counts, 1000, shares))


def test_g_statistic_is_one_sided():
    expected = stats.chi2_contingency([[30, 70], [20, 380]], correction=False, lambda_="log-likelihood").statistic
    assert g_statistic(np.array([30, 20]), np.array([100, 400]), 50, 500) == pytest.approx([expected, 0])


def test_rank_correlation_with_ties():
    first, noise = np.random.default_rng(0).integers(5, size=(2, 200))
    assert rank_correlation(first, first + noise) == pytest.approx(stats.spearmanr(first, first + noise).statistic)


@pytest.mark.parametrize("population", [stats.pareto(0.7), stats.lognorm(1.5), stats.expon()])
def test_outlier_p_value_is_seldom_small_by_chance(population):
    draws = np.sort(population.rvs((2000, 2, 300), random_state=0))
    beyond = ((first[-30:], second[second > first[-1]]) for first, second in draws)
    p_values = np.array([outlier_p_value(tail, outliers, 1) if len(outliers) else 1 for tail, outliers in beyond])
    assert (p_values <= 0.01).mean() <= 0.015
    assert outlier_p_value(draws[0, 0, -30:], draws[0, 0, -1:] * 1e9, 1) < 1e-4


def test_rows_repeated_in_clusters_count_once():
    hits = np.repeat(np.random.default_rng(0).random(200) < 0.3, 5)
    clusters = np.arange(1000) // 5
    rows, wrong = np.bincount(clusters), np.bincount(clusters, hits)
    sums = ClusterSums(200, rows @ rows, wrong @ wrong, wrong @ rows)
    assert design_effect_of(hits - hits.mean(), [np.arange(1000), clusters]) == pytest.approx(5)
    assert effective_sample_size(hits.mean(), 1000, [sums]) == pytest.approx(200)
    assert effective_sample_size(hits.mean(), 1000, []) == 1000
    assert effective_sample_size(1, 1000, [sums]) == 200


def test_association_is_the_g_statistic_until_strata_explain_it():
    random = np.random.default_rng(0)
    strata = random.integers(2, size=4000)
    inside, hit = random.random((2, 4000)) < 0.1 + 0.6 * strata
    table = stats.contingency.crosstab(inside, hit).count
    crude = association(inside, hit, [])
    assert crude.strength == pytest.approx(stats.chi2_contingency(table, False, "log-likelihood").statistic)
    assert crude.odds_ratio == pytest.approx(stats.contingency.odds_ratio(table, kind="sample").statistic)
    assert association(inside, hit, [], strata).strength < 9
