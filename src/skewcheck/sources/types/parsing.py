"""Parsing a raw table's text with the parsers that were chosen, and finding the columns that they do not fit."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.engine.types import NUMBER
from skewcheck.sources.raw import FILE, Load, RawTable, in_groups
from skewcheck.sources.readers.holding import Holder, can_hold, stream_rows
from skewcheck.sources.types import parsers
from skewcheck.sources.types.profile import Choice, is_missing

_MISFITS, _ROW = "_sc_misfits", "_sc_row_number"
_NULL_MARK = "\\N"
# Polars works on each piece of a column apart, which takes longer than joining pieces of fewer rows than this.
_SHORT_BATCH = 2000


def parse(load: Load, raw: RawTable, choices: Mapping[str, Choice], whole: Collection[str]) -> tuple[str, list[str]]:
    """Returns the name of the parsed rows, and the columns that have a cell which their choice does not fit.

    `whole` are the columns whose choice was made on all of their cells.
    """
    choices = {name: choice for name, choice in choices.items() if name in raw.untyped}
    doubles = [name for name, choice in choices.items() if choice.bare == NUMBER]
    if raw.with_doubles and doubles and not whole:
        rest = {name: choice for name, choice in choices.items() if name not in doubles}
        # Should a value be no number, it is read as text below.
        with suppress(EngineError):
            return parse(load, replace(raw, rows=raw.with_doubles(doubles), with_doubles=None), rest, whole)
    parsing = _Parsing(load, raw, choices, whole, [name for name in raw.types if name != FILE])
    typed = (type_ for name, type_ in raw.types.items() if name not in raw.untyped)
    return parsing.in_batches() if raw.costly and can_hold(typed) else parsing.in_engine()


@dataclass(frozen=True)
class _Parsing:
    load: Load
    raw: RawTable
    choices: Mapping[str, Choice]
    whole: Collection[str]
    names: Sequence[str]

    def in_engine(self) -> tuple[str, list[str]]:
        engine, (query, may_misfit) = self.load.engine, self._query(self.raw.rows, self.names)
        parsed = (engine.store if self.raw.costly else engine.view)(query, "source")
        if not may_misfit:
            return parsed, []
        each = engine.dialect.unnest({"n": f"split({_MISFITS}, ',')"})
        found = engine.fetch(f"select distinct n from (select {each} from {parsed} where {_MISFITS} <> '') t")
        return parsed, sorted(self.names[int(n)] for n in found["n"] if n)

    def in_batches(self) -> tuple[str, list[str]]:
        """Memory is bounded however wide the rows are."""
        load, raw, holder, misfits = self.load, self.raw, Holder(self.load), set[str]()
        with holder.adding(lambda batch: self._batch(batch, misfits)) as take:
            stream_rows(load, raw.rows, self.names, take, raw.row_bytes)
        return holder.table(replace(self, whole=raw.types)._query(raw.rows, self.names)[0]).rows, sorted(misfits)

    def _batch(self, batch: pl.DataFrame, misfits: set[str]) -> pl.DataFrame:
        """Returns the batch parsed: by Polars, or by the engine in each column where Polars is unsure of a cell."""
        columns, height = batch.to_dict(), batch.height
        left = {name for name, choice in self.choices.items() if choice.parser or choice.is_blank}
        cells = [name for name in self.choices.keys() - left if self.raw.untyped[name] == "cell"]
        if self.load.source.missing is not None:
            left.update(self.choices)
        elif cells:
            marks = (pl.concat([columns[name] for name in cells]) == _NULL_MARK).alias("marks").arg_true()
            left.update(cells[n] for n in (marks // max(height, 1)).unique())
        for quick, names in self._quick.items():
            # As one column, since planning an expression for each takes longer than parsing a short batch.
            texts = pl.concat([columns[name] for name in names], rechunk=height < _SHORT_BATCH).to_frame("text")
            stacked = texts.select(quick(pl.col("text"))).to_series()
            for n, name in enumerate(names):
                values = stacked.slice(n * height, height)
                if values.null_count() == columns[name].null_count():
                    columns[name] = values.alias(name)
                    left.remove(name)
        for group in in_groups(sorted(left)):
            frame = pl.DataFrame([columns[name] for name in group]).with_row_index(_ROW)
            query, may_misfit = self._query("frame", [*group, _ROW])
            parsed = self.load.engine.evaluate(frame, query).sort(_ROW)
            columns |= {name: parsed[name] for name in group}
            if may_misfit:
                misfits.update(group[int(n)] for found in parsed[_MISFITS].unique() for n in found.split(",") if n)
        return pl.DataFrame([columns[name] for name in self.names])

    @cached_property
    def _quick(self) -> dict[Callable[[pl.Expr], pl.Expr], list[str]]:
        """The columns that each of Polars' parsers may read."""
        found: dict[Callable[[pl.Expr], pl.Expr], list[str]] = {}
        for name, choice in self.choices.items():
            if (
                choice.parser
                and choice.parser.quick
                and choice.fits
                and not (choice.decimal or self.load.source.missing)
            ):
                found.setdefault(choice.parser.quick, []).append(name)
        return found

    def _query(self, rows: str, names: Sequence[str]) -> tuple[str, bool]:
        """Returns a query for these columns, and whether it has `_MISFITS`: the places in `names` of any misfits."""
        load, dialect, untyped = self.load, self.load.engine.dialect, self.raw.untyped
        inner, outer, misfits = ["*"], [], []
        for n, name in enumerate(names):
            choice, text, value = self.choices.get(name), dialect.quote(name), f"_sc_{n}"
            if choice and choice.parser:
                rewritten = parsers.as_bare_number(dialect, text, choice.decimal) if choice.decimal else text
                missing, read = is_missing(load, text, untyped[name]), choice.parser.read(dialect, rewritten)
                read = f"case when not ({missing}) then {read} end" if load.source.missing else read
                inner.append(f"{read} as {value}")
                if not choice.fits:
                    # The cells that do fit are rewritten in the form that the comparison reads.
                    fitting = parsers.as_text(dialect, value, choice.parser.type)
                    value = f"case when {value} is not null then {fitting} when not ({missing}) then {text} end"
                elif name not in self.whole:
                    # After empty cells alone, a word for missing may be text.
                    is_value = f"{text} <> ''" if choice.is_blank else f"not ({missing})"
                    misfits.append(f"case when {value} is null then case when {is_value} then '{n}' end end")
            else:
                value = _without_missing(load, self.raw, name) if choice else text
                if choice and choice.is_blank and name not in self.whole:
                    misfits.append(f"case when not ({is_missing(load, text, 'cell')}) then '{n}' end")
            outer.append(f"{value} as {text}")
        if misfits:
            outer.append(f"concat_ws(',', {', '.join(misfits)}) as {_MISFITS}")
        return f"select {', '.join(outer)} from (select {', '.join(inner)} from {rows} t) t", bool(misfits)


def _without_missing(load: Load, raw: RawTable, name: str) -> str:
    """Returns SQL for a column that stays text, with null for its missing values."""
    dialect, given, is_cell = load.engine.dialect, load.source.missing, raw.untyped[name] == "cell"
    text, null_mark = dialect.quote(name), dialect.string(_NULL_MARK)
    if given is None:
        return f"nullif({text}, {null_mark})" if is_cell else text
    text = f"coalesce({text}, '')" if is_cell else text
    return f"case when {text} not in ({', '.join(map(dialect.string, given))}) then {text} end" if given else text
