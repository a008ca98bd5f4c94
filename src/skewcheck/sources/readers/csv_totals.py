"""The row of totals that a spreadsheet leaves under a table."""

from dataclasses import replace

from skewcheck.engine.types import TEXT
from skewcheck.sources.raw import Load, RawTable


def without_totals(load: Load, raw: RawTable) -> RawTable:
    """Total may be a value, so the row must be the only one, hold only numbers besides, and add a column up."""
    engine, quote = load.engine, load.engine.dialect.quote
    first, *rest = [name for name in raw.types if name not in raw.incidental] or [""]
    numbers = [quote(name) for name in rest if raw.types[name].kind in ("integer", "number")]
    if not numbers or raw.types[first] != TEXT:
        return raw
    is_total = rf"coalesce(regexp_matches({quote(first)}, '(?i)^\s*((grand )?totals?|sum):?\s*$'), false)"
    if engine.count(f"(from {raw.rows} where {is_total})") != 1:
        return raw
    others = [f"{name} is null" for name in map(quote, rest) if name not in numbers]
    sums = (
        f"abs(sum(if({is_total}, 0, {n}::double)) / sum(if({is_total}, {n}::double, 0)) - 1) < 1e-6" for n in numbers
    )
    proof = f"count(*) > 2 and bool_or({' and '.join([is_total, *others])}) and ({' or '.join(sums)})"
    if not engine.row(f"select {proof} as proved from {raw.rows}")["proved"]:
        return raw
    return replace(raw, rows=f"(from {raw.rows} where not {is_total})")
