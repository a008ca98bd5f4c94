"""Distances over shared and own cells, against SciPy on the two whole sides."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from skewcheck.compare.distances import distances
from skewcheck.compare.tally import Tally
from skewcheck.engine.types import NUMBER


@pytest.fixture
def way():
    """No check is run here."""


def test_any_split_into_shared_and_own_cells_gives_scipys_distances():
    r = np.random.default_rng(0)
    makers = [r.normal, lambda size: r.integers(0, 6, size) * 1.0, lambda size: 1.7e9 + r.lognormal(0, 3, size)]
    makers.append(lambda size: r.choice([-1e30, 1e30, 0.5, 1, 2, 3], size, p=[0.02, 0.02, 0.24, 0.24, 0.24, 0.24]))
    for case in range(800):
        shared, offline, serving = (makers[case // 2 % 4](size=r.choice([0, 1, 2, 9, 300])) for _ in range(3))
        sides = [np.concatenate([shared, own]) for own in (offline, serving)]
        if not all(map(len, sides)):
            continue
        cells = pl.Series("value", shared)
        counted = Tally.of_counts(cells.value_counts(name="n")) if case % 2 else Tally.of(cells)
        found = distances(NUMBER, Tally.of(pl.Series(offline)), Tally.of(pl.Series(serving)), counted)
        points = np.concatenate(sides)
        cdfs = [stats.ecdf(side).cdf.evaluate(points) for side in sides]
        assert found.ks == pytest.approx(np.abs(cdfs[0] - cdfs[1]).max(), abs=1e-12), case
        assert found.wasserstein == pytest.approx(stats.wasserstein_distance(*sides), rel=1e-9, abs=1e-12), case
        whole = distances(NUMBER, *(Tally.of(pl.Series(side)) for side in sides))
        assert (found.psi, found.js) == pytest.approx((whole.psi, whole.js)), case
