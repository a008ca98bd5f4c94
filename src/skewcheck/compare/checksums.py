"""Proving that features are clean without joining them.

Each side's matched rows are streamed once into a checksum per feature, keyed by the row. Equal checksums
clear the feature; unequal ones prove nothing, since values may differ and still match.
"""

from collections.abc import Sequence

import polars as pl

from skewcheck.compare.comparison import Comparison
from skewcheck.compare.rows import ROW, Rows, residue_of

# Wider scans fall out of the processor's cache, and Spark stops compiling them.
FEATURES_PER_SCAN = 100


def looks_clean(comparison: Comparison, name: str) -> bool:
    """Whether the sample leaves a checksum any chance of clearing the feature."""
    serving, offline = comparison.sample.serving.get_column(name), comparison.sample.offline.get_column(name)
    if serving.equals(offline):
        return True
    narrow = pl.List(pl.Float32) if serving.dtype.is_nested() else pl.Float32
    return _is_narrowed(comparison, name) and serving.cast(narrow).equals(offline.cast(narrow))


def clear_by_checksum(comparison: Comparison, names: Sequence[str]) -> dict[str, int]:
    """The features shown to match on every row, with the number of rows where they are missing."""
    batches = [names[start : start + FEATURES_PER_SCAN] for start in range(0, len(names), FEATURES_PER_SCAN)]
    scans = [(side.matched, batch) for batch in batches for side in (comparison.serving, comparison.offline)]
    sums = comparison.engine.each(lambda scan: comparison.engine.row(_query(comparison, *scan)), scans)
    return {
        name: comparison.matched_rows - offline[f"present_{index}"]
        for batch, serving, offline in zip(batches, sums[::2], sums[1::2], strict=True)
        for index, name in enumerate(batch)
        if serving[f"sum_{index}"] == offline[f"sum_{index}"]
        and not any(side.get(f"residues_{index}") for side in (serving, offline))
    }


def _is_narrowed(comparison: Comparison, name: str) -> bool:
    type_ = comparison.offline.matched.types[name]
    return comparison.tolerances[name].covers_float32(type_.item if type_.kind == "list" else type_)


def _query(comparison: Comparison, rows: Rows, names: Sequence[str]) -> str:
    dialect, aggregates = rows.dialect, []
    for index, name in enumerate(names):
        value = column = dialect.quote(name)
        if _is_narrowed(comparison, name):
            # Lets last digits and float32 storage through.
            narrow = dialect.as_float32
            value = dialect.transform(column, narrow) if rows.types[name].nested else narrow(column)
        aggregates.append(f"{dialect.checksum(ROW, rows.hashable(name, value))} as sum_{index}")
        if rows is comparison.offline.matched:
            aggregates.append(f"count({column}) as present_{index}")
        if residue_of(name) in rows.types:
            aggregates.append(f"count({dialect.quote(residue_of(name))}) as residues_{index}")
    return f"select {', '.join(aggregates)} from {rows.select([ROW, *rows.with_residues(names)])} t"
