"""The report as one page of bounded size: the faults, the table of features, and their sections."""

import base64
import gzip
import json
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from markupsafe import Markup

from skewcheck.common.text import printable
from skewcheck.report import charts, facts, sentences
from skewcheck.report.charts import gap_places, waterfall
from skewcheck.report.faults import answers, fault_cards, groups
from skewcheck.report.formats import figure, share, signed
from skewcheck.report.page import anchor, escaped, render_page, sort_key, template
from skewcheck.report.sql_layout import ENGINES, lay_out
from skewcheck.result.base import SEVERITY
from skewcheck.result.feature import FeatureResult
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result

# A page stays under 1 MB for 1,000 features. With many more, the table's text alone is larger.
MOST_BYTES, LEAST_ROOM = 980_000, 150_000
FAULT_BYTES, PLAIN_BYTES = 100_000, 300_000
OPEN_SECTIONS = 3


class _Sections(NamedTuple):
    plain: Sequence[Markup] = ()
    # The sections that follow, as gzip in base 64, for the page's script to open. Five times as many fit that way.
    packed: str = ""
    # The features in either.
    names: Collection[str] = ()
    size: int = 0


def render_html(result: Result, first: Collection[str] = ()) -> str:
    """The features named in `first` get a section ahead of the others, even if they pass."""
    features, cards = {feature.name: feature for feature in result.features}, fault_cards(result)
    flagged = [feature.name for feature in result.features if feature.status != "pass"]
    accepted = [feature.name for feature in result.features if feature.mismatches]
    wanted = dict.fromkeys([*(result.feature(name).name for name in first), *flagged, *accepted])
    opened, table = list(wanted)[:OPEN_SECTIONS], FeatureTable(result)
    shared = {"result": result, "charts": charts, "facts": facts, "engine": ENGINES[result.run.engine]}
    shared["lay_out"] = lambda sql: lay_out(sql, result.run.engine)

    faults, fault_bytes = dict[str, Markup](), 0
    for card in cards:
        if fault_bytes < FAULT_BYTES:
            html = template("fault.html").render(shared, card=card, open=len(faults) < OPEN_SECTIONS)
            faults[card.finding.id], fault_bytes = Markup(html), fault_bytes + _size(html)
    shown = cards[: len(faults)]

    def section(name: str) -> str:
        own = [card for card in shown if name in card.fault.features]
        return template("feature.html").render(shared, feature=features[name], cards=own, open=name in opened)

    whole = {
        "answers": answers(result, cards),
        "faults": list(faults.values()),
        "cards": {card.finding.id: card for card in shown},
        "fault_count": len(cards),
        "groups": groups(result, cards),
        "histograms": _packed_histograms([feature for feature in result.features if feature.name not in wanted]),
        "by_name": features,
        "rules": json.dumps(result.run.rules, indent=2, ensure_ascii=False),
        "sentences": sentences,
        "table": table,
        "waterfall": waterfall,
        "gap_places": gap_places,
    }

    def page(sections: _Sections, rows: Markup) -> str:
        left_out = len(wanted) - len(sections.names)
        return render_page("report.html", **shared, **whole, sections=sections, left_out=left_out, rows=rows)

    room = max(MOST_BYTES - _size(page(_Sections(), Markup())) - table.text_bytes, LEAST_ROOM)
    sections = _fitted(list(wanted), section, room - min(table.chart_bytes, room // 3))
    return page(sections, table.rows(sections.names, room - sections.size))


def _fitted(names: list[str], section: Callable[[str], str], room: int) -> _Sections:
    plain, size, packed, shown = [], 0, b"", set()
    packer = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    for name in names:
        if size < min(PLAIN_BYTES, room // 2):
            plain.append(Markup(section(name)))
            size += _size(plain[-1])
        elif size + len(packed) * 4 / 3 < room:
            packed += packer.compress(section(name).encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
        else:
            break
        shown.add(name)
    encoded = base64.b64encode(packed + packer.flush()).decode() if packed else ""
    return _Sections(plain, encoded, shown, size + len(encoded))


def _packed_histograms(features: list[FeatureResult]) -> str:
    """Returns the bars that the script draws when a row is opened. A thousand finished charts would not fit."""
    bars = {
        anchor(f.name): [(printable(name), *shares) for name, *shares in charts.histogram_bars(f)] for f in features
    }
    return base64.b64encode(gzip.compress(json.dumps(bars, separators=(",", ":")).encode(), 6, mtime=0)).decode()


def _size(html: str) -> int:
    return len(html.encode())


class FeatureTable:
    """Says which columns there are, and fills them. Names and types are the only free text, and are `escaped`."""

    def __init__(self, result: Result) -> None:
        features = self._features = result.features
        self.types = sorted({feature.type for feature in features if feature.type})
        self.paired = result.join is not None
        self.diagnosed = any(feature.causes for feature in features)
        self.impact = result.impact if any(f.impact and f.impact.effect is not None for f in features) else None
        self.history = result.history if result.history and len(result.history.days) > 1 else None
        self._cells = [self._text_cells(feature) for feature in features]
        self._charts = [self._chart_cells(feature) for feature in features]
        self.chart_bytes = sum(map(_size, self._charts))
        self.text_bytes = _size(self.rows((), 0))

    def rows(self, with_section: Collection[str], chart_bytes: int) -> Markup:
        """The worst features get their small charts, as far as `chart_bytes` go."""
        rows, no_charts = [], '<td class="wide">' * (2 if self.history else 1)
        for feature, cells, drawn in zip(self._features, self._cells, self._charts, strict=True):
            status, chart_bytes = feature.status, chart_bytes - _size(drawn)
            # The row of a feature that has no section is where links to that feature lead.
            target = "" if feature.name in with_section else f' id="{anchor(feature.name)}"'
            start = f'<tr class="{status}" data-status="{status}" data-type="{escaped(feature.type or "")}"{target}>'
            rows.append(f"{start}{cells}{drawn if chart_bytes >= 0 else no_charts}\n")
        return Markup("".join(rows))

    def _chart_cells(self, feature: FeatureResult) -> str:
        shape = '<span class="soft">sensitive</span>' if feature.sensitive else charts.small_distribution(feature)
        trend = f'<td class="wide trend">{charts.small_trend(self.history, feature.name)}' if self.history else ""
        return f'<td class="wide">{shape}{trend}'

    def _text_cells(self, feature: FeatureResult) -> str:
        status, type_ = feature.status, escaped(feature.type or "")
        cells = [
            f'<td data-sort="{SEVERITY[status]}"><span class="badge {status}">{status.capitalize()}</span>'
            f'<th scope="row"><a href="#{anchor(feature.name)}">{escaped(feature.name)}</a><td class="wide">{type_}'
        ]
        if self.paired:
            bar = f'<i style="width:{feature.rate:.1%}"></i>' if feature.rate else ""
            cells.append(_number(feature.rate, f'{share(feature.rate)}<span class="meter">{bar}</span>'))
        if self.diagnosed:
            cells.append(f'<td class="wide">{feature.causes[0].kind.replace("_", " ") if feature.causes else ""}')
        if self.impact:
            cells.append(_cost_cell(self.impact, feature.impact.effect if feature.impact else None))
        distance = facts.distance(feature)
        cells.append(_number(distance, figure(distance), "n wide" if self.paired else "n"))
        return "".join(cells)


def _cost_cell(impact: Impact, effect: float | None) -> str:
    return _number(effect, "" if effect is None else signed(effect), f"n {facts.direction(impact, effect)}")


def _number(value: float | None, shown: str, classes: str = "n") -> str:
    return f'<td class="{classes}" data-sort="{sort_key(value)}">{shown}'
