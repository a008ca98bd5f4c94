"""Whether a pattern is more than chance would give."""

import math
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import marked

# A log-likelihood ratio that chance reaches about once in ten thousand tries.
UNLIKELY = 9.0
# The share of some rows that stands for all of them.
WHOLLY = 0.95


def surprise(hits: float, trials: float, chance: float) -> float:
    """Minus the log of a bound on the probability of so many hits, when each has that chance."""
    if not hits or hits <= trials * chance:
        return 0.0
    chance, share = max(chance, 1e-9), hits / trials
    misses = (trials - hits) * math.log((1 - share) / (1 - chance)) if share < 1 else 0.0
    return hits * math.log(share / chance) + misses


def beats(hits: float, control: float, trials: float, times: float = 3) -> bool:
    """Whether `hits` are clearly, and several times, more than a control scored in as many trials."""
    return hits >= times * control and surprise(hits, trials, (control + 0.5) / (trials + 1)) >= UNLIKELY


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    ranks = []
    for values in (first, second):
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((np.cumsum(counts) - counts / 2)[places] - len(values) / 2)
    spread = math.sqrt(float((ranks[0] ** 2).sum() * (ranks[1] ** 2).sum()))
    return float((ranks[0] * ranks[1]).sum()) / spread if spread else 0.0


def separation(hits: np.ndarray | float, rows: np.ndarray | float, all_hits: float, all_rows: float) -> np.ndarray:
    """The G statistic of groups against the rest; 0 for a group with no more than its share of hits."""

    def entropy(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
        counts = np.array([part, whole - part, whole], float)
        terms = counts * np.log(np.maximum(counts, 1e-9))
        return np.asarray(terms[0] + terms[1] - terms[2])

    gain = entropy(hits, rows) + entropy(all_hits - hits, all_rows - rows) - entropy(all_hits, all_rows)
    return np.where(hits * all_rows > all_hits * rows, 2 * gain, 0.0)


class Association(NamedTuple):
    # A chi-square on one degree of freedom, less what clustering and the strata account for.
    strength: float
    odds_ratio: float


def association(
    inside: np.ndarray, hit: np.ndarray, clusters: list[np.ndarray], strata: np.ndarray | None = None
) -> Association:
    """How much likelier `hit` is `inside`, within strata. Rows of one cluster are not independent."""
    crude = float(separation(marked(inside & hit), marked(inside), marked(hit), len(hit)))
    if not crude:
        return Association(0.0, 1.0)
    strata = np.zeros(len(hit), int) if strata is None else strata
    cells = np.bincount(strata * 4 + inside * 2 + hit, minlength=4 * (int(strata.max()) + 1)).reshape(-1, 4)
    neither, only_hit, only_inside, both = cells.T.astype(float)
    rows = np.maximum(cells.sum(axis=1), 1)
    # Mantel and Haenszel's pooled ratio, with half a row added to the empty corner.
    odds = (both * neither / rows).sum() / max((only_hit * only_inside / rows).sum(), 0.5 * both.sum() / len(hit) ** 2)
    inside_share, hit_share = (both + only_inside) / rows, (both + only_hit) / rows
    scores = (inside - inside_share[strata]) * (hit - hit_share[strata])
    variance = (rows * inside_share * (1 - inside_share) * hit_share * (1 - hit_share)).sum()
    if scores.sum() <= 0 or not variance:
        return Association(0.0, 1.0)
    kept = min(1.0, scores.sum() ** 2 / variance / (len(hit) * np.corrcoef(inside, hit)[0, 1] ** 2))
    design = max([1.0, *((np.bincount(cluster, scores) ** 2).sum() / (scores**2).sum() for cluster in clusters)])
    return Association(float(crude * kept / design), float(odds))
