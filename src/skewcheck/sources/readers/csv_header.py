"""Where a CSV file's header is, and what it says."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from skewcheck.sources.raw import LONG_NAMES, LONG_VALUES, MAX_LINE_BYTES, UNNAMED, Load, folded
from skewcheck.sources.readers.listing import File
from skewcheck.sources.readers.text_files import NOT_UTF8, lines_of, open_text

_DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 30
# The other layouts may find the key inside a payload.
_KEYS_IN_COLUMNS = ("bigquery", "chronon", "feast", "long")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    delimiter: str
    # The lines above it.
    skip: int
    in_file: bool
    # A writer that quotes plain names quotes its empty cells too, so there "" is not an empty text.
    quotes_everything: bool
    # Of the first lines.
    longest_line: int = field(default=0, compare=False)


def read_header(load: Load, file: File, seen: dict[str, Header]) -> Header | None:
    """None for an empty file. `seen` remembers first lines, since shards share theirs."""
    with open_text(load, file, errors="replace") as text:
        lines = lines_of(load, file, text)
        head = list(itertools.islice(lines, 1))
        if head and head[0] in seen:
            return seen[head[0]]
        head += itertools.islice(lines, MOST_TITLE_LINES)
        if not any(map(str.strip, head)) and not any(map(str.strip, lines)):
            return None
    if "\0" in head[0]:
        raise load.error(f"{file.name} {NOT_UTF8}.")
    try:
        header = replace(_header_of(load, file, head), longest_line=max(map(len, head)))
    except csv.Error as error:
        raise load.error(f"{file.name} does not start with a CSV header.") from error
    if header.in_file and not header.skip and head[0].count('"') % 2 == 0:
        seen[head[0]] = header
    return header


def _header_of(load: Load, file: File, head: list[str]) -> Header:
    source = load.source
    at = 0 if source.columns else _header_line(load, head)
    delimiter = source.delimiter or delimiter_of(head[at])
    if source.columns:
        load.check_names(source.columns, "`columns`")
        return Header(tuple(source.columns), delimiter, 0, in_file=False, quotes_everything=False)
    cells = [cell.strip() for cell in next(csv.reader(head[at:], delimiter=delimiter, skipinitialspace=True), [])]
    if any("\ufffd" in cell for cell in cells):
        raise load.error(f"{file.name} {NOT_UTF8}.")
    # Saying which columns it has would print a row's values.
    is_flat = all(layout.kind in _KEYS_IN_COLUMNS for layout in source.layout)
    is_data = any(re.fullmatch(r"(?s)[\d.:-]+|[\[{].*", cell) for cell in cells) or (load.has_known_column and is_flat)
    if not any(cells) or (is_data and not _count_known(load, cells)):
        raise load.error(
            f"{file.name} has no header that names a column of the rules or of the other side. If it has no "
            "header, list the names under `columns`; if it does, check `key`, `rename` and `delimiter`."
        )
    names = tuple(cell or f"{UNNAMED}{n}" for n, cell in enumerate(cells, 1))
    load.check_names(names, file.name)
    if _is_spaced(head[at:], delimiter):
        delimiter += " "
    return Header(names, delimiter, at, in_file=True, quotes_everything=all(f'"{c}"' in head[at] for c in cells if c))


def _count_known(load: Load, cells: Iterable[str]) -> int:
    """Counts the cells that show a line to be the header. In a long log, the features' names are in the other lines."""
    if not (long := next((layout for layout in load.source.layout[:1] if layout.kind == "long"), None)):
        return sum(map(load.knows, cells))
    names = {*map(folded, [*([long.name] if long.name else LONG_NAMES), *(long.value or LONG_VALUES)])}
    return len(names.intersection(map(folded, cells)))


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """Whether a space follows every delimiter, and so belongs to it."""
    unquoted = re.sub(r'"[^"]*"', "", "".join(lines))
    return delimiter.isascii() and 0 < unquoted.count(delimiter) == unquoted.count(f"{delimiter} ")


def _header_line(load: Load, head: list[str]) -> int:
    """The line with most names that the check knows; with none, the first that is more than a title."""

    def words(line: str) -> Iterator[str]:
        # A quoted payload may list the features' names.
        cells = re.findall(f'(?:"[^"]*"|[^"{re.escape(load.source.delimiter or _DELIMITERS)}]+)+', line)
        return filter(None, (cell.strip().strip('"') for cell in cells))

    def rank(n: int) -> tuple[int, int]:
        found = list(words(head[n]))
        return _count_known(load, set(found)), min(len(found), 2)

    return max(range(len(head)), key=rank)


def delimiter_of(line: str) -> str:
    try:
        return csv.Sniffer().sniff(re.sub(r"""\"[^"]*"|[ ']""", "x", line.strip("\r\n")), _DELIMITERS).delimiter
    except csv.Error:
        return ","
