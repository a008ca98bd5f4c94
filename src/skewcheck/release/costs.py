"""What each fault costs the candidate, and how the two models would stand once some faults are fixed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from skewcheck.impact.arrays import Floats
from skewcheck.impact.attribution import EvalRows, Player, affordable_draw, all_players, cells_of, split_gap
from skewcheck.impact.metrics import Metric
from skewcheck.impact.requests import Requests, has_labels
from skewcheck.impact.scoring import Rescorer, Scores
from skewcheck.impact.shapley import Cells
from skewcheck.models import ScoringError
from skewcheck.release.comparison import ModelComparer
from skewcheck.release.scoring import ScoredModel, score_side
from skewcheck.result.gate import ModelComparison
from skewcheck.result.impact import Step


@dataclass(frozen=True)
class SkewCosts:
    """Holds the scored requests, since the faults can only be priced once they are judged."""

    comparer: ModelComparer
    metrics: Sequence[Metric]
    """The main one first."""
    candidate: ScoredModel
    active: ScoredModel | None
    in_shared_order: Callable[[Floats], Floats]
    """Puts the active model's classes in the order of both."""

    def of_players(self, given: Sequence[Player]) -> list[Step]:
        """Returns each player's share of what the served features do to the candidate's main metric."""
        rows, rules, candidate, main = self.comparer.rows, self.comparer.impact, self.candidate, self.metrics[0]
        assert candidate.model
        replay, players = Rescorer([candidate.model]), all_players(given, rows, rules.feature_groups)
        kept = has_labels(rows, rules.task) & candidate.serving.able & candidate.offline.able
        own = rows.where(kept)
        if limit := affordable_draw(own, list(cells_of(players, replay.differences(own), own).values()), rules):
            kept &= rows.draw < limit
        rows, ends = rows.where(kept), (candidate.offline.scores[kept], candidate.serving.scores[kept])
        if not (cells := cells_of(players, replay.differences(rows), rows)):
            return []
        scores, swapped, scope = Scores(*ends, *ends), list(cells.values()), EvalRows(kept[kept], rows.cases(rules))
        try:
            mix = replay.mixes(rows, scores, swapped)
            (split,) = split_gap(rows, scores, [scope], [main], mix, swapped, rules.max_subsets)
        except ScoringError:
            # A model may refuse a mix that neither side holds. The decision does not rest on the costs.
            return []
        return split.player_steps(cells, main)

    def once_fixed(self, players: Sequence[Player], fixed: Collection[str]) -> ModelComparison | None:
        """Returns the comparison when the `fixed` players' cells take their offline values, if they have any.

        The active model is scored again too: a fix helps whichever model reads those features.
        """
        rows = self.comparer.rows.where(has_labels(self.comparer.rows, self.comparer.impact.task))
        cells = [own for name, own in cells_of(players, rows.differs, rows).items() if name in fixed]
        if not cells:
            return None
        side, comparer = _with_offline_values(rows, cells), replace(self.comparer, rows=rows)
        ours = score_side(self.candidate.model, rows, side, rows.in_serving)
        theirs = score_side(self.active.model, rows, side, rows.in_serving) if self.active else None
        if not (kept := comparer.cases_for(ours, theirs)).any():
            return None
        theirs = theirs and replace(theirs, scores=self.in_shared_order(theirs.scores))
        return comparer.compare(self.metrics, kept, ours, theirs)


def _with_offline_values(rows: Requests, players: Sequence[Cells]) -> Mapping[str, pl.Series]:
    side = dict(rows.serving)
    for cells in players:
        side |= {name: rows.offline[name].zip_with(pl.Series(flags), side[name]) for name, flags in cells.items()}
    return side
