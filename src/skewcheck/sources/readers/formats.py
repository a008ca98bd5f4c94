"""What a file's name says that it holds."""

import re

from skewcheck.rules.source import Format

_FORMATS: dict[Format, tuple[str, ...]] = {
    "parquet": ("parquet", "parq", "pq"),
    "csv": ("csv", "tsv", "tab", "psv", "txt"),
    "json": ("json", "jsonl", "ndjson", "jsonlines"),
    "orc": ("orc",),
    "duckdb": ("duckdb", "ddb", "db"),
}
_FORMAT_OF = {suffix: name for name, suffixes in _FORMATS.items() for suffix in suffixes}
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_NOT_READ = {
    ("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"): "a workbook. Save the sheet as CSV UTF-8",
    ("avro",): "Avro. Export it as Parquet or JSON Lines",
    ("orc",): "ORC. Export it as Parquet, or use `engine: spark`",
    ("arrow", "feather", "ipc"): "an Arrow file. Export it as Parquet, or pass the frame from Python",
    ("pkl", "pickle", "npy", "npz", "h5", "hdf5", "rds"): "a program's own file. Export it as Parquet",
    ("tfrecord", "tfrecords"): "TFRecord. Export it as Parquet or JSON Lines",
    ("sqlite", "sqlite3"): "SQLite. Export the table as Parquet or CSV",
    ("zip", "tar", "tgz", "7z", "bz2", "xz", "lz4", "snappy"): "packed in a way that is not read. Use gzip or zstd",
    ("xml", "html", "pdf"): "a document. Export the rows as Parquet, CSV or JSON Lines",
}


def _suffix(name: str) -> str:
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(_suffix(name))


def _content_suffix(name: str) -> str:
    return _suffix(name.rpartition(".")[0] if compression_of(name) else name)


def format_of(name: str) -> Format | None:
    return _FORMAT_OF.get(_content_suffix(name))


def why_not_read(name: str) -> str:
    for suffixes, reason in _NOT_READ.items():
        if _content_suffix(name) in suffixes:
            return f"{name} is {reason}."
    return f"the name of {name} does not say what it holds. Set `format` to parquet, csv or json."


def is_note(name: str) -> bool:
    """Whether it is one of the files that people and exporters leave beside data."""
    return bool(
        re.search(r"(?i)^(readme|licen[cs]e|manifest$|thumbs\.db$)|\.(md|ya?ml|crc|md5|sha256)$|_\$folder\$$", name)
    )
