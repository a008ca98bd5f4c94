"""The offline SQL at earlier moments, narrowed so that the lag sweep can afford many of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from sqlglot import exp

from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.edits.candidates import interval
from skewcheck.diagnose.edits.text import HOLE, NotLocatedError, Patch
from skewcheck.diagnose.edits.trials import NotNarrowedError, Outcomes, Workspace, narrowed, workspace
from skewcheck.diagnose.sql_lineage import REQUESTS, lineage_of


@contextmanager
def lagged(
    comparison: Comparison, features: Sequence[str], rows: np.ndarray
) -> Iterator[Callable[[Sequence[float]], list[Outcomes]] | None]:
    """Yields a function from lags to the features on these whole requests, or None if the query cannot be narrowed."""
    lineage, run = lineage_of(comparison), None
    with ExitStack() as cleanup:
        if lineage and all(map(lineage.has, features)):
            space = cleanup.enter_context(workspace(comparison, lineage, math.inf))
            with suppress(NotNarrowedError, NotLocatedError):
                trials = cleanup.enter_context(narrowed(space, features, rows, len(features)))

                def at_lags(lags: Sequence[float]) -> list[Outcomes]:
                    return trials.run([_earlier(space, features, lag) for lag in lags])

                run = at_lags if at_lags([1])[0] else None
        yield run


def _earlier(space: Workspace, features: Sequence[str], seconds: float) -> list[Patch]:
    if not seconds:
        return []
    rules, quote = space.comparison.rules, space.comparison.engine.dialect.quote

    def moved(names: Sequence[str], sign: str) -> str:
        shifted = f"{quote(str(rules.time))} {sign} {interval(abs(seconds))} as {quote(str(rules.time))}"
        return ", ".join(shifted if name == rules.time else quote(name) for name in names)

    back, forth = ("-", "+") if seconds > 0 else ("+", "-")
    selects = space.lineage.tree.find_all(exp.Select)
    tables = [r.node for select in selects for r in space.lineage.relations(select) if r.table == REQUESTS]
    requests = f"(select {moved(space.query.request_columns, back)} from {HOLE})"
    # A time that is part of the key must come out as it went in.
    outer = f"select {moved([*rules.key, *features], forth)} from (\n{HOLE}\n) t"
    end = min(len(space.text.text), len(space.query.statement(space.text.text)))
    return [Patch(0, end, outer), *(patch for table in tables for patch in space.text.replace_table(table, requests))]
