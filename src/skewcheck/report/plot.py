"""Charts as inline SVG, so that a page shows them with no script. Styles come from classes in style.css."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain

from markupsafe import Markup

from skewcheck.report.axes import Axis
from skewcheck.report.markup import escaped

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
