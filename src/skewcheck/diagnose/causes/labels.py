"""The same categories, spelt or named differently."""

from collections.abc import Callable

import numpy as np
import polars as pl

from skewcheck.compare.arrays import distinct, is_among, numbered
from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.pairs import Pairs
from skewcheck.stats.significance import UNLIKELY, binomial_llr

# Each is applied on top of those before it.
FOLDS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "Unicode form": lambda text: text.str.normalize("NFKC").str.replace_all(r"\p{Cf}", ""),
    "case": lambda text: text.str.to_uppercase().str.to_lowercase(),
    "spaces": lambda text: text.str.replace_all(r"\s+", ""),
    # A sign or a point before a digit is part of a number.
    "separators": lambda text: text.str.replace_all(r"(\w)[-_/]+|[_:,;|'\"]+|[-./]+(\D|$)", "${1}${2}"),
    "accents": lambda text: text.str.normalize("NFKD").str.replace_all(r"[\u0300-\u036f]", ""),
}
MOST_CODES = 64
_RECODED_ADVICE = "Check that both sides load the same version of the vocabulary, encoder or lookup table."


@detector(
    "text_format",
    "is formatted differently",
    "Normalise the text in one place that both pipelines use: a model takes each spelling for another category.",
    ["text"],
    is_evident=True,
)
def text_format(pairs: Pairs) -> Fit | None:
    # Folding is slow, and a feature has few distinct pairs.
    spellings = numbered(pairs.offline.codes * np.uint64(3) + pairs.serving.codes)
    rows = np.zeros(spellings.max() + 1, int)
    rows[spellings] = np.arange(len(pairs))
    offline, serving = pairs.offline.values[rows], pairs.serving.values[rows]
    hits, needed = np.zeros(len(rows), bool), []
    for name, fold in FOLDS.items():
        offline, serving = fold(offline), fold(serving)
        equal = (offline == serving).fill_null(False).to_numpy()
        if (equal & ~hits).any():
            needed.append(name)
        if (hits := hits | equal).all():
            break
    # Two codes that differ only in case may be two things, which a shuffle would now and then exchange.
    if not hits.any() or hits[spellings].mean() < 0.05:
        return None
    what = " and ".join(needed)
    marks = hits[spellings]
    return Fit(marks, f"differs in {what}", f"The sides are equal but for {what}", exposed=_same_values(pairs, marks))


def _same_values(pairs: Pairs, hits: np.ndarray) -> np.ndarray | None:
    """The rows with an offline value that the fault is seen to change, if those values are few."""
    codes = pairs.offline.codes[hits]
    return is_among(pairs.skew.offline.codes, codes) if 4 * distinct(codes) <= len(codes) else None


@detector("recoded", "is relabelled", _RECODED_ADVICE, ["text", "integer", "number"], is_pattern=True)
def recoded(pairs: Pairs) -> Fit | None:
    offline, serving = pairs.levels
    _, pair, counts = np.unique(offline * len(pairs) + serving, return_inverse=True, return_counts=True)
    usual = 2 * counts[pair]
    hits = pairs.present & (usual > np.bincount(offline)[offline]) & (usual > np.bincount(serving)[serving])
    if hits.sum() < 0.9 * pairs.present.sum() or not hits.any() or not _are_codes(pairs, hits):
        return None
    # Each label's first row proves nothing, nor does another row of the same request or entity.
    labels, vocabulary = distinct(offline[hits]), distinct(pairs.skew.offline.codes[~pairs.skew.offline.missing])
    sources = [pairs.requests, *(codes[pairs.rows] for codes in pairs.context.clusters[1:])]
    repeats = min(distinct(source[hits] * len(pairs) + offline[hits]) for source in sources) - labels
    is_new = not is_among(pairs.serving.codes[hits], pairs.skew.offline.codes).any()
    # Where there are only two labels, whatever is wrong with one makes it the other.
    chance = 0.1 if is_new else 1 / max(vocabulary - 1, 1)
    if binomial_llr(repeats, repeats, max(chance, 0.3)) < UNLIKELY or repeats < labels / 2:
        return None
    summary = "Each offline label is served as one other label, always the same"
    return Fit(hits, recoded.plain, summary, exposed=is_among(pairs.skew.offline.codes, pairs.offline.codes[hits]))


def _are_codes(pairs: Pairs, hits: np.ndarray) -> bool:
    """Numbers are labels only if they are few and whole, and not just one step from where they were."""
    if pairs.kind == "text":
        return True
    truth, offline, serving = pairs.skew.offline.numbers, pairs.offline.numbers[hits], pairs.serving.numbers[hits]
    truth = truth[np.isfinite(truth)]
    few = (truth == np.round(truth)).all() and (serving == np.round(serving)).all() and distinct(truth) <= MOST_CODES
    return bool(few and distinct(offline) > 1 and distinct(serving - offline) > 1)


@detector("recoded", "is inverted", "Look for a negation, or for two labels that are encoded in opposite orders.")
def inverted(pairs: Pairs) -> Fit | None:
    """With two values every fault looks like an exchange, so nearly every row must show it."""
    skew = pairs.skew
    if distinct(pairs.offline.codes[pairs.present]) != 2 or distinct(skew.offline.codes[~skew.offline.missing]) != 2:
        return None
    hits = pairs.present & is_among(pairs.serving.codes, pairs.offline.codes)
    uniform = slice(pairs.context.sample.uniform)
    within = (skew.scope & ~skew.offline.missing & ~skew.serving.missing)[uniform]
    if hits.sum() < 12 or not within.any() or skew.evidence.differs[within].mean() < 0.95:
        return None
    return Fit(hits, inverted.plain, "The two values are exchanged")
