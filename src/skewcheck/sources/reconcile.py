"""What can only be decided with both sides read: what each one's text means, and which of its rows are totals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.types import TEXT, DataType
from skewcheck.sources.raw import Load, RawTable, folded
from skewcheck.sources.readers.opening import Found
from skewcheck.sources.readers.partitions import is_calendar
from skewcheck.sources.types.inference import infer_types
from skewcheck.sources.types.parsers import as_text

_TOTAL = r"(?i)^\s*((grand )?totals?|sum):?\s*$"
# A spreadsheet rounds what it saves.
_SUM_TOLERANCE = 1e-6
# Gives a query for the rows that pass a source's `where`.
Filter = Callable[[Load, RawTable], str]


@dataclass(frozen=True)
class RawSide:
    found: Found
    raw: RawTable

    @property
    def load(self) -> Load:
        return self.found.load


def without_shared_cells(serving: RawSide, offline: RawSide, filtered: Filter) -> RawSide:
    """Returns serving, in which a column that would be compared with itself is no feature. Raises if all would be."""
    one, other = serving.load.source, offline.load.source
    if any(getattr(one, key) != getattr(other, key) for key in ("table", "query", "layout")):
        return serving
    theirs = offline.found.identities()
    if not (
        shared := next((name for identity, name in serving.found.identities().items() if identity in theirs), None)
    ):
        return serving
    has_wheres = bool(one.where and other.where and one.where != other.where)
    if has_wheres and not _wheres_overlap(serving, offline, filtered):
        return serving
    if not (renamed := {folded(new) for _, new in one.rename.items() ^ other.rename.items()}):
        if has_wheres:
            raise SkewcheckError(
                f"Some rows of {shared} pass both sides' `where`, and would be compared with themselves. Write the "
                "two conditions so that no row meets both."
            )
        raise SkewcheckError(
            f"{shared} is on both sides, so its rows would be compared with themselves. Point `serving` and "
            "`offline` at different data, or give each its own `where`."
        )
    same = (name for name in serving.raw.types if folded(name) not in renamed)
    return replace(serving, raw=replace(serving.raw, incidental=serving.raw.incidental.union(same)))


def _wheres_overlap(serving: RawSide, offline: RawSide, filtered: Filter) -> bool:
    """Whether some values of the columns that either `where` names pass on both sides."""
    sides, dialect = (serving, offline), serving.load.engine.dialect
    wheres = f"{serving.load.source.where} {offline.load.source.where}".lower()
    columns = [("1", "1")]
    for stored in {*map(folded, serving.raw.types), *serving.load.renames}:
        ours, theirs = (side.raw.find(side.load.final_name(stored)) for side in sides)
        if ours and theirs and any(folded(name) in wheres for name in (stored, ours, theirs)):
            columns.append((f"cast({dialect.quote(ours)} as string)", f"cast({dialect.quote(theirs)} as string)"))
    each = (
        f"select {', '.join(f'{pair[n]} as c{m}' for m, pair in enumerate(columns))} "
        f"from ({filtered(side.load, side.raw)}) t"
        for n, side in enumerate(sides)
    )
    return bool(serving.load.engine.count(f"({' intersect '.join(each)})"))


def reconciled(serving: RawSide, offline: RawSide) -> list[RawSide]:
    """Returns serving and offline with offline's spelling of each name, and each read in view of the other."""
    spellings = {folded(name): name for name in offline.raw.types}
    names = {name: spellings.get(folded(name), name) for name in serving.raw.types}
    serving, offline = without_totals(replace(serving, raw=serving.raw.renamed(serving.load, names)), offline)
    return [
        replace(side, raw=_in_view_of(side.load, side.raw, other.raw))
        for side, other in ((serving, offline), (offline, serving))
    ]


def _in_view_of(load: Load, raw: RawTable, other: RawTable) -> RawTable:
    dialect = load.engine.dialect
    for name, doubt in raw.doubts.items():
        if other.types.get(name, TEXT) != TEXT and name not in other.blank:
            raise load.error(doubt)
    # A postcode that lost its leading zeros in one of two untyped files is skew.
    codes = [name for name in raw.guessed & other.codes if raw.types[name].kind in ("integer", "number")]
    values = {name: as_text(dialect, dialect.quote(name), raw.types[name]) for name in codes}
    # NA alone is missing beside numbers, and a country beside text.
    their_texts = other.blank | {name for name, type_ in other.types.items() if type_ == TEXT}
    for name in raw.blank & other.types.keys():
        if name not in their_texts if raw.types[name] == TEXT else other.types[name] == TEXT:
            values[name] = "cast(null as string)"
    texts = load.as_they_are(name for name, type_ in raw.types.items() if type_ == TEXT and name in their_texts)
    if raw.missing_word and texts and raw.missing_word != other.missing_word:
        # The writer's word for missing is that among text too, unless the other side has it as a value, as NA may be.
        word = dialect.string(raw.missing_word)
        uses = ", ".join(f"count_if(cast({text} as string) = {word}) as {text}" for text in texts.values())
        used = load.engine.row(f"select {uses} from {other.rows} t")
        values |= {name: f"nullif({text}, {word})" for name, text in texts.items() if not used[name]}
    raw = _with_text_parsed(load, load.replacing(raw, values), other)
    # A feature stays one when the log happens to be partitioned by it.
    features = {n for n in raw.partitions if n in other.types and n not in other.incidental and not is_calendar(n)}
    return replace(raw, incidental=raw.incidental - features)


def _with_text_parsed(load: Load, raw: RawTable, other: RawTable) -> RawTable:
    """Returns the table with its text read as the other side's times, durations and objects, as a JSON file's is."""
    texts = (name for name, type_ in raw.types.items() if type_ == TEXT and name not in raw.blank and load.wants(name))
    if not (names := [name for name in texts if _needs_profile(other.types.get(name, TEXT))]):
        return raw
    renamed = load.source.model_copy(update={"rename": {}})
    again = replace(load, source=renamed, like={folded(name): other.types[name] for name in names})
    again.scans = load.scans
    typed = infer_types(again, RawTable(raw.rows, raw.types, dict.fromkeys(names, "string")))
    return replace(raw, rows=typed.rows, types=typed.types)


def _needs_profile(type_: DataType) -> bool:
    """Whether it takes a whole column to tell how text spells this type. The join reads others cell by cell."""
    if type_.kind == "list":
        return type_.item.nested and _needs_profile(type_.item)
    return type_.kind in ("date", "local_time", "instant", "duration", "struct", "map")


@dataclass(frozen=True)
class _TotalRow:
    """A row that is labelled as a total, holds only numbers besides, and adds up at least one column."""

    column: str
    adds_up_every_column: bool


def without_totals(*sides: RawSide) -> list[RawSide]:
    """Returns the sides less the row of totals that a spreadsheet leaves under a table, which is counted.

    Total may also be a key. So where both sides have such a row it is kept, unless it is nothing but sums on both.
    """
    totals = [_totals_of(side) for side in sides]
    are_all_sums = all(found and found.adds_up_every_column for found in totals)
    kept = []
    for side, found in zip(sides, totals, strict=True):
        others = (other for other in sides if other is not side)
        if found and (are_all_sums or not any(_count_labelled(other, found.column) for other in others)):
            side.load.total_rows = 1
            rows = f"(select * from {side.raw.rows} t where not {_is_labelled(side, found.column)})"
            kept.append(replace(side, raw=replace(side.raw, rows=rows)))
        else:
            kept.append(side)
    return kept


def _is_labelled(side: RawSide, column: str) -> str:
    dialect = side.load.engine.dialect
    return f"coalesce({dialect.matches(dialect.quote(column), _TOTAL)}, false)"


def _count_labelled(side: RawSide, column: str) -> int:
    if side.raw.types.get(column) != TEXT:
        return 0
    return side.load.engine.count(f"(select 1 from {side.raw.rows} t where {_is_labelled(side, column)})")


def _totals_of(side: RawSide) -> _TotalRow | None:
    raw, quote = side.raw, side.load.engine.dialect.quote
    first, *rest = [name for name in raw.types if name not in raw.incidental] or [""]
    numbers = [quote(name) for name in rest if raw.types[name].kind in ("integer", "number")]
    if side.found.format != "csv" or not numbers or _count_labelled(side, first) != 1:
        return None
    is_total = _is_labelled(side, first)
    only_numbers = " and ".join([is_total, *(f"{quote(n)} is null" for n in rest if quote(n) not in numbers)])
    measures = [f"count(*) > 2 and bool_or({only_numbers}) as is_shaped"]
    for n, number in enumerate(numbers):
        measures.append(f"sum(if({is_total}, cast({number} as double), null)) as total{n}")
        measures.append(f"sum(if({is_total}, 0, cast({number} as double))) as sum{n}")
    found = side.load.engine.row(f"select {', '.join(measures)} from {raw.rows} t")
    pairs = [(found[f"total{n}"], found[f"sum{n}"] or 0) for n in range(len(numbers)) if found[f"total{n}"]]
    adds_up = [abs(sum_ / total - 1) < _SUM_TOLERANCE for total, sum_ in pairs]
    return _TotalRow(first, all(adds_up)) if found["is_shaped"] and any(adds_up) else None
