"""Types for the columns of CSV and JSON files on Spark, whose own guess would read 007 as 7."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from skewcheck.engine.dialect import Dialect
from skewcheck.engine.types import TEXT
from skewcheck.sources.csv_header import delimiter_of
from skewcheck.sources.draft import Draft, Load
from skewcheck.sources.spellings import MISSING_WORDS

_CODE = r"^(0\d|\+)"
# What Spark reads in place of bytes that are not of the encoding.
_UNDECODED = "\ufffd"


def csv_options(load: Load, lines: Any) -> dict[str, Any]:
    """`lines` is one of the files, as a DataFrame of text."""
    first = lines.first()
    return {
        "sep": load.source.delimiter or delimiter_of(first[0] if first else ""),
        "header": not load.source.columns,
        # Else a file whose columns come in another order is read under the first file's names.
        "enforceSchema": False,
        "multiLine": True,
        "escape": '"',
        # With any other word than the empty one, "" stays an empty text.
        "nullValue": "\\N",
    }


def typed(load: Load, draft: Draft, names: Sequence[str], is_csv: bool) -> Draft:
    """Each text column in the first type that all of its cells spell, found in one pass over the files."""
    dialect, given = load.engine.dialect, load.source.missing
    texts = {name: dialect.quote(name) for name in names if draft.types[name] == TEXT}
    words = ", ".join(map(dialect.string, MISSING_WORDS))
    if given:
        listed = ", ".join(map(dialect.string, given))
        texts = {name: f"case when {text} not in ({listed}) then {text} end" for name, text in texts.items()}
    # Words for a missing value are that only in a column which is not text: NA is a country.
    cells = {
        name: f"case when lower(trim({text})) not in ({words}) then {text} end" if is_csv and given is None else text
        for name, text in texts.items()
    }
    readings = {
        name: _readings(dialect, cell, load.source.timezone, is_csv) if load.expected(name) != TEXT else []
        for name, cell in cells.items()
    }
    if not texts:
        return draft
    counts = {
        name: [
            f"count_if(contains({texts[name]}, '{_UNDECODED}'))",
            f"count_if({dialect.matches(cell, _CODE)})",
            *(f"count({value})" for value in (cell, *readings[name])),
        ]
        for name, cell in cells.items()
    }
    surveys = ", ".join(f"{dialect.make_list(counts[name])} as {dialect.quote(name)}" for name in counts)
    values, coded = {}, set()
    for name, (undecoded, codes, present, *fitting) in load.engine.row(f"select {surveys} from {draft.rows} t").items():
        if undecoded and not load.source.encoding:
            raise load.error(f"{load.source.location} is not UTF-8 text. Set `encoding`, such as iso-8859-1.")
        fits = [value for value, count in zip(readings[name], fitting, strict=True) if present and count == present]
        # Text that is set against another type is read as that type by the comparison, cell by cell.
        values[name] = fits[0] if fits else cells[name] if load.expected(name) not in (None, TEXT) else texts[name]
        coded |= {name} if codes else set()
    columns = ", ".join(f"{values.get(name, dialect.quote(name))} as {dialect.quote(name)}" for name in draft.types)
    guessed = frozenset(name for name in texts if not load.expected(name))
    return replace(load.draft(f"(select {columns} from {draft.rows} t)"), guessed=guessed, codes=guessed & coded)


def _readings(dialect: Dialect, cell: str, zone: str, is_csv: bool) -> list[str]:
    """The cell as an integer, a number, a boolean and a time; each null where that would lose something."""
    time = dialect.timestamp(dialect.epoch_micros(cell, TEXT, zone))
    if not is_csv:
        return [time]
    integer, long_digits = f"try_cast({cell} as bigint)", r"^\s*-?\d{16,}\s*$"
    return [
        f"case when cast({integer} as string) = {cell} then {integer} end",
        f"case when not {dialect.matches(cell, f'{_CODE}|{long_digits}')} then {dialect.parse_number(cell)} end",
        f"case lower({cell}) when 'true' then true when 'false' then false end",
        time,
    ]
