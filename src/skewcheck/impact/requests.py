"""A bounded sample of whole requests, with both sides of each row, and which of them can be measured."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from skewcheck.compare.arrays import run_starts
from skewcheck.impact.arrays import Flags, Floats, Ints, is_missing, run_ids, sums
from skewcheck.impact.eval_set import EvalSet
from skewcheck.result.impact import LeftOut
from skewcheck.rules.impact import Cell, ImpactRules, Task


@dataclass(frozen=True)
class Requests:
    """Every array and frame has an element per row, in the order of `draw`, request by request."""

    request: Ints
    """0, 1, 2, ... in ascending runs. A request logged by two variants is two; outside ranking each row is one."""
    origin: Ints
    """The request whichever variant logged it, by which requests are counted."""
    cluster: Ints
    row_hash: Ints
    """The comparison's `ROW`."""
    draw: Floats
    """A hash of the request in [0, 1): the rows below any value are a fair sample of whole requests."""
    variant: Ints
    in_offline: Flags
    in_serving: Flags
    """A positive that the labels table knows and no list holds is on neither side."""
    label: Floats
    pending: Flags
    value: Floats
    gain: dict[Cell, Floats]
    offline_score: Floats | None
    serving_score: Floats | None
    offline: dict[str, pl.Series]
    serving: dict[str, pl.Series]
    """Model inputs. Where the sides match, both hold the offline value."""
    differs: dict[str, Flags]
    """Where a model input differs at all beyond the default tolerance, for those that do."""
    mismatches: dict[str, Flags]
    """Where each skewed feature mismatches, as its verdict counts it."""
    any_differs: Flags
    """With logged scores and no model: where any column that a model may read differs at all."""
    segments: dict[str, pl.Series]
    text: dict[str, pl.Series]
    """In classification, `label`, `offline_score` and `serving_score` as written, if they are text."""
    unreadable: frozenset[str]
    """The columns among those whose text is not all numbers, and so can only name classes."""

    def __len__(self) -> int:
        return len(self.request)

    @property
    def matched(self) -> Flags:
        return self.in_offline & self.in_serving

    def where(self, kept: Flags) -> "Requests":
        if kept.all():
            return self
        parts = {field.name: _filtered(getattr(self, field.name), kept) for field in fields(self)}
        return replace(Requests(**parts), request=run_ids(self.request[kept]))

    def any_in_request(self, flags: Flags) -> Flags:
        """For each row, whether some row of its request is flagged."""
        spread: Flags = (sums(self.request, flags, 0) > 0)[self.request]
        return spread

    def count_requests(self, flags: Flags) -> int:
        return int(np.count_nonzero(sums(self.origin, flags, 0)))

    def representatives(self) -> Ints:
        """Returns each request's best-labelled row, which decides its segment where a column varies within a list."""
        listed = self.in_offline | self.in_serving
        order = np.lexsort((-np.nan_to_num(self.label), ~listed, self.request))
        return order[run_starts(self.request[order])]

    def cases(self, rules: ImpactRules, reference: Floats | None = None) -> EvalSet:
        return EvalSet(
            self.request,
            self.cluster,
            self.label,
            self.value,
            self.gain,
            reference,
            rules.k,
            rules.threshold,
            origin=self.origin,
            variant=self.variant,
        )


def _filtered(part: Any, kept: Flags) -> Any:
    if isinstance(part, dict):
        return {name: _filtered(column, kept) for name, column in part.items()}
    if isinstance(part, pl.Series):
        return part.filter(kept)
    return part[kept] if isinstance(part, np.ndarray) else part


@dataclass(frozen=True)
class Selection:
    """The requests that are measured, on both sides, and why the rest are not. Flags are per row."""

    kept: Flags
    reasons: dict[str, Flags]

    def left_out(self, rows: Requests, among: Flags) -> LeftOut:
        return LeftOut(**{reason: rows.count_requests(flags & among) for reason, flags in self.reasons.items()})


def _first_reason(rows: Requests, reasons: dict[str, Flags]) -> Selection:
    kept, first = np.ones(len(rows), dtype=bool), {}
    for reason, flags in reasons.items():
        first[reason] = flags & kept
        kept = kept & ~flags
    return Selection(kept, first)


def _label_reasons(rows: Requests, task: Task) -> dict[str, Flags]:
    reasons = {
        "pending": rows.any_in_request(rows.pending),
        "unlabelled": ~rows.any_in_request(~np.isnan(rows.label)),
    }
    if task == "ranking":
        reasons["no_positive"] = ~rows.any_in_request(rows.label > 0)
    return reasons


def has_labels(rows: Requests, task: Task) -> Flags:
    return _first_reason(rows, _label_reasons(rows, task)).kept


def unscored(rows: Requests, scores: Floats | None, listed: Flags) -> Flags:
    """The requests in which a listed positive, or every listed item, has no score."""
    if scores is None:
        return np.zeros(len(rows), dtype=bool)
    missing = is_missing(scores)
    return rows.any_in_request(listed & missing & (rows.label > 0)) | ~rows.any_in_request(listed & ~missing)


def select(rows: Requests, task: Task, in_offline: Flags, in_serving: Flags, labelled: bool = True) -> Selection:
    """`in_offline` and `in_serving` flag the requests that are `unscored` there."""
    return _first_reason(
        rows,
        {
            **(_label_reasons(rows, task) if labelled else {}),
            "unscored": in_offline & in_serving,
            "unscored_in_serving": in_serving,
            "unscored_in_offline": in_offline,
        },
    )
