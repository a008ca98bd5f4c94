"""Folders named `column=value`, and the columns that they give."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote

import polars as pl

from skewcheck.sources.raw import FILE, Load, folded
from skewcheck.sources.readers.listing import File

DAY_COLUMN = r"_*(?:dt|ds|date|day|(?:event|log|request|partition)_date)"
NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_ASCII = bytes(range(32, 127))


def is_calendar(name: str) -> bool:
    return bool(re.fullmatch(rf"{DAY_COLUMN}|year|month|hour|hr|minute", folded(name)))


def is_in_where(load: Load, name: str) -> bool:
    return folded(load.final_name(name)) in (load.source.where or "").lower()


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


def with_columns(load: Load, rows: str, added: Mapping[str, str], replaced: Mapping[str, str] | None = None) -> str:
    def listed(columns: Mapping[str, str]) -> list[str]:
        return [f"{sql} as {load.engine.dialect.quote(name)}" for name, sql in columns.items()]

    stored = f"* replace ({', '.join(listed(replaced))})" if replaced else "*"
    return f"(select {', '.join([stored, *listed(added)])} from {rows})" if added or replaced else rows


def as_read(column: str, values: pl.Series) -> str:
    for pattern, type_ in ((r"^-?(0|[1-9]\d{0,17})$", "bigint"), (r"^\d{4}-\d\d-\d\d$", "date")):
        if values.str.contains(pattern).all():
            return f"cast({column} as {type_})"
    return column
