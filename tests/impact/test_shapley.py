"""Attribution against brute force: every order of the features, every row scored again each time."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest

from skewcheck.impact.shapley import Swaps, scorings_per_row, shapley


def tangled(frame):
    values = frame.to_numpy()
    return np.sin(values.prod(axis=1) * 3 + values @ np.arange(1, frame.width + 1))


class Sides:
    def __init__(self, features, rate, seed=0, rows=60):
        random = np.random.default_rng(seed)
        clean = random.random((rows, features)) + 0.5
        wrong = random.random((rows, features)) < rate
        self.offline = pl.DataFrame(clean)
        self.serving = pl.DataFrame(np.where(wrong, clean + random.random(clean.shape), clean))
        self.players = [{name: wrong[:, n]} for n, name in enumerate(self.offline.columns)]
        self.seen = []
        ends = tangled(self.offline), tangled(self.serving)
        self.swaps = Swaps(self.score, self.offline, self.serving, *ends, self.players)

    def score(self, frame):
        self.seen += frame.rows()
        return tangled(frame)

    def rescored(self, subset):
        served = [column for n, column in enumerate(self.serving) if subset >> n & 1]
        return tangled(self.offline.with_columns(served))


def worth(scores):
    return np.array([np.sort(scores)[-10:].mean()])


@pytest.mark.parametrize("seed", range(3))
def test_exact_values_equal_the_mean_over_all_orders(seed):
    sides = Sides(features=5, rate=0.4, seed=seed)
    table = [worth(sides.rescored(subset)) for subset in range(32)]
    expected = np.zeros((5, 1))
    for order in permutations(range(5)):
        subset = 0
        for player in order:
            expected[player] += (table[subset | 1 << player] - table[subset]) / 120
            subset |= 1 << player
    shares = shapley(lambda subset: worth(sides.swaps.scores(subset)), 5, max_subsets=1)
    assert shares.values == pytest.approx(expected)
    assert shares.removal == pytest.approx(np.array([table[31 ^ 1 << n] - table[31] for n in range(5)]))
    assert shares.error is None


def test_each_distinct_input_is_scored_once():
    sides = Sides(features=8, rate=0.2)
    shapley(lambda subset: worth(sides.swaps.scores(subset)), 8, max_subsets=512)
    known = {*sides.offline.rows(), *sides.serving.rows()}
    assert len(set(sides.seen) - known) == len(sides.seen)
    assert len(sides.seen) + len(known) == scorings_per_row(sides.players, 60, 512).sum()


@pytest.mark.parametrize(("features", "rate"), [(3, 0), (12, 0.7), (70, 0.12)])
def test_any_subset_in_any_order_gives_the_scores_of_rescoring(features, rate):
    sides = Sides(features, rate, rows=20)
    random = np.random.default_rng(1)
    everyone = (1 << features) - 1
    subsets = [int.from_bytes(random.bytes(9)) & everyone for _ in range(10)]
    for subset in [*subsets[:5], everyone, *subsets[5:], 0, 1]:
        assert sides.swaps.scores(subset) == pytest.approx(sides.rescored(subset))


def test_sampled_values_add_up_stay_in_budget_and_lie_within_their_error():
    # Each team earns its prize only when complete, so its members' Shapley values are equal parts of it.
    teams = {0b111: 3.0, 0b11110000: -2.0, 0b1100000000: 1.0, 0b1000011: 0.6}
    expected = [sum(prize / team.bit_count() for team, prize in teams.items() if team >> n & 1) for n in range(10)]
    asked = []

    def game(subset):
        asked.append(subset)
        return np.array([sum(prize for team, prize in teams.items() if subset & team == team)], dtype=float)

    shares = shapley(game, 10, max_subsets=512)
    assert shares.values.sum() == pytest.approx(sum(teams.values()))
    assert len(asked) <= 512
    assert 0 < shares.error.max() < 0.2
    assert (np.abs(shares.values.ravel() - expected) <= 3.5 * shares.error.ravel() + 1e-12).all()
