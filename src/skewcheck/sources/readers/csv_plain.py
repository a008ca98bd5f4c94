"""CSV that can be read in only one way, which Polars parses faster than the engine does.

Polars pads a short line and forgives a stray quote, so any other file is left to the engine, which names the line.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from skewcheck.engine.types import BOOLEAN, INTEGER, NUMBER, DataType
from skewcheck.sources.raw import FILE, MAX_LINE_BYTES
from skewcheck.sources.readers.csv_header import Header
from skewcheck.sources.readers.formats import compression_of
from skewcheck.sources.readers.listing import File

_BLOCK_BYTES = 2**17
_DTYPES: dict[DataType | None, pl.DataType] = {NUMBER: pl.Float64(), BOOLEAN: pl.Boolean()}


def is_plain(file: File, header: Header) -> bool:
    """Whether it has no quote and, given that Polars refuses a line with too many cells, none with too few."""
    if compression_of(file.path) or header.skip or len(header.delimiter.encode()) > 1 or len(header.names) < 2:
        return False
    with open(file.path, "rb") as stream:
        while block := stream.read(_BLOCK_BYTES) + stream.readline(MAX_LINE_BYTES):
            signs = np.frombuffer(block, np.uint8)
            lines = np.count_nonzero(signs[:-1] == ord("\n")) + 1
            if (
                b'"' in block
                # With no line end after it, Polars overlooks one empty cell too many.
                or block.endswith(header.delimiter.encode())
                or len(block) >= MAX_LINE_BYTES
                or np.count_nonzero(signs == ord(header.delimiter)) != lines * (len(header.names) - 1)
                or (b"\r" in block and np.any((signs[:-1] == ord("\r")) & (signs[1:] != ord("\n"))))
            ):
                return False
    return True


def scan_plain(files: Sequence[File], header: Header, types: Mapping[str, DataType]) -> pl.LazyFrame:
    """With `FILE`, and text where `types` has no type. It fails on a cell that is not of its column's type."""
    frame = pl.scan_csv(
        [file.path for file in files],
        glob=False,
        has_header=False,
        skip_lines=int(header.in_file),
        separator=header.delimiter,
        quote_char=None,
        schema={name: _DTYPES.get(types.get(name), pl.String()) for name in header.names},
        include_file_paths=FILE,
    )
    integers = [pl.nth(n) for n, name in enumerate(header.names) if types.get(name) == INTEGER]
    # Polars alone would read the codes 007 and +33 as numbers. Ranges of text cost far less than a pattern.
    has_code = pl.any_horizontal(
        False, *((text < "-1") | text.is_between(pl.lit("00"), pl.lit("0:")) for text in integers)
    )
    fails_on_a_code = has_code.fill_null(False).replace_strict({False: True})
    return frame.filter(fails_on_a_code).with_columns(
        *(text.cast(pl.Int64) for text in integers),
        *(pl.nth(n).replace("\\N", None) for n, name in enumerate(header.names) if name not in types),
    )
