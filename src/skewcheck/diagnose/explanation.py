"""Sharing a feature's mismatches out among the causes that fit them."""

from dataclasses import dataclass

import numpy as np

from skewcheck.compare.charts import spread_over
from skewcheck.diagnose.causes import DETECTORS
from skewcheck.diagnose.causes.base import Detector, Fit
from skewcheck.diagnose.causes.behind import NEEDS_HISTORY
from skewcheck.diagnose.causes.labels import inverted
from skewcheck.diagnose.causes.leak import DISGUISES, leak
from skewcheck.diagnose.chance import distinct
from skewcheck.diagnose.pairs import Case, Pairs
from skewcheck.result.diagnosis import Cause

MOST_CAUSES = 5
# Unless it is evident or explains all, a cause needs this share of the mismatches, and this many.
LEAST_SHARE, FEWEST_ROWS, FEWEST_CLUSTERS = 0.05, 6, 4
# A more specific cause is named in place of another when it fits this share of the other's rows.
SAME_ROWS = 0.97


@dataclass
class Claim:
    detector: Detector
    fit: Fit
    pairs: Pairs


@dataclass
class Explanation:
    case: Case
    claims: list[Claim]
    rest: Pairs

    @classmethod
    def of(cls, case: Case) -> "Explanation":
        explanation = cls(case, [], case.pairs())
        while len(explanation.rest) and len(explanation.claims) < MOST_CAUSES:
            if not (found := _best_rule(explanation.rest) or _first_pattern(explanation.rest)):
                break
            explanation._claim(*found)
        return explanation

    @property
    def settled_share(self) -> float:
        """The share of the mismatches that obey a rule row by row."""
        # A count that is late is mostly off by one.
        late = [claim.detector.kind == "stale" or claim.fit.fitted.get("offset") in (1, -1) for claim in self.claims]
        ruled = [
            claim for claim, is_late in zip(self.claims, late, strict=True) if not (is_late or claim.detector.loose)
        ]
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
        vague = sum(len(claim.pairs) for claim in self.claims if claim.detector.loose or claim.detector.kind == "stale")
        return self.case.bands if vague + len(self.rest) > 0.1 * self.rest.total else None

    @property
    def exposed(self) -> np.ndarray:
        """The rows of the sample on which any of its faults would show."""
        masks = [claim.fit.exposed for claim in self.claims]
        if len(self.rest) > LEAST_SHARE * self.rest.total or any(mask is None for mask in masks):
            return np.ones(self.case.context.size, bool)
        return np.asarray(np.any([self.case.is_wrong, *(mask for mask in masks if mask is not None)], axis=0))

    @property
    def other_columns(self) -> list[str]:
        """The columns whose values the feature was seen to hold."""
        return [claim.fit.fitted["column"] for claim in self.claims if "column" in claim.fit.fitted]

    def settle(self, scope: np.ndarray) -> None:
        """Try the causes that can only be judged within the feature's slices and period."""
        self.case.scope = scope
        if len(self.rest) and (fit := inverted.find(self.rest)):
            self._claim(inverted, fit)
        for claim in self.claims:
            if claim.detector.kind in DISGUISES and (fit := leak.find(claim.pairs)):
                claim.detector, claim.fit = leak, fit
        if len(self.rest) and (fit := leak.find(self.rest)):
            self._claim(leak, fit)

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
            cause = Cause(kind=detector.kind, share=0, summary=summary, headline=headline, advice=advice)
            causes.append(self._with_rows(cause.model_copy(update=fit.fitted), np.concatenate(parts)))
        if len(self.rest):
            causes.append(self._with_rows(self._unexplained(), self.rest.rows))
        return sorted(causes, key=lambda cause: (cause.kind != "leak", -cause.share))

    def _claim(self, detector: Detector, fit: Fit) -> None:
        self.claims.append(Claim(detector, fit, self.rest.only(fit.hits)))
        self.rest = self.rest.only(~fit.hits)

    def _with_rows(self, cause: Cause, rows: np.ndarray) -> Cause:
        context = self.case.context
        cause.share = len(rows) / self.rest.total
        shown = spread_over(rows, min(context.rules.examples, 3))
        cause.examples = context.sample.examples(self.case.name, shown, context.comparison.shown_key)
        return cause

    def _unexplained(self) -> Cause:
        summary = "No known cause fits"
        advice = "Export the rows with `skewcheck explain`, and trace one of them through both pipelines."
        if self.case.lag:
            summary += "" if self.case.lag.seconds is not None else ", nor any lag up to a week"
        elif not self.case.context.comparison.recompute and self._could_be_stale():
            summary += ". The served values are plausible ones, which is consistent with staleness"
            advice = f"It may be stale. {NEEDS_HISTORY} {advice}"
        return Cause(kind="unexplained", share=0, summary=summary, advice=advice)

    def _could_be_stale(self) -> bool:
        truth, served = self.case.offline, self.rest.serving
        if not self.case.type.ordered:
            return self.case.type.nested or bool(np.isin(served.codes, truth.codes).mean() >= 0.5)
        low, high = np.fmin.reduce(truth.numbers), np.fmax.reduce(truth.numbers)
        return bool(((served.numbers >= low - (high - low)) & (served.numbers <= high + (high - low))).mean() >= 0.8)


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
