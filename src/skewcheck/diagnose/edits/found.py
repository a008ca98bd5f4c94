"""What the search for edits returns. Importing this does not load sqlglot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from skewcheck.diagnose.causes.base import Detector, Fit
from skewcheck.result.edit import Edit, EditSearch


class Effort(NamedTuple):
    """How far to search. A trial is one run of the query, narrowed to one feature and about a hundred rows."""

    trials: int
    # How many times the usual rows, numbers to tune and pairs of edits to take.
    breadth: int


USUAL, DEEP = Effort(5000, 1), Effort(50_000, 4)

_ADVICE = "Decide which side is right, and change the other."
LOGIC = Detector("logic", lambda _: None, "is computed differently", _ADVICE)
# The same, where offline sees events that serving does not yet have. It is a leak if the labels say so.
SEES_AHEAD = LOGIC._replace(plain="counts later events offline")
_STALE = Detector("stale", lambda _: None, "is stale", "Look at how often the online store is refreshed.")
# Differences in how one value is written, for which a cause such as `scale` or `default` may be the better name.
_COSMETIC = ("scale", "clip", "nulls", "constant", "column", "zone", "function", "integer_division")


class Explained(NamedTuple):
    """How much of one feature an edit explains."""

    # Of its wrong values, on requests that the search never saw.
    share: float
    # For each row of the sample: whether the edits that the feature needs give its wrong value, and whether they
    # would change it if they applied everywhere.
    rows: np.ndarray
    exposed: np.ndarray


@dataclass(frozen=True)
class FoundEdit:
    edit: Edit
    kind: Literal["logic", "stale", "leak"]
    # The feature that it was found on comes first. A feature with two bugs is in two edits.
    features: Mapping[str, Explained]

    @property
    def is_cosmetic(self) -> bool:
        return self.edit.difference is not None and self.edit.difference.kind in _COSMETIC

    def as_cause(self, feature: str) -> tuple[Detector, Fit]:
        detector = {"logic": LOGIC, "leak": SEES_AHEAD, "stale": _STALE}[self.kind]
        explained, difference = self.features[feature], self.edit.difference
        lag = difference.seconds if difference and difference.kind == "lag" else None
        parameters = {"lag_seconds": lag, "side": "serving" if lag > 0 else "offline"} if lag else {}
        summary = "A change to the offline SQL gives the served values"
        return detector, Fit(explained.rows, detector.plain, summary, parameters, explained.exposed)


@dataclass(frozen=True)
class FoundEdits:
    edits: Sequence[FoundEdit] = ()
    search: EditSearch = field(default_factory=EditSearch)

    def of(self, feature: str) -> list[FoundEdit]:
        """Returns the edits that a feature needs, the one that explains the most first."""
        own = (found for found in self.edits if feature in found.features)
        return sorted(own, key=lambda found: -found.features[feature].share)
