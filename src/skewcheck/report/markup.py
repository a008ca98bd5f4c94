"""Text and figures as they stand in a page."""

from urllib.parse import quote

from markupsafe import escape

from skewcheck.common.text import printable


def escaped(text: str) -> str:
    """Escaping makes markup inert, but alone would let a direction mark in a name reorder the line around it."""
    return str(escape(printable(text)))


def anchor(feature: str) -> str:
    """The fragment that links to a feature in report.html; the same in every run."""
    return f"feature-{quote(feature, safe='')}"


def sort_key(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"
