"""Axes, and plots as inline SVG that need no script. Styles come from classes in style.css."""

import datetime as dt
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

from markupsafe import Markup

from skewcheck.report.page import escaped

_SUFFIXES = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")]
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = [
    *(1, 5, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 5, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 3, 7, 14, 30, 91, 182, 365, 730, 1826, 3652)),
]
_TIME_PATTERNS = [(_MINUTE, "%H:%M:%S"), (_DAY, "%H:%M"), (91 * _DAY, "%b %d"), (math.inf, "%Y-%m")]
_LAGS = [(_HOUR, "1h"), (_DAY, "1d"), (_MINUTE, "1m"), (7 * _DAY, "7d"), (6 * _HOUR, "6h"), (600, "10m"), (10, "10s")]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# Years 1 to 9999, less a margin. Sentinel times can lie beyond.
FIRST_TIME, LAST_TIME = -6e10, 2.5e11
_LARGEST, _SMALLEST = 1e300, 1e-300


class Axis(NamedTuple):
    title: str
    # From 0 at one end to 1 at the other.
    place: Callable[[float], float]
    ticks: list[tuple[float, str]]


def number_axis(values: Iterable[float | None], title: str, *, whole: bool = False, ticks: int = 5) -> Axis:
    """Spans the values. Include 0 among them for an axis that starts there."""
    low, high = _ends(values)
    marks, step = _round_steps(low, high, ticks, smallest=1 if whole else 0)
    labels = _labels(marks, step)
    every = 2 if max(map(len, labels), default=0) > 9 else 1
    return Axis(title, _linear(low, high), list(zip(marks, labels, strict=True))[::every])


def share_axis(shares: Iterable[float | None], title: str) -> Axis:
    """From 0% to a round share above the largest."""
    high = max((share for share in shares if share), default=0.01)
    step = _round_step(high / 4)
    count = math.ceil(high / step - 1e-9)
    return Axis(title, _linear(0, count * step), [(i * step, f"{i * step * 100:.6g}%") for i in range(count + 1)])


def time_axis(seconds: Iterable[float], title: str = "Time") -> Axis:
    """Takes epoch seconds."""
    low, high = _ends(seconds)
    if low < FIRST_TIME or high > LAST_TIME or high - low < 2:
        return number_axis([low, high], f"{title}, in epoch seconds")
    step = next((s for s in _TIME_STEPS if (high - low) / s <= 5), _round_step((high - low) / 4))
    first, last = (EPOCH + dt.timedelta(seconds=end) for end in (low + (high - low) / 30, high - (high - low) / 30))
    one_day = step < _DAY and first.date() == last.date()

    def label(mark: float) -> str:
        pattern = next(pattern for below, pattern in _TIME_PATTERNS if step < below)
        new_day = step < _DAY and not mark % _DAY
        if new_day and one_day:
            return "24:00" if mark > first.timestamp() else "00:00"
        return format(EPOCH + dt.timedelta(seconds=mark), "%b %d" if new_day else pattern)

    marks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    day = f"{first:%Y-%m-%d}, " if one_day else ""
    return Axis(f"{title} ({day}UTC)", _linear(low, high), [(mark, label(mark)) for mark in marks])


def date_axis(dates: Sequence[dt.date], title: str) -> Axis:
    """One slot for each date, from 0 to their number, labelled back from the newest."""
    shown = range(len(dates) - 1, -1, -math.ceil(len(dates) / 5))
    return Axis(title, _linear(0, len(dates)), [(slot + 0.5, f"{dates[slot]:%b %d}") for slot in shown])


def spread_axis(values: Sequence[float], title: str, *, whole: bool = False) -> Axis:
    """Linear, unless a heavy tail would crowd most values into a corner: then logarithmic either side of 0."""
    ordered = sorted(values)
    low, high = _ends(ordered)
    sizes = sorted(map(abs, filter(None, values)))
    crowded = ordered[len(ordered) * 3 // 5] / 2 - ordered[len(ordered) // 10] / 2 < (high / 2 - low / 2) / 25
    is_wide = crowded and sizes and sizes[-1] > 50 * sizes[len(sizes) // 5]
    return (log_axis if is_wide else number_axis)(ordered, title, whole=whole)


def log_axis(values: Sequence[float], title: str, *, whole: bool = False) -> Axis:
    """Logarithmic either side of 0, or linear for values within a factor of ten."""
    low, high = _ends(values)
    sizes = sorted(map(abs, filter(None, values)))
    if not sizes or sizes[-1] < 10 * sizes[0]:
        return number_axis(values, title, whole=whole)
    unit = max(sizes[len(sizes) // 20], sizes[-1] * 1e-30, _SMALLEST)
    warped = _linear(math.asinh(low / unit), math.asinh(high / unit))
    return _by_decades(title, lambda value: warped(math.asinh(_bounded(value) / unit)), low, high, unit)


def lag_axis(seconds: Sequence[float], title: str) -> Axis:
    """Logarithmic either side of 0, since lags are tried from minutes to days."""
    low, high = _ends(seconds)
    unit = max(min((abs(lag) for lag in seconds if lag), default=1), 1)
    warped = _linear(math.asinh(low / unit), math.asinh(high / unit))

    def place(lag: float) -> float:
        return warped(math.asinh(lag / unit))

    labels = {0.0: "0"} | {sign * lag: f"{'−' * (sign < 0)}{text}" for lag, text in _LAGS for sign in (1, -1)}
    marks = _spaced([mark for mark in labels if low <= mark <= high], place, 0.1)
    return Axis(f"{title} (log scale)", place, [(mark, labels[mark]) for mark in marks])


def binned_axis(edges: Sequence[float], title: str, *, whole: bool = False) -> Axis:
    """Gives each bin the same width, even if the edges widen along a heavy tail."""
    widths = [high / 2 - low / 2 for low, high in pairwise(edges)]
    if min(widths) <= 0 or max(widths) < 1.5 * min(widths):
        return number_axis(edges, title, whole=whole)

    def place(value: float) -> float:
        index = min(max(bisect_right(edges, value) - 1, 0), len(widths) - 1)
        return (index + (value / 2 - edges[index] / 2) / widths[index]) / len(widths)

    return _by_decades(title, place, edges[0], edges[-1], max(2 * min(widths), _SMALLEST))


def _by_decades(title: str, place: Callable[[float], float], low: float, high: float, unit: float) -> Axis:
    powers = [10.0**p for p in range(math.floor(math.log10(unit)), int(math.log10(max(-low, high, unit))) + 1)]
    wanted = [0, *(factor * power for factor in (1, -1, 3, -3) for power in powers)]
    marks = _spaced([mark for mark in wanted if low <= mark <= high], place, 0.14)
    if len(marks) < 2:
        marks = [low, high]
    return Axis(f"{title} (log scale)", place, [(m, _labels([m], abs(m) / 10 or 1)[0]) for m in marks])


def _spaced(wanted: Iterable[float], place: Callable[[float], float], gap: float) -> list[float]:
    """The marks whose labels have room, earlier ones first served."""
    kept: list[float] = []
    for mark in wanted:
        if all(abs(place(mark) - place(other)) > gap for other in kept):
            kept.append(mark)
    return sorted(kept)


def _bounded(value: float) -> float:
    return value if -_LARGEST <= value <= _LARGEST else math.copysign(_LARGEST, value)


def _ends(values: Iterable[float | None]) -> tuple[float, float]:
    finite = [value for value in values if value is not None and math.isfinite(value)]
    low, high = _bounded(min(finite, default=0)), _bounded(max(finite, default=1))
    if high - low > max(abs(low) * 1e-14, _SMALLEST):
        return low, high
    reach = max(abs(low) / 10, 1)
    return (0, 1) if low == 0 else (low - reach, high + reach)


def _linear(low: float, high: float) -> Callable[[float], float]:
    span = high - low
    return lambda value: (value - low) / span


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= least * (1 - 1e-9))


def _round_steps(low: float, high: float, most: int, smallest: float) -> tuple[list[float], float]:
    step = max(_round_step((high - low) / most), smallest)
    if smallest and step == 2.5:
        step = 2
    return [i * step for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)], step


def _labels(marks: Sequence[float], step: float) -> list[str]:
    """As short as they can be while still telling the marks apart."""
    largest = max(map(abs, marks), default=0) or step
    digits = min(16, max(0, math.floor(math.log10(largest)) - math.floor(math.log10(step))) + 2)
    size, suffix = next(((s, x) for s, x in _SUFFIXES if s <= largest < 1e15 and step >= s / 2), (1, ""))
    rounded = [float(f"{mark / size:.{digits}g}") for mark in marks]
    return [f"{mark:,.15g}{suffix}".replace("-", "−", mark < 0) if mark else "0" for mark in rounded]


def edge_labels(edges: Sequence[float]) -> list[str]:
    """Returns each edge with just enough digits to tell it from its neighbours."""
    widths = [high / 2 - low / 2 for low, high in pairwise(edges)]
    labels = []
    for edge, width in zip(edges, [widths[0], *widths], strict=True):
        decimals = 1 - math.floor(math.log10(width)) if width > 0 else 15
        labels.append(f"{round(edge, decimals) + 0.0:,.15g}".replace("-", "−", edge < 0))
    return labels


_TOP, _BOTTOM, _RIGHT = 16, 38, 16
_LETTER = 6.3
SPARKLINE_WIDTH, SPARKLINE_HEIGHT = 96, 22


class Plot:
    """Two labelled axes and the marks drawn between them. `kind` is always a class of the stylesheet."""

    def __init__(self, x: Axis, y: Axis, *, width: int = 340, height: int = 210) -> None:
        self._axes, self._size = (x, y), (width, height)
        self._left = round(24 + _LETTER * max((len(label) for _, label in y.ticks), default=1))
        self._right, self._floor = width - _RIGHT, height - _BOTTOM
        self._x, self._y = _pixels(x, self._left, self._right), _pixels(y, self._floor, _TOP)
        self._marks: list[str] = []

    def line(self, xs: Iterable[float], ys: Iterable[float | None], kind: str) -> "Plot":
        """Broken where a value is missing. A value between two gaps shows as a dot."""
        path, joined = [], False
        for x, y in zip(xs, ys, strict=True):
            if y is not None:
                path.append(f"L{self._x(x)} {self._y(y)}" if joined else f"M{self._x(x)} {self._y(y)}h0")
            joined = y is not None
        return self._path(path, f"line {kind}")

    def steps(self, edges: Sequence[float], heights: Iterable[float | None], kind: str) -> "Plot":
        """The outline of a histogram."""
        tops = (f"V{self._y(h) if h else self._floor}H{self._x(e)}" for h, e in zip(heights, edges[1:], strict=True))
        return self._path([f"M{self._x(edges[0])} {self._floor}", *tops, f"V{self._floor}"], f"steps {kind}")

    def dots(self, xs: Iterable[float], ys: Iterable[float], kind: str) -> "Plot":
        return self._path((f"M{x} {y}h0" for x, y in self._distinct(xs, ys)), f"dots {kind}")

    def crosses(self, xs: Iterable[float], ys: Iterable[float], kind: str) -> "Plot":
        return self._path((f"M{x - 2} {y - 2}l4 4m0-4l-4 4" for x, y in self._distinct(xs, ys)), f"line {kind}")

    def band(self, start: float, end: float) -> "Plot":
        """Shade a stretch of the x axis."""
        return self._path([f"M{self._x(start)} {_TOP}H{self._x(end)}V{self._floor}H{self._x(start)}z"], "band")

    def mark_x(self, x: float, label: str) -> "Plot":
        """A labelled upright rule, such as an onset."""
        at = self._x(x)
        anchor = (
            "start" if at < self._left + 3 * len(label) else "end" if at > self._right - 3 * len(label) else "middle"
        )
        self._path([f"M{at} {_TOP - 2}V{self._floor}"], "rule")
        self._marks.append(_text(at, _TOP - 6, label, f' class="note {anchor}"'))
        return self

    def mark_y(self, y: float, label: str) -> "Plot":
        """A labelled level rule, such as a limit."""
        self._path([f"M{self._left} {self._y(y)}H{self._right}"], "rule")
        below = self._y(y) < _TOP + 30
        self._marks.append(_text(self._left + 3, self._y(y) + (13 if below else -5), label, ' class="note start"'))
        return self

    def svg(self, description: str) -> Markup:
        """`description` is what a screen reader says in place of the picture."""
        (x, y), (width, height) = self._axes, self._size
        levels = "".join(f"M{self._left} {self._y(value)}H{self._right}" for value, _ in y.ticks)
        notches = "".join(f"M{self._x(value)} {self._floor}v4" for value, _ in x.ticks)
        parts = [
            f'<svg class="plot" viewBox="0 0 {width} {height}" role="img" aria-label="{escaped(description)}">',
            f'<path class="grid" d="{levels}"/>',
            f'<path class="axis" d="M{self._left} {self._floor}H{self._right}{notches}"/>',
            *(_text(self._x(value), self._floor + 16, label) for value, label in x.ticks),
            '<g class="end">',
            *(_text(self._left - 6, self._y(value) + 4, label) for value, label in y.ticks),
            '</g><g class="titles">',
            _text((self._left + self._right) // 2, height - 5, x.title),
            _text(-(_TOP + self._floor) // 2, 10, y.title, ' transform="rotate(-90)"'),
            "</g>",
            *self._marks,
            "</svg>",
        ]
        return Markup("".join(parts))

    def _distinct(self, xs: Iterable[float], ys: Iterable[float]) -> list[tuple[int, int]]:
        return sorted(set(zip(map(self._x, xs), map(self._y, ys), strict=True)))

    def _path(self, path: Iterable[str], kind: str) -> "Plot":
        if drawn := "".join(path):
            self._marks.append(f'<path class="{kind}" d="{drawn}"/>')
        return self


def sparkline(description: str, **series: Sequence[float | None]) -> Markup:
    """Tiny histograms on one scale, with no axes, for a table's cell. Each keyword is a class of the stylesheet."""
    tallest = max(filter(None, chain(*series.values())), default=1)
    floor, paths = SPARKLINE_HEIGHT - 1, ""
    for kind, heights in series.items():
        tops = [floor - (round((floor - 1) * height / tallest) or 1) if height else floor for height in heights]
        paths += f'<path class="steps {kind}" d="M0 {floor}{_equal_steps(len(tops)) % tuple(tops)}V{floor}"/>'
    size = f"0 0 {SPARKLINE_WIDTH} {SPARKLINE_HEIGHT}"
    return Markup(f'<svg class="spark" viewBox="{size}" role="img" aria-label="{escaped(description)}">{paths}</svg>')


@cache
def _equal_steps(count: int) -> str:
    """A path across a sparkline, with each step's height left to fill in."""
    return "".join(f"V%dH{round(SPARKLINE_WIDTH / count * index)}" for index in range(1, count + 1))


def _pixels(axis: Axis, start: int, end: int) -> Callable[[float], int]:
    place, length = axis.place, end - start
    return lambda value: start if (at := place(value)) < 0 else end if at > 1 else round(start + at * length)


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}"{attributes}>{escaped(text)}</text>'
