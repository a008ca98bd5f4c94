"""A bounded sample of whole requests, with both sides of each row next to each other."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import polars as pl

from skewcheck.compare.arrays import run_starts
from skewcheck.impact.arrays import Flags, Floats, Ints, run_ids, sums
from skewcheck.impact.cases import Cases
from skewcheck.rules.impact import Cell, ImpactRules


@dataclass(frozen=True)
class Requests:
    """Every array and frame has an element per row, in the order of `draw`, request by request."""

    request: Ints
    """0, 1, 2, ... in ascending runs. A request logged by two variants is two; outside ranking each row is one."""
    cluster: Ints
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
    segments: dict[str, pl.Series]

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
        return int(np.count_nonzero(sums(self.request, flags, 0)))

    def speakers(self) -> Ints:
        """Where a column varies within a list, as an item's category does, the best-labelled item speaks for it."""
        listed = self.in_offline | self.in_serving
        order = np.lexsort((-np.nan_to_num(self.label), ~listed, self.request))
        return order[run_starts(self.request[order])]

    def cases(self, rules: ImpactRules, reference: Floats | None = None) -> Cases:
        return Cases(self.request, self.cluster, self.label, self.value, self.gain, reference, rules.k, rules.threshold)


def _filtered(part: Any, kept: Flags) -> Any:
    if isinstance(part, dict):
        return {name: _filtered(column, kept) for name, column in part.items()}
    if isinstance(part, pl.Series):
        return part.filter(kept)
    return None if part is None else part[kept]
