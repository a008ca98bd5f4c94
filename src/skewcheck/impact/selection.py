"""Which requests can be measured. Both sides get the same ones, and the rest are counted by reason."""

from dataclasses import dataclass

import numpy as np

from skewcheck.impact.arrays import Flags, Floats
from skewcheck.impact.requests import Requests
from skewcheck.result.impact import LeftOut
from skewcheck.rules.impact import Task


@dataclass(frozen=True)
class Selection:
    """Flags per row, the same throughout a request."""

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
    missing = np.isnan(scores)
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
