"""Metrics of a classifier."""

import numpy as np

from skewcheck.impact.arrays import Flags, Floats, Ints, ratio
from skewcheck.impact.bootstrap import BootstrapEstimate, linearised, total, undefined
from skewcheck.impact.eval_set import Scored, expected_precision
from skewcheck.impact.metrics.base import MANY_CLASSES, metric
from skewcheck.result.impact import Confusion
from skewcheck.rules.impact import Cell

_EPSILON = float(np.finfo(np.float64).eps)


@metric("AUC", "classification", higher_is_better=True)
def auc(scored: Scored) -> BootstrapEstimate:
    levels = scored.levels
    positives, negatives = levels.positives.sum(), levels.negatives.sum()
    if not positives or not negatives:
        return undefined()
    negatives_below = 1 - (np.cumsum(levels.negatives) - levels.negatives / 2) / negatives
    positives_above = (np.cumsum(levels.positives) - levels.positives / 2) / positives
    area = float((levels.positives * negatives_below).sum() / positives)
    return levels.figure(area, (negatives_below - area) / positives, (positives_above - area) / negatives)


@metric("average precision", "classification", higher_is_better=True)
def average_precision(scored: Scored) -> BootstrapEstimate:
    levels = scored.levels
    tied, positives = levels.positives + levels.negatives, levels.positives.sum()
    if not positives:
        return undefined()
    passed, found = np.cumsum(tied), np.cumsum(levels.positives)
    at_level = expected_precision(passed - tied, tied, found - levels.positives, levels.positives)
    average = float((levels.positives * at_level).sum() / positives)
    # A row moves the precision of every positive from its own score down.
    pull = np.cumsum((levels.positives / passed)[::-1])[::-1]
    drag = np.cumsum((levels.positives * at_level / passed)[::-1])[::-1]
    return levels.figure(average, (at_level - average + pull - drag) / positives, -drag / positives)


def _true_class(scored: Scored) -> Ints:
    return (scored.cases.label if scored.scores.ndim == 2 else scored.cases.positive).astype(np.int64)


@metric("accuracy", "classification", *MANY_CLASSES, higher_is_better=True)
def accuracy(scored: Scored) -> BootstrapEstimate:
    return scored.cases.mean_of_rows((scored.predicted_class == _true_class(scored)).astype(np.float64))


@metric("macro F1", *MANY_CLASSES, higher_is_better=True)
def macro_f1(scored: Scored) -> BootstrapEstimate:
    """The mean over the classes that occur as a label or a prediction."""
    true, predicted = _true_class(scored), scored.predicted_class
    right, count = true == predicted, max(true.max(), predicted.max()) + 1
    occurrences = np.bincount(true, minlength=count) + np.bincount(predicted, minlength=count)
    weight = 1 / np.maximum(occurrences, 1) / np.count_nonzero(occurrences)
    parts = 2 * np.bincount(true[right], minlength=count) * weight
    drag = parts / np.maximum(occurrences, 1)
    influence = 2 * right * weight[true] - drag[true] - drag[predicted]
    return linearised(scored.cases.blocks, float(parts.sum()), influence)


def _are_probabilities(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


@metric("log loss", "classification", "multiclass", higher_is_better=False)
def log_loss(scored: Scored) -> BootstrapEstimate:
    if not _are_probabilities(scored.scores):
        return undefined()
    scores, true = scored.scores, _true_class(scored)
    if scores.ndim == 1:
        of_outcome = np.where(true, scores, 1 - scores)
    else:
        # A class that the model does not know has no column.
        known = true < scores.shape[1]
        of_outcome = scores[np.arange(len(true)), true * known] * known
    return scored.cases.mean_of_rows(-np.log(np.maximum(of_outcome, _EPSILON)))


@metric("Brier score", "classification", higher_is_better=False)
def brier(scored: Scored) -> BootstrapEstimate:
    if not _are_probabilities(scored.scores):
        return undefined()
    return scored.cases.mean_of_rows((scored.scores - scored.cases.positive) ** 2)


def _cells(scored: Scored) -> dict[Cell, Flags]:
    positive, chosen = scored.cases.positive, scored.decisions
    return {
        "true_positive": chosen & positive,
        "false_positive": chosen & ~positive,
        "false_negative": ~chosen & positive,
        "true_negative": ~chosen & ~positive,
    }


def _counts(scored: Scored) -> list[BootstrapEstimate]:
    return [total(scored.cases.blocks, rows) for rows in _cells(scored).values()]


@metric("precision", "classification", higher_is_better=True)
def precision(scored: Scored) -> BootstrapEstimate:
    hits, false_alarms, misses, _ = _counts(scored)
    # A side that flags none of the positives has lost them all, which must show as a gap.
    return np.where(misses > 0, np.nan_to_num(share := ratio(hits, hits + false_alarms)), share)


@metric("recall", "classification", higher_is_better=True)
def recall(scored: Scored) -> BootstrapEstimate:
    hits, _, misses, _ = _counts(scored)
    return ratio(hits, hits + misses)


@metric("F1", "classification", higher_is_better=True)
def f1(scored: Scored) -> BootstrapEstimate:
    hits, false_alarms, misses, _ = _counts(scored)
    return ratio(2 * hits, 2 * hits + false_alarms + misses)


def earnings(scored: Scored) -> Floats:
    cells = _cells(scored)
    earned: Floats = sum(
        (np.where(cells[cell], amounts, 0) for cell, amounts in scored.cases.gain.items()),
        start=np.zeros(len(scored.scores)),
    )
    return earned


@metric("gain per row", "classification", higher_is_better=True, needs=("gain", "cost"), unit="gain")
def gain(scored: Scored) -> BootstrapEstimate:
    return scored.cases.mean_of_rows(earnings(scored))


def confusion(scored: Scored, with_gain: bool = False) -> Confusion:
    counts = {str(cell): int(rows.sum()) for cell, rows in _cells(scored).items()}
    return Confusion(**counts, total_gain=float(earnings(scored).sum()) if with_gain else None)
