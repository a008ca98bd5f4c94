"""The same categories, spelt or named differently."""

import json
from collections.abc import Callable

import numpy as np
import polars as pl

from skewcheck.compare.arrays import commonest, distinct, is_among, marked, numbered
from skewcheck.diagnose.causes.base import MOST_CODES, NUMERIC, Fit, detector
from skewcheck.diagnose.pairs import Pairs, names_an_aggregate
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
    hits = _equal_as_json(offline, serving)
    needed = ["JSON key order or spacing"] if hits.any() else []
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


def _equal_as_json(offline: pl.Series, serving: pl.Series) -> np.ndarray:
    def is_equal(first: str, second: str) -> bool:
        try:
            # Dumped again, since Python takes true for 1.
            return len({json.dumps(json.loads(text), sort_keys=True) for text in (first, second)}) == 1
        except (ValueError, RecursionError):
            return False

    equal = np.array((offline.str.contains(r"^\s*[\[{]") & serving.is_not_null()).fill_null(False))
    equal[equal] = [is_equal(*pair) for pair in zip(offline.filter(equal), serving.filter(equal), strict=True)]
    return equal


def _same_values(pairs: Pairs, hits: np.ndarray) -> np.ndarray | None:
    """Returns the rows with an offline value that the fault is seen to change, if those values are few."""
    codes = pairs.offline.codes[hits]
    return is_among(pairs.skew.offline.codes, codes) if 4 * distinct(codes) <= len(codes) else None


@detector("recoded", "is relabelled", _RECODED_ADVICE, ["text", *NUMERIC], is_pattern=True)
def recoded(pairs: Pairs) -> Fit | None:
    fit = _one_to_one(pairs)
    if not fit or pairs.kind == "text":
        return fit
    # A permutation of codes moves some up and some down. Counts that lose events only fall.
    gaps = (pairs.serving.numbers - pairs.offline.numbers)[fit.hits]
    return fit if gaps.min() < 0 < gaps.max() else None


@detector("recoded", recoded.plain, recoded.advice, NUMERIC)
def renumbered(pairs: Pairs) -> Fit | None:
    """Some codes change on every row and the others on none, as when an encoder is fitted again on other data."""
    skew = pairs.skew
    kept = skew.offline.codes[skew.is_right & ~skew.offline.missing]
    # The quick test comes first: nearly every other fault leaves its commonest value right on some rows.
    if marked(kept == pairs.offline.codes[commonest(pairs.offline.codes)][0]) > 0.002 * len(kept):
        return None
    if skew.is_flag or not (fit := _one_to_one(pairs)):
        return None
    moved = np.concatenate([pairs.offline.codes[fit.hits], pairs.serving.codes[fit.hits]])
    return fit if distinct(kept) > 1 and is_among(kept, moved).mean() <= 0.002 else None


def _one_to_one(pairs: Pairs) -> Fit | None:
    if pairs.kind != "text" and not _are_codes(pairs):
        return None
    offline, serving = pairs.levels
    _, pair, counts = np.unique(offline * len(pairs) + serving, return_inverse=True, return_counts=True)
    usual = 2 * counts[pair]
    hits = pairs.present & (usual > np.bincount(offline)[offline]) & (usual > np.bincount(serving)[serving])
    if hits.sum() < 0.9 * pairs.present.sum() or not hits.any():
        return None
    # A label's first row proves nothing, nor does another row of the same request or entity.
    labels, vocabulary = distinct(offline[hits]), distinct(pairs.skew.offline.codes[~pairs.skew.offline.missing])
    sources = [codes[pairs.rows][hits] for codes in pairs.context.clusters]
    trials = min(distinct(source * len(pairs) + offline[hits]) for source in sources)
    if pairs.kind != "text":
        # Text may name an entity that has few values, as an airline's name does. A number is more likely its count.
        sources = [codes[pairs.rows][hits] for codes in pairs.context.entities.values()]
        trials = min([trials, *(distinct(source * len(pairs) + offline[hits]) for source in sources)])
    repeats = trials - labels
    is_new = not is_among(pairs.serving.codes[hits], pairs.skew.offline.codes).any()
    # Where there are only two labels, whatever is wrong with one makes it the other.
    chance = 0.1 if is_new else 1 / max(vocabulary - 1, 1)
    if binomial_llr(repeats, repeats, max(chance, 0.3)) < UNLIKELY or repeats < labels / 2:
        return None
    summary = "Each offline label is served as one other label, always the same"
    return Fit(hits, recoded.plain, summary, exposed=is_among(pairs.skew.offline.codes, pairs.offline.codes[hits]))


def _are_codes(pairs: Pairs) -> bool:
    """Whether the numbers are few, whole and close together, and are neither counts nor ranks."""
    skew = pairs.skew
    if names_an_aggregate(skew.name) or (pairs.numbers.serving % 1).any() or (pairs.numbers.offline % 1).any():
        return False
    truth = skew.offline.numbers[np.isfinite(skew.offline.numbers)]
    return bool(len(truth) and np.ptp(truth) <= 4 * MOST_CODES and distinct(truth) <= MOST_CODES) and not skew.is_rank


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
