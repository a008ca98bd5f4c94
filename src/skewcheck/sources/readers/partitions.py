"""Folders named `column=value` or for a day, and leaving out those that are not wanted."""

import datetime as dt
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote

import polars as pl

from skewcheck.engine.base import EngineError
from skewcheck.sources.raw import FILE, Load, folded
from skewcheck.sources.readers.listing import File

DAY_COLUMN = r"_*(?:dt|ds|date|day|(?:event|log|request|partition)_date)"
_DAY_FOLDERS = re.compile(
    rf"(?i)/(?:{DAY_COLUMN}=)?(20\d\d)-?(\d\d)-?(\d\d)(?=/)"
    r"|/(?:year=)?(20\d\d)/(?:month=)?(\d\d?)/(?:day=)?(\d\d?)(?=/)"
)
NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_ASCII = bytes(range(32, 127))


def is_calendar(name: str) -> bool:
    return bool(re.fullmatch(rf"{DAY_COLUMN}|year|month|hour|hr|minute", folded(name)))


def partition_values(file: File) -> dict[str, str | None]:
    pairs = re.findall(r"(?<=/)([^/=?]+)=([^/=?]*)(?=/)", file.folders)
    return {name: None if value in NULL_PARTITIONS else unquote(value) for name, value in pairs}


def scratch_copy(load: Load, file: File, name: str | None = None) -> Path:
    """Returns a new path for a copy of the file, under the same folders, which are made. It is in ASCII."""
    # A name such as `..` must not lead out of the scratch folder.
    parts = [part for part in file.path.split("/") if part.strip(".")]
    escaped = (quote_from_bytes(part.encode(errors="surrogateescape"), _ASCII) for part in parts)
    path = load.scratch().joinpath(*escaped)
    path = path.with_name(name) if name else path
    with load.writing_scratch():
        path.parent.mkdir(parents=True)
    load.originals[str(path)] = file.name
    return path


def partition_columns(load: Load, files: Sequence[File]) -> list[str]:
    by_names = {tuple(partition_values(file)): file for file in {file.folders: file for file in files}.values()}
    if len(by_names) > 1:
        one, other, *_ = (file.name for file in by_names.values())
        raise load.error(f"{one} and {other} are not partitioned alike. Point `path` at one kind, with a glob.")
    return list(next(iter(by_names)))


def partition_table(load: Load, files: Sequence[File]) -> pl.DataFrame:
    """The text of each partition, in a row for each file."""
    schema = dict.fromkeys(partition_columns(load, files), pl.String)
    return pl.DataFrame([partition_values(file) for file in files] if schema else [], schema=schema)


def partitions_from_paths(load: Load, files: Sequence[File], stored: Iterable[str]) -> dict[str, str]:
    """SQL for the text of each partition, given `FILE`. A column that the files store keeps its own values."""
    string, stored = load.engine.dialect.string, set(map(folded, stored))

    def value_of(name: str) -> str:
        text = f"regexp_extract({FILE}, {string(f'.*/{re.escape(name)}=([^/]*)/')}, 1)"
        unescaped = f"coalesce(try(url_decode(replace({text}, '+', '%2B'))), {text})"
        return f"case when {text} not in ({', '.join(map(string, NULL_PARTITIONS))}) then {unescaped} end"

    return {name: value_of(name) for name in partition_columns(load, files) if folded(name) not in stored}


def with_columns(load: Load, rows: str, added: Mapping[str, str]) -> str:
    columns = (f"{sql} as {load.engine.dialect.quote(name)}" for name, sql in added.items())
    return f"(select *, {', '.join(columns)} from {rows})" if added else rows


def wanted_files(load: Load, files: list[File]) -> list[File]:
    """Returns the files that `period` and `where` may want rows of. At least one is kept, to give the columns."""
    if load.first_day and (dated := [file for file in files if _is_from(load.first_day, file)]):
        load.skipped_days, files = len(dated) < len(files), dated
    if load.source.where and load.prunes_by_where and len(files) > 1:
        files = _passing(load, files, load.source.where) or files[:1]
    return files


def _is_from(first_day: dt.date, file: File) -> bool:
    """Whether the file is filed under that day, a later one, or none."""
    # The deepest one, since a folder above may be named for the day of the export.
    found = _DAY_FOLDERS.findall(file.folders)
    try:
        return not found or first_day <= dt.date(*map(int, filter(None, found[-1])))
    except ValueError:
        return True


def _passing(load: Load, files: list[File], where: str) -> list[File]:
    """Applies each part of `where` that needs no column but the partitions'."""
    engine, quote, values = load.engine, load.engine.dialect.quote, partition_table(load, files)
    if not (names := values.columns):
        return files
    columns = [f"{as_read(quote(name), values[name])} as {quote(load.final_name(name))}" for name in names]
    listed = engine.register(values.with_row_index("_sc_n"), "partitions")
    kept = set(range(len(files)))
    for condition in _conjuncts(where):
        if not (used := [name for name in names if folded(load.final_name(name)) in condition.lower()]):
            continue
        try:
            query = f"select _sc_n from (select _sc_n, {', '.join(columns)} from {listed}) where ({condition}\n)"
            passing = set(engine.fetch(query)["_sc_n"])
        except EngineError:
            continue
        if len(passing) < len(files):
            kept, load.pruned_by = kept & passing, load.pruned_by.union(used)
    return [files[n] for n in sorted(kept)]


def as_read(column: str, values: pl.Series) -> str:
    for pattern, type_ in ((r"^-?(0|[1-9]\d{0,17})$", "bigint"), (r"^\d{4}-\d\d-\d\d$", "date")):
        if values.str.contains(pattern).all():
            return f"cast({column} as {type_})"
    return column


def _conjuncts(where: str) -> list[str]:
    """The conditions that `and` joins at the top level, or the whole where that is not plain to see."""
    parts, depth, in_between = [""], 0, False
    for token in re.findall(r"""(?s)'[^']*'|"[^"]*"|--|/\*|\w+|.""", where):
        word = token.lower()
        depth += (word in ("(", "[", "case")) - (word in (")", "]", "end"))
        if word in ("--", "/*", "$", "\\") or (word == "or" and not depth):
            return [where]
        if word == "and" and not depth and not in_between:
            parts.append("")
            continue
        if word in ("and", "between") and not depth:
            in_between = word == "between"
        parts[-1] += token
    return parts
