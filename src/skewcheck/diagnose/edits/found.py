"""What the search for edits returns. Importing this does not load sqlglot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from skewcheck.result.edit import Edit, EditSearch

# The default budget. A trial is one run of the query, narrowed to one feature and about a hundred rows.
TRIALS = 5000


class Explained(NamedTuple):
    """How much of one feature an edit explains."""

    # Of its wrong values, on requests that the search never saw.
    share: float
    # Rows of the sample: the wrong ones that were tried, and those of them that the edit is needed for.
    tried: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class FoundEdit:
    edit: Edit
    kind: Literal["logic", "stale", "leak"]
    # The feature that it was found on comes first. A feature with two bugs is in two edits.
    features: Mapping[str, Explained]


@dataclass(frozen=True)
class FoundEdits:
    edits: Sequence[FoundEdit] = ()
    search: EditSearch = field(default_factory=EditSearch)
