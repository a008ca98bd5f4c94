"""Reading a finished run's inputs again, to get all the rows on which a feature differs."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import replacing
from skewcheck.compare.comparison import Comparison
from skewcheck.compare.step import compare
from skewcheck.diagnose.edits.found import DEEP
from skewcheck.engine.start import start_engine
from skewcheck.join.rows import ROW, unparsed_of
from skewcheck.join.step import join
from skewcheck.pipeline.privacy.redact import redact_edit
from skewcheck.pipeline.privacy.settings import redact_errors, redact_location
from skewcheck.pipeline.stored_rules import rules_to_reopen
from skewcheck.result.base import HIDDEN
from skewcheck.result.edit import Edit, EditSearch
from skewcheck.result.model import Result
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

ROWS_PER_FETCH = 500_000
# A spreadsheet takes a cell that starts so for a formula.
_FORMULA = r"^(\s*[=+@\t\r-])"


@dataclass(frozen=True)
class Mismatches:
    """A feature's mismatching rows, held in the engine from when they are first asked for."""

    comparison: Comparison
    feature: str
    # The inputs whose files are not what they were in the run.
    changed: list[str]
    private: Sensitivity

    @cached_property
    def table(self) -> str:
        compared = compare(self.comparison, only=[self.feature])
        return compared.engine.store(_query(compared, self.feature), "mismatches")

    @cached_property
    def count(self) -> int:
        return self.comparison.engine.count(self.table)

    def frames(self) -> Iterator[pl.DataFrame]:
        """The key, time, entities and segments, then `<feature>_offline` and `<feature>_serving`."""
        comparison, parts = self.comparison, max(1, math.ceil(self.count / ROWS_PER_FETCH))
        sides = {f"{self.feature}_{side}": self.feature for side in ("offline", "serving")}
        for part in range(parts):
            query = f"select * from {self.table} where {ROW} % {parts} = {part}"
            frame = comparison.typed(comparison.engine.fetch(query).sort(ROW).drop(ROW), sides)
            yield frame.with_columns(
                pl.lit(HIDDEN).alias(name)
                for name in frame.columns
                if self.private.hides(sides.get(name.removesuffix("_text"), name))
            )

    def search(self, progress: Callable[[str], None]) -> tuple[list[Edit], EditSearch]:
        """Returns the edits of the offline SQL that a deeper search finds for this feature alone, fit to be shown."""
        from skewcheck.diagnose.edits.step import find_edits

        if self.comparison.query is None:
            raise SkewcheckError("--search changes the offline SQL, and this run's offline side is not `sql`.")
        compared = compare(self.comparison)
        features = [self.feature] * (self.feature in compared.evidence)
        found = find_edits(compared, features, self.private, progress, DEEP)
        return [redact_edit(each.edit, compared.rules, self.private) for each in found.edits], found.search

    def export(self, path: Path) -> None:
        with replacing(path) as scratch:
            (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(self.frames(), scratch)


@contextmanager
def reopened(result: Result, feature: str, rules: Rules | None = None) -> Iterator[Mismatches]:
    """`rules` are needed only where the run's own cannot be read back: frames, or passwords and private values."""
    found = result.feature(feature)
    if result.join is None or not found.compared:
        raise SkewcheckError(f"{feature} was not compared row by row in that run, so it has no mismatching rows.")
    if feature == result.score_column:
        raise SkewcheckError(
            f"The scores that {feature} was compared with are not kept, so only its examples can be shown."
        )
    rules = rules_to_reopen(result, feature, rules)
    with redact_errors(rules), start_engine(rules) as engine:
        comparison = Comparison.of(join(engine, rules, lambda _: [feature]))
        if feature not in comparison.columns.features or not comparison.matched_rows:
            raise SkewcheckError(f"The inputs or rules have changed: {feature} can no longer be compared.")
        yield Mismatches(comparison, feature, changed_inputs(result, comparison), sensitivity_of(result, rules))


def changed_inputs(result: Result, comparison: Comparison) -> list[str]:
    """Returns the places of the inputs whose files are not what they were in the run."""
    before = {found.fingerprint for found in result.run.inputs}
    changed = (new for new in comparison.inputs if new.fingerprint not in before)
    return [redact_location(new.location, comparison.rules) for new in changed]


def sensitivity_of(result: Result, rules: Rules) -> Sensitivity:
    """Returns what these rules hide, and whatever the run hid."""
    hidden = [*result.run.tainted, *(feature.name for feature in result.features if feature.sensitive)]
    return Sensitivity(rules).including(hidden)


def mismatching_rows(result: Result, feature: str, rules: Rules | None = None) -> pl.DataFrame:
    with reopened(result, feature, rules) as mismatches:
        if mismatches.changed:
            import warnings

            warnings.warn(f"Changed since that run: {', '.join(mismatches.changed)}", stacklevel=4)
        return pl.concat(mismatches.frames())


def _query(comparison: Comparison, feature: str) -> str:
    rules, quote = comparison.rules, comparison.engine.dialect.quote
    sides = {"o": ("offline", comparison.offline.unique), "s": ("serving", comparison.serving.unique)}
    context = [*comparison.shown_key, *filter(None, [rules.time]), *rules.entities, *rules.segments]
    # The engine would rename a second column of one name, and it would then not be hidden.
    own = {f"{feature}_{side}{end}".casefold() for side in ("offline", "serving") for end in ("", "_text")}
    context = [name for name in dict.fromkeys(context) if name != feature and name.casefold() not in own]
    columns = [comparison.on_either_side(name) for name in context]
    for alias, (side, rows) in sides.items():
        columns.append(f"{alias}.{quote(feature)} as {quote(f'{feature}_{side}')}")
        if unparsed_of(feature) in rows.types:
            columns.append(f"{alias}.{quote(unparsed_of(feature))} as {quote(f'{feature}_{side}_text')}")
    pairs = comparison.pairs([ROW, feature, *context])
    return f"select s.{ROW}, {', '.join(columns)} from {pairs} where {comparison.mismatch(feature)}"


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(frames).to_arrow()
    with ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(frame.to_arrow())


def _write_csv(frames: Iterator[pl.DataFrame], path: Path) -> None:
    def inert(column: pl.Series) -> pl.Series:
        if column.dtype.is_nested():
            cells = [None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()]
            column = pl.Series(column.name, cells, pl.String)
        column = column.str.replace(_FORMULA, "'$1") if column.dtype == pl.String else column
        return column.rename(pl.Series([column.name]).str.replace(_FORMULA, "'$1").item())

    with path.open("wb") as file:
        for part, frame in enumerate(frames):
            pl.DataFrame(map(inert, frame)).write_csv(file, include_header=not part, include_bom=not part)
