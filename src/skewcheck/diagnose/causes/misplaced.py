"""The right values in the wrong place: another column, or another row of the request."""

import math

import numpy as np

from skewcheck.compare.arrays import commonest, distinct, marked, nulls, numbered
from skewcheck.diagnose.causes.base import Fit, detector
from skewcheck.diagnose.context import digests
from skewcheck.diagnose.pairs import Pairs
from skewcheck.stats.significance import UNLIKELY, beats, binomial_llr

_PROBES = 48
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@detector(
    "swapped",
    "holds another feature's values",
    "Check the order of columns where the feature vector is built, and the names that they are logged under.",
)
def swapped(pairs: Pairs) -> Fit | None:
    known = np.flatnonzero(~nulls(pairs.serving.values))
    if len(known) < 3 or pairs.skew.slot is not None:
        return None
    names, matrix = pairs.context.alike("offline", pairs.skew.name)
    served, rows = digests(pairs.serving.values)[known], pairs.rows[known]
    own = matrix[names.index(pairs.skew.name)]
    probes = slice(None, None, max(1, len(rows) // _PROBES))
    met = (matrix[:, rows[probes]] == served[probes]) & (own[rows[probes]] != served[probes])
    # Rare values first: a column that is nearly always zero meets many zeros.
    for best in np.argsort(-met.sum(axis=1), kind="stable")[:3]:
        other = matrix[best]
        hits = (other[rows] == served) & (own[rows] != served)
        if hits.mean() < 0.05:
            continue
        # Related columns, such as a sum and a maximum, are equal on many rows offline too.
        is_related = ((own == other) & ~commonest(own) & ~pairs.skew.offline.missing).mean() >= 0.05
        if (hits.mean() >= 0.9 or not is_related) and _is_no_coincidence(pairs, hits, served, rows, other, len(names)):
            marks = np.zeros(len(pairs), bool)
            marks[known[hits]] = True
            name = names[best]
            summary = f"Serving equals the offline {name}"
            return Fit(marks, f"holds the values of {name}", summary, {"column": name}, other != own)
    return None


def _is_no_coincidence(
    pairs: Pairs, hits: np.ndarray, served: np.ndarray, rows: np.ndarray, other: np.ndarray, columns: int
) -> bool:
    values = distinct(served[hits])
    if values < 2:
        return False
    anywhere = other[: pairs.context.sample.uniform]
    chance = float(_copies(anywhere, served).mean()) / len(anywhere)
    trials = distinct(pairs.context.requests[rows])
    if binomial_llr(hits.mean() * trials, trials, chance) < UNLIKELY / 2 + math.log(columns):
        return False
    if hits.mean() >= 0.98:
        return True
    # Related columns, such as counts over two windows, often agree: so would they on another row of like value.
    rare = ~commonest(served)
    hits, served, rows, offline = hits[rare], served[rare], rows[rare], pairs.skew.offline
    order = np.argsort((offline.numbers if pairs.skew.type.ordered else offline.codes)[rows], kind="stable")
    control = marked(other[rows[np.roll(order, max(1, len(order) // 20))]] == served[order])
    return values >= 5 and beats(int(hits.sum()), int(control), len(hits), times=5)


@detector(
    "misaligned",
    "is on the wrong rows of its request",
    "Look for a batch lookup whose results are zipped with the candidates after a sort, filter or deduplication.",
)
def misaligned(pairs: Pairs) -> Fit | None:
    skew, wrong = pairs.skew, pairs.skew.evidence.wrong
    # However ranks are computed, each request holds much the same ones.
    if pairs.context.requests.max() + 1 == pairs.context.size or len(wrong) < 4 or skew.is_rank:
        return None
    requests = numbered(pairs.context.requests[wrong])
    offline, serving = skew.offline.codes[wrong], skew.serving.codes[wrong]
    ours = np.searchsorted(wrong, pairs.rows)
    # The control assigns the same pairs to random requests.
    dealt = requests[np.argsort(pairs.context.row_hashes[wrong] * _MIXER)]
    whole, whole_control = (_balanced(groups, offline, serving)[ours] for groups in (requests, dealt))
    single, single_control = (_found_within(groups, offline, serving)[ours] for groups in (requests, dealt))
    if (single & ~whole).any() and beats(int(single.sum()), int(single_control.sum()), len(ours), times=8):
        hits = single
    elif beats(int(whole.sum()), int(whole_control.sum()), len(ours), times=1.5 if whole.mean() > 0.97 else 5):
        hits = whole
    else:
        return None
    # A stale count is often what an earlier line of the same request holds, but a value is never moved twice.
    if (
        hits is single
        and whole.sum() < hits.sum() / 2
        and _is_copied(requests, offline, serving)[ours][hits].mean() > 0.1
    ):
        return None
    if distinct(pairs.requests[hits]) < 2:
        return None
    summary = "Serving has the right values on the wrong rows of a request"
    # Only a request with differing values can show it.
    everywhere = pairs.context.requests
    alike = _copies(tagged := _tagged(everywhere, skew.offline.codes), tagged)
    return Fit(hits, misaligned.plain, summary, exposed=2 * alike <= np.bincount(everywhere)[everywhere])


def _balanced(groups: np.ndarray, offline: np.ndarray, serving: np.ndarray) -> np.ndarray:
    """Whether each row's group holds the same values on both sides."""
    sums = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(sums, groups, offline - serving)
    return np.asarray(sums[groups] == 0)


def _tagged(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.asarray(codes + groups.astype(np.uint64) * _MIXER)


def _copies(among: np.ndarray, values: np.ndarray) -> np.ndarray:
    among = np.sort(among)
    return np.asarray(np.searchsorted(among, values, "right") - np.searchsorted(among, values))


def _found_within(groups: np.ndarray, offline: np.ndarray, serving: np.ndarray) -> np.ndarray:
    return _copies(_tagged(groups, offline), _tagged(groups, serving)) > 0


def _is_copied(groups: np.ndarray, offline: np.ndarray, serving: np.ndarray) -> np.ndarray:
    served = _tagged(groups, serving)
    return np.asarray(_copies(served, served) > _copies(_tagged(groups, offline), served))
