"""What CSV and JSON files share: compression, encoding, and faults in either."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TextIO

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import EngineError
from skewcheck.sources.raw import MAX_LINE_BYTES, Load
from skewcheck.sources.readers.listing import File, compression_of
from skewcheck.sources.readers.partitions import scratch_copy

NOT_UTF8 = "is not UTF-8 text. Set `encoding` (cp1252 and utf-16 are common), or save it as UTF-8"
TOO_LONG = f"is longer than {MAX_LINE_BYTES // 1_000_000} MB"
_BLOCK_BYTES = 2**20


def _open_bytes(file: File) -> IO[bytes]:
    if compression := compression_of(file.path):
        import pyarrow as pa

        stream: IO[bytes] = pa.input_stream(file.path, compression=compression)
        return stream
    return open(file.path, "rb")


@contextmanager
def open_text(load: Load, file: File, encoding: str = "utf-8-sig", errors: str = "strict") -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(_open_bytes(file), encoding, errors, newline="") as text:
            yield text
    except UnicodeError as error:
        problem = f"is not {load.source.encoding} text. Check `encoding`" if load.source.encoding else NOT_UTF8
        raise load.error(f"{file.name} {problem}.") from error
    except OSError as error:
        problem = error.strerror or "it is cut short, corrupt, or not compressed as its name says"
        raise load.error(f"{file.name}: {problem}.") from error


def lines_of(load: Load, file: File, text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
        if len(line) >= MAX_LINE_BYTES:
            raise load.error(f"{file.name}, line {number} {TOO_LONG}.")
        yield line


def rewritten(load: Load, file: File, encoding: str, lines: Callable[[TextIO], Iterable[str]]) -> File:
    """A copy in UTF-8, under the same partitions."""
    copy = file._replace(path=str(scratch_copy(load, file, "copy")))
    with (
        open_text(load, file, encoding) as text,
        load.writing_scratch(),
        open(copy.path, "w", encoding="utf-8", newline="") as out,
    ):
        out.writelines(lines(text))
    return copy


def readable(load: Load, file: File) -> File:
    """Returns the file, or its copy in UTF-8. Raises if it is compressed and is cut short or corrupt."""
    if encoding := load.source.encoding:
        return rewritten(load, file, encoding, lambda text: lines_of(load, file, text))
    if compression_of(file.path):
        # DuckDB ends quietly where such a file does, and tests no checksum.
        refuse_cut_short(load, file)
    return file


def refuse_cut_short(load: Load, file: File) -> None:
    with open_text(load, file) as text:
        while text.buffer.read(_BLOCK_BYTES):
            pass


def compression_option(file: File) -> str:
    return f"compression = '{compression_of(file.path) or 'uncompressed'}'"


def explain_failure(load: Load, files: Sequence[File], error: EngineError) -> SkewcheckError:
    """Raises for the file that cannot be read to its end, if there is one."""
    named = [file for file in files if file.path in str(error.__cause__)]
    for file in named or files:
        with open_text(load, file) as text:
            for _ in lines_of(load, file, text):
                pass
    return load.error(f"{named[0].name if named else load.source.location}: {error}")
