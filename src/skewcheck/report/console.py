"""Labelled lines for a terminal or a log. Data is only ever text here."""

import os
import re
import shutil
import textwrap
from typing import TextIO

from skewcheck.common.text import printable

_STYLES = {"fail": "1;31", "error": "1;31", "warn": "1;33", "pass": "1;32", "bold": "1", "dim": "2"}
_MARGIN, _NARROWEST, _WIDEST = 8, 40, 120
# A flag and its argument stay on one line, to be copied. The glue is a control character, which data cannot hold.
_FLAG, _GLUE = re.compile(r"(--[a-z-]+) "), "\0"


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


class Console:
    """Collects lines. On a terminal they are wrapped and coloured; in a log they stay whole, for grep."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream, self._lines = stream, list[str]()
        attached = stream is not None and stream.isatty()
        self._width = max(_NARROWEST, min(shutil.get_terminal_size().columns, _WIDEST)) if attached else None
        self._coloured = attached and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def say(self, label: str, text: str, *, label_style: str = "bold", style: str | None = None) -> None:
        lines = [one_line(text)]
        if self._width:
            glued = _FLAG.sub(rf"\1{_GLUE}", lines[0])
            wrapped = textwrap.wrap(glued, self._width - _MARGIN, break_long_words=False, break_on_hyphens=False)
            lines = [line.replace(_GLUE, " ") for line in wrapped]
        for line in lines:
            self._lines.append(
                self._styled(label, label_style) + " " * (_MARGIN - len(label)) + self._styled(line, style)
            )
            label = ""

    def verbatim(self, text: str, label: str = "") -> None:
        """Never wrapped, so that it can be copied."""
        margin = self._styled(label, "bold") + " " * (_MARGIN - len(label)) if label else ""
        self._lines.append(margin + printable(text))

    def table(self, label: str, rows: list[list[str]]) -> None:
        """The first row is the heading."""
        cells = [[one_line(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        heading, *body = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        self._lines.append(self._styled(label, "bold") + " " * (_MARGIN - len(label)) + self._styled(heading, "dim"))
        self._lines += [" " * _MARGIN + line for line in body]

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def text(self) -> str:
        return "\n".join(self._lines).rstrip()

    def show(self) -> None:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        print(self.text().encode(encoding, "backslashreplace").decode(encoding), file=self._stream)

    def _styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._coloured and style and text else text
