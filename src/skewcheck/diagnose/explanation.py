"""Assigning each of a feature's mismatches to the cause that fits it."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from skewcheck.compare.arrays import is_among
from skewcheck.compare.charts import spread_over
from skewcheck.diagnose.causes import DETECTORS
from skewcheck.diagnose.causes.base import Detector, Fit
from skewcheck.diagnose.causes.constant import filled_offline, missing, stuck_flag
from skewcheck.diagnose.causes.labels import inverted
from skewcheck.diagnose.causes.leak import WEAK_LOOKALIKES, correlates_with_label, could_be_a_leak, leak, leak_fit
from skewcheck.diagnose.causes.lists import few_slots
from skewcheck.diagnose.causes.unexplained import UNEXPLAINED, unexplained
from skewcheck.diagnose.edits.found import SEES_AHEAD
from skewcheck.diagnose.pairs import FeatureSkew, Pairs
from skewcheck.result.diagnosis import Cause, CauseKind

MOST_CAUSES = 5
# A cause that explains only some mismatches needs this share of them, this many, and this many independent ones.
LEAST_SHARE, FEWEST_ROWS, FEWEST_TRIALS = 0.05, 6, 4
# Any fault gives a few rows that look like these.
COINCIDENCES = ("clipped", "swapped", "misaligned", "recoded", "offset")
# A more specific cause is named in place of another when it fits this share of the other's rows.
SAME_ROWS = 0.97


class FittedCause(NamedTuple):
    detector: Detector
    fit: Fit
    pairs: Pairs

    @property
    def could_be_late(self) -> bool:
        """Whether a delay could give this cause: a late count is mostly off by one, and a late flag not set yet."""
        kind = self.detector.kind
        return (
            kind == "stale"
            or self.fit.parameters.get("offset") in (1, -1)
            or (kind == "default" and self.pairs.skew.is_flag)
        )


class Explanation:
    def __init__(self, skew: FeatureSkew, known: Sequence[tuple[Detector, Fit]] = ()) -> None:
        """`known` are causes that were found from several features at once. Their `hits` are over the whole sample."""
        self.skew, self.fitted, self.rest = skew, list[FittedCause](), skew.pairs()
        self._may_leak = False
        for detector, fit in known:
            if (hits := fit.hits[self.rest.rows]).any():
                self._assign(detector, fit._replace(hits=hits))
        while len(self.rest) and len(self.fitted) < MOST_CAUSES:
            if found := _best_rule(self.rest):
                self._assign(*found)
            elif not self._explain_slots():
                if not (found := _first_pattern(self.rest)):
                    break
                self._assign(*found)
        self._drop_minor_coincidences()

    @property
    def exact_share(self) -> float:
        """The share of the mismatches that obey a rule row by row."""
        ruled = (found for found in self.fitted if not (found.detector.is_pattern or found.could_be_late))
        return sum(len(found.pairs) for found in ruled) / self.rest.total

    @property
    def is_leak(self) -> bool:
        return any(found.detector is leak for found in self.fitted)

    @property
    def strata(self) -> np.ndarray | None:
        """Groups of rows on which a fault shows about as readily, where `exposed` cannot tell."""
        labels = self.skew.context.labels if self.is_leak else None
        if labels is not None:
            return np.asarray(np.nan_to_num(labels, nan=2), int)
        if self._is_only_late and self.skew.lag and not self.skew.lag.varies:
            return None
        vague = sum(
            len(found.pairs)
            for found in self.fitted
            if found.detector.is_pattern or found.detector.kind in ("stale", "inherited")
        )
        return self.skew.bands if vague + len(self.rest) > 0.1 * self.rest.total else None

    @property
    def exposed(self) -> np.ndarray:
        """The rows of the sample on which any of its faults would show."""
        # A little noise, which can show anywhere, does not widen the rows of the main fault.
        main = [found for found in self.fitted if len(found.pairs) > LEAST_SHARE * self.rest.total]
        masks = [found.fit.exposed for found in main if found.fit.exposed is not None]
        # What a lag leaves over is mostly rows that are late by a little more or less.
        is_partial = len(self.rest) > LEAST_SHARE * self.rest.total and not self._is_only_late
        if is_partial or not main or len(masks) < len(main):
            # A flag that errs one way can only be wrong where offline has the other value.
            offline = self.skew.offline.codes
            return is_among(offline, offline[self.skew.is_wrong]) if self.skew.is_flag else np.ones(len(offline), bool)
        return reduce(np.logical_or, masks, self.skew.is_wrong)

    @property
    def _is_only_late(self) -> bool:
        return len(self.fitted) == 1 and "lag_seconds" in self.fitted[0].fit.parameters

    @property
    def other_columns(self) -> list[str]:
        """The columns whose values the feature was seen to hold."""
        return [found.fit.parameters["column"] for found in self.fitted if "column" in found.fit.parameters]

    def refine_within(self, scope: np.ndarray) -> None:
        """Tries the causes that can only be judged within the feature's slices and period."""
        self.skew.scope = scope
        for detector in (inverted, stuck_flag):
            if len(self.rest) and (fit := detector.find(self.rest)):
                self._assign(detector, fit)
        for place, found in enumerate(self.fitted):
            if found.detector is missing and (fit := filled_offline.find(found.pairs)):
                self.fitted[place] = FittedCause(filled_offline, fit, found.pairs)
        for place, found in enumerate(self.fitted):
            if (could_be_a_leak(found.detector) or found.detector is SEES_AHEAD) and (fit := leak.find(found.pairs)):
                self.fitted[place] = FittedCause(leak, fit, found.pairs)
        if len(self.rest) and (fit := leak.find(self.rest)):
            self._assign(leak, fit)
        self._drop_weak_lookalikes()

    def _drop_weak_lookalikes(self) -> None:
        """Drops `offset` and `window` when the difference correlates with the label, even weakly."""
        weak = [found for found in self.fitted if found.detector.kind in WEAK_LOOKALIKES]
        if self.skew.context.labels is None or not (weak or len(self.rest)):
            return
        pool = self._rest_with(weak)
        if correlates_with_label(pool):
            self.fitted = [found for found in self.fitted if found.detector.kind not in WEAK_LOOKALIKES]
            self.rest, self._may_leak = pool, True
            if self.is_leak or leak.find(pool):
                self._assign(leak, leak_fit(pool))

    def causes(self, sensitive: bool) -> list[Cause]:
        """Returns the causes, the largest share first, except that a leak leads."""
        merged: dict[str, tuple[FittedCause, list[np.ndarray]]] = {}
        for found in self.fitted:
            merged.setdefault(found.fit.summary, (found, []))[1].append(found.pairs.rows)
        causes = []
        for found, parts in merged.values():
            detector, fit = found.detector, found.fit
            headline, summary = (detector.plain, f"It {detector.plain}") if sensitive else (fit.headline, fit.summary)
            advice = fit.advice or detector.advice
            cause = Cause(
                kind=detector.kind, share=0, summary=summary, headline=headline, advice=advice, **fit.parameters
            )
            causes.append(self._with_rows(cause, np.concatenate(parts)))
        if len(self.rest):
            causes.append(self._with_rows(unexplained(self.rest, self._may_leak, sensitive), self.rest.rows))
        return sorted(causes, key=lambda cause: (cause.kind != "leak", -cause.share))

    def rows_by_kind(self) -> dict[CauseKind, np.ndarray]:
        """Returns the rows of the sample that each kind of cause was given."""
        by_kind: dict[CauseKind, list[np.ndarray]] = {"unexplained": [self.rest.rows]} if len(self.rest) else {}
        for found in self.fitted:
            by_kind.setdefault(found.detector.kind, []).append(found.pairs.rows)
        return {kind: np.concatenate(rows) for kind, rows in by_kind.items()}

    def _explain_slots(self) -> bool:
        """Where only a few slots of a vector differ, diagnoses each as a scalar feature. Returns whether it did."""
        if self.rest.kind != "list" or not (slots := few_slots(self.rest)):
            return False
        rows = self.rest.rows
        # A row on which several slots differ counts for one of them, so that the shares sum to 1.
        turns = np.cumsum(list(slots.values()), axis=0)
        chosen = turns == 1 + np.arange(len(rows)) % np.maximum(turns[-1], 1)
        for (slot, differs), is_chosen in zip(slots.items(), chosen, strict=True):
            scalar = Explanation(self.skew.in_slot(slot, rows[differs]))
            parts = [*scalar.fitted, FittedCause(UNEXPLAINED, Fit(differs, "", "No known cause fits"), scalar.rest)]
            for detector, fit, pairs in parts:
                if (hits := is_among(self.rest.rows, np.intersect1d(pairs.rows, rows[is_chosen]))).any():
                    in_slot = fit._replace(
                        hits=hits,
                        headline=f"has a slot ({slot}) that {fit.headline or 'differs'}",
                        summary=f"In slot {slot}, counting from 0: {fit.summary[0].lower()}{fit.summary[1:]}",
                        parameters={**fit.parameters, "slots": [slot]},
                    )
                    self._assign(detector, in_slot)
        return len(self.rest) < len(rows)

    def _drop_minor_coincidences(self) -> None:
        """Leaves unexplained the few rows that happen to fit a cause, where most rows fit none."""
        minor = [f for f in self.fitted if f.detector.kind in COINCIDENCES and 2 * len(f.pairs) < len(self.rest)]
        self.fitted = [found for found in self.fitted if not any(found is other for other in minor)]
        self.rest = self._rest_with(minor)

    def _rest_with(self, causes: Sequence[FittedCause]) -> Pairs:
        rows = np.sort(np.concatenate([self.rest.rows, *(found.pairs.rows for found in causes)]))
        return Pairs(self.skew, rows, self.rest.total)

    def _assign(self, detector: Detector, fit: Fit) -> None:
        self.fitted.append(FittedCause(detector, fit, self.rest.only(fit.hits)))
        self.rest = self.rest.only(~fit.hits)

    def _with_rows(self, cause: Cause, rows: np.ndarray) -> Cause:
        context = self.skew.context
        cause.share = len(rows) / self.rest.total
        shown = spread_over(rows, min(context.rules.examples, 3))
        cause.examples = context.sample.examples(self.skew.name, shown, context.comparison.shown_key)
        return cause


def _tried(detector: Detector, pairs: Pairs) -> Fit | None:
    if detector.types is not None and pairs.kind not in detector.types:
        return None
    least = 1 if detector.is_evident else min(max(FEWEST_ROWS, LEAST_SHARE * pairs.total), pairs.total)
    fit = detector.find(pairs) if len(pairs) >= least else None
    # A filled gap is as evident as the gap, which would otherwise take its rows.
    if fit and detector.kind == "default" and (fit.hits <= ~pairs.present).all():
        least = 1
    if not fit or fit.hits.sum() < least:
        return None
    if least == 1 or fit.hits.sum() == pairs.total:
        return fit
    # One busy entity or one long request repeats its own accident on many rows.
    return fit if pairs.trials(fit.hits) >= FEWEST_TRIALS or (fit.hits.all() and detector.kind == "default") else None


def _best_rule(pairs: Pairs) -> tuple[Detector, Fit] | None:
    """Returns the rule that fits the most rows, unless more specific ones fit the same rows between them."""
    fits: list[tuple[Detector, Fit]] = []
    for detector in DETECTORS:
        if not detector.is_pattern and (fit := _tried(detector, pairs)):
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
    tried = ((detector, _tried(detector, pairs)) for detector in DETECTORS if detector.is_pattern)
    return next(((detector, fit) for detector, fit in tried if fit), None)
