"""Sharing a feature's mismatches out among the causes that fit them."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import distinct
from skewcheck.compare.charts import spread_over
from skewcheck.diagnose.causes import DETECTORS
from skewcheck.diagnose.causes.base import Detector, Fit
from skewcheck.diagnose.causes.labels import inverted
from skewcheck.diagnose.causes.leak import DISGUISES, THIN_DISGUISES, leak, leak_fit, leans_on_the_label
from skewcheck.diagnose.causes.unexplained import unexplained
from skewcheck.diagnose.pairs import Case, Pairs
from skewcheck.result.diagnosis import Cause, CauseKind

MOST_CAUSES = 5
# Unless it is evident or explains all, a cause needs this share of the mismatches, and this many.
LEAST_SHARE, FEWEST_ROWS, FEWEST_CLUSTERS = 0.05, 6, 4
# A more specific cause is named in place of another when it fits this share of the other's rows.
SAME_ROWS = 0.97


class Claim(NamedTuple):
    detector: Detector
    fit: Fit
    pairs: Pairs

    @property
    def could_be_late(self) -> bool:
        """A count that is late is mostly off by one, and a flag that is late is mostly not set yet."""
        kind = self.detector.kind
        return (
            kind == "stale"
            or self.fit.fitted.get("offset") in (1, -1)
            or (kind == "default" and self.pairs.case.is_flag)
        )


class Explanation:
    def __init__(self, case: Case, known: Sequence[tuple[Detector, Fit]] = ()) -> None:
        """`known` are causes that were found from several features at once. Their `hits` are over the whole sample."""
        self.case, self.claims, self.rest = case, list[Claim](), case.pairs()
        self._may_leak = False
        for detector, fit in known:
            if (hits := fit.hits[self.rest.rows]).any():
                self._claim(detector, fit._replace(hits=hits))
        while len(self.rest) and len(self.claims) < MOST_CAUSES:
            if not (found := _best_rule(self.rest) or _first_pattern(self.rest)):
                break
            self._claim(*found)

    @property
    def settled_share(self) -> float:
        """The share of the mismatches that obey a rule row by row."""
        ruled = (claim for claim in self.claims if not (claim.detector.loose or claim.could_be_late))
        return sum(len(claim.pairs) for claim in ruled) / self.rest.total

    @property
    def is_leak(self) -> bool:
        return any(claim.detector is leak for claim in self.claims)

    @property
    def strata(self) -> np.ndarray | None:
        """Groups of rows on which a fault shows about as readily, where `exposed` cannot tell."""
        labels = self.case.context.labels if self.is_leak else None
        if labels is not None:
            return np.asarray(np.nan_to_num(labels, nan=2), int)
        if self._is_only_late and self.case.lag and not self.case.lag.varies:
            return None
        vague = sum(len(claim.pairs) for claim in self.claims if claim.detector.loose or claim.detector.kind == "stale")
        return self.case.bands if vague + len(self.rest) > 0.1 * self.rest.total else None

    @property
    def exposed(self) -> np.ndarray:
        """The rows of the sample on which any of its faults would show."""
        masks = [claim.fit.exposed for claim in self.claims if claim.fit.exposed is not None]
        # What a lag leaves over is mostly rows that are late by a little more or less.
        is_partial = len(self.rest) > LEAST_SHARE * self.rest.total and not self._is_only_late
        if is_partial or len(masks) < len(self.claims):
            return np.ones(self.case.context.size, bool)
        return reduce(np.logical_or, masks, self.case.is_wrong)

    @property
    def _is_only_late(self) -> bool:
        return len(self.claims) == 1 and "lag_seconds" in self.claims[0].fit.fitted

    @property
    def other_columns(self) -> list[str]:
        """The columns whose values the feature was seen to hold."""
        return [claim.fit.fitted["column"] for claim in self.claims if "column" in claim.fit.fitted]

    def settle(self, scope: np.ndarray) -> None:
        """Try the causes that can only be judged within the feature's slices and period."""
        self.case.scope = scope
        if len(self.rest) and (fit := inverted.find(self.rest)):
            self._claim(inverted, fit)
        for place, claim in enumerate(self.claims):
            if claim.detector.kind in DISGUISES and (fit := leak.find(claim.pairs)):
                self.claims[place] = Claim(leak, fit, claim.pairs)
        if len(self.rest) and (fit := leak.find(self.rest)):
            self._claim(leak, fit)
        self._doubt_thin_disguises()

    def _doubt_thin_disguises(self) -> None:
        """A leak too small or too mixed to confirm still rules out the causes that are blind to the label."""
        thin = [claim for claim in self.claims if claim.detector.kind in THIN_DISGUISES]
        if self.case.context.labels is None or not (thin or len(self.rest)):
            return
        pool = Pairs(
            self.case, np.sort(np.concatenate([self.rest.rows, *(c.pairs.rows for c in thin)])), self.rest.total
        )
        if leans_on_the_label(pool):
            self.claims = [claim for claim in self.claims if claim.detector.kind not in THIN_DISGUISES]
            self.rest, self._may_leak = pool, True
            if self.is_leak or leak.find(pool):
                self._claim(leak, leak_fit(pool))

    def causes(self, sensitive: bool) -> list[Cause]:
        """The largest share first, except that a leak leads."""
        merged: dict[str, tuple[Claim, list[np.ndarray]]] = {}
        for claim in self.claims:
            merged.setdefault(claim.fit.summary, (claim, []))[1].append(claim.pairs.rows)
        causes = []
        for claim, parts in merged.values():
            detector, fit = claim.detector, claim.fit
            headline, summary = (detector.plain, f"It {detector.plain}") if sensitive else (fit.headline, fit.summary)
            advice = fit.advice or detector.advice
            cause = Cause(kind=detector.kind, share=0, summary=summary, headline=headline, advice=advice, **fit.fitted)
            causes.append(self._with_rows(cause, np.concatenate(parts)))
        if len(self.rest):
            causes.append(self._with_rows(unexplained(self.rest, self._may_leak), self.rest.rows))
        return sorted(causes, key=lambda cause: (cause.kind != "leak", -cause.share))

    def rows_by_kind(self) -> dict[CauseKind, np.ndarray]:
        """Returns the rows of the sample that each kind of cause was given."""
        found: dict[CauseKind, list[np.ndarray]] = {"unexplained": [self.rest.rows]} if len(self.rest) else {}
        for claim in self.claims:
            found.setdefault(claim.detector.kind, []).append(claim.pairs.rows)
        return {kind: np.concatenate(rows) for kind, rows in found.items()}

    def _claim(self, detector: Detector, fit: Fit) -> None:
        self.claims.append(Claim(detector, fit, self.rest.only(fit.hits)))
        self.rest = self.rest.only(~fit.hits)

    def _with_rows(self, cause: Cause, rows: np.ndarray) -> Cause:
        context = self.case.context
        cause.share = len(rows) / self.rest.total
        shown = spread_over(rows, min(context.rules.examples, 3))
        cause.examples = context.sample.examples(self.case.name, shown, context.comparison.shown_key)
        return cause


def _tried(detector: Detector, pairs: Pairs) -> Fit | None:
    if detector.types is not None and pairs.kind not in detector.types:
        return None
    least = 1 if detector.evident else min(max(FEWEST_ROWS, LEAST_SHARE * pairs.total), pairs.total)
    fit = detector.find(pairs) if len(pairs) >= least else None
    # A filled gap is as evident as the gap, which would otherwise take its rows.
    if fit and detector.kind == "default" and (fit.hits <= ~pairs.present).all():
        least = 1
    if not fit or fit.hits.sum() < least:
        return None
    if detector.kind not in ("default", "clipped", "offset") or fit.hits.all() or least == 1:
        return fit
    # One busy entity or one long request repeats its own accident on many rows.
    rows = pairs.rows[fit.hits]
    return fit if min(distinct(cluster[rows]) for cluster in pairs.context.clusters) >= FEWEST_CLUSTERS else None


def _best_rule(pairs: Pairs) -> tuple[Detector, Fit] | None:
    """The rule that fits the most rows, unless more specific ones fit the same rows between them."""
    fits: list[tuple[Detector, Fit]] = []
    for detector in DETECTORS:
        if not detector.loose and (fit := _tried(detector, pairs)):
            fits.append((detector, fit))
            if fit.hits.all():
                break
    while fits:
        best = max(range(len(fits)), key=lambda place: fits[place][1].hits.sum())
        earlier = [fit.hits[fits[best][1].hits] for _, fit in fits[:best]]
        if not earlier or np.any(earlier, axis=0).mean() < SAME_ROWS:
            return fits[best]
        fits = fits[:best]
    return None


def _first_pattern(pairs: Pairs) -> tuple[Detector, Fit] | None:
    tried = ((detector, _tried(detector, pairs)) for detector in DETECTORS if detector.loose)
    return next(((detector, fit) for detector, fit in tried if fit), None)
