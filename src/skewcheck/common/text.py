"""Numbers, shares and lists as they are written in sentences."""

import hashlib
from collections.abc import Sequence

_TIME_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)]


def percent(share: float) -> str:
    """Never 0% for something that happened, nor 100% for something short of all."""
    if share in (0, 1) or 0.0995 <= abs(share) < 0.995 or abs(share) > 1:
        return f"{share:.0%}"
    if share >= 0.995:
        return f"{min(share, 0.999):.1%}"
    return f"{share * 100:.2g}%" if abs(share) >= 1e-5 else "under 0.001%"


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in _TIME_UNITS if abs(seconds) >= pair[1]), _TIME_UNITS[-1])
    amount = number(abs(seconds) / size, 2)
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def printable(text: str) -> str:
    """Control and direction characters spelt out, so that data cannot steer a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def digest(*values: object) -> str:
    """Returns a short hash, which tells whether settings or inputs changed without holding them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
