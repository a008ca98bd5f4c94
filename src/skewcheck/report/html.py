"""The report as one page of bounded size: the first screen's answers, the table of features, and their sections."""

import base64
import json
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from markupsafe import Markup

from skewcheck.common.text import clipped, percent, plural, upper_first
from skewcheck.report import charts, facts, sentences
from skewcheck.report.charts import gap_places, waterfall
from skewcheck.report.facts import direction
from skewcheck.report.formats import figure, share, signed, where
from skewcheck.report.page import anchor, escaped, render_page, sort_key, template
from skewcheck.result.base import SEVERITY
from skewcheck.result.feature import FeatureResult
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result

# A page stays under 1 MB for 1,000 features. With many more, the table's text alone is larger.
MOST_BYTES, LEAST_ROOM = 980_000, 250_000
PLAIN_BYTES = 350_000
OPEN_SECTIONS = 3
_LONGEST = 60


class _Sections(NamedTuple):
    plain: Sequence[Markup] = ()
    # The sections that follow, as gzip in base 64, for the page's script to open. Five times as many fit that way.
    packed: str = ""
    # The features in either.
    names: Collection[str] = ()
    size: int = 0


def render_html(result: Result, first: Collection[str] = ()) -> str:
    """The features named in `first` get a section ahead of the others, even if they pass."""
    features = {feature.name: feature for feature in result.features}
    flagged = [feature.name for feature in result.features if feature.status != "pass"]
    wanted = list(dict.fromkeys([*(result.feature(name).name for name in first), *flagged]))
    shared, table = {"result": result, "charts": charts, "facts": facts}, FeatureTable(result)

    def section(name: str) -> str:
        return template("feature.html").render(shared, feature=features[name], open=name in wanted[:OPEN_SECTIONS])

    def page(sections: _Sections, rows: Markup) -> str:
        return render_page(
            "report.html",
            **shared,
            answers=answers(result),
            sections=sections,
            left_out=len(wanted) - len(sections.names),
            by_name=features,
            rules=json.dumps(result.run.rules, indent=2, ensure_ascii=False),
            sentences=sentences,
            table=table,
            rows=rows,
            waterfall=waterfall,
            gap_places=gap_places,
        )

    room = max(MOST_BYTES - _size(page(_Sections(), Markup())) - table.text_bytes, LEAST_ROOM)
    sections = _fitted(wanted, section, room - min(table.chart_bytes, room // 3))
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


def _size(html: str) -> int:
    return len(html.encode())


class Answer(NamedTuple):
    question: str
    value: str
    note: str | None = None
    # `worse` or `better`.
    tone: str = ""
    # The feature that `value` links to.
    feature: str | None = None


def answers(result: Result) -> list[Answer]:
    if result.status == "error" or result.had_no_traffic:
        return []
    first = next((feature for feature in result.features if feature.status != "pass"), None)
    if first:
        found = [_cost(result), _first(result, first), _why(first), _where(first), _since(result, first)]
    else:
        accepted = sum(feature.is_accepted for feature in result.features)
        verdict = f"all pass, {accepted:,} with accepted skew" if accepted else "all pass"
        found = [Answer("Features", f"{len(result.features):,}", verdict), *_rows(result), _cost(result)]
    if not result.impact:
        found.append(Answer("Cost", "Not measured", "it takes an impact section in the rules") if result.join else None)
    return [answer for answer in found if answer]


def _cost(result: Result) -> Answer | None:
    if not result.impact:
        return None
    impact = result.impact.newest_labelled
    question, main = "Cost" if impact is result.impact else f"Cost on {impact.date}", impact.main
    if not main or main.gap is None:
        return Answer(question, "Not measured", impact.reason)
    note = f"{figure(main.offline)} offline, {figure(main.replay)} in replay"
    if main.gap and main.interval and not main.is_sure:
        return Answer(question, f"{signed(main.gap)} {main.title}", f"{note}; may be chance")
    value = f"{signed(main.gap)} {main.title}" if main.gap else f"No change in {main.title}"
    return Answer(question, value, note, direction(impact, main.gap))


def _first(result: Result, feature: FeatureResult) -> Answer:
    notes = [f"differs on {percent(feature.rate)} of rows"] if feature.rate else []
    if result.impact and feature.impact and direction(result.impact, feature.impact.fix_gain) == "better":
        notes.append(f"a fix gives {signed(feature.impact.fix_gain)}")
    question = "Fix first" if feature.status == "fail" else "Look at first"
    return Answer(question, clipped(feature.name, _LONGEST), "; ".join(notes), feature=feature.name)


def _why(feature: FeatureResult) -> Answer | None:
    if not feature.causes:
        return Answer("Why", upper_first(feature.reason)) if feature.reason else None
    cause = feature.causes[0]
    part = f"{percent(cause.share)} of its mismatches" if feature.mismatches else None
    if cause.kind == "unexplained" and not cause.headline:
        return Answer("Why", "No known pattern", part)
    return Answer("Why", upper_first(cause.headline.removeprefix("is ") or cause.summary), part)


def _where(feature: FeatureResult) -> Answer | None:
    if unconfirmed := feature.unconfirmed:
        guess = f"Perhaps {clipped(where(unconfirmed.where), _LONGEST)}" if unconfirmed.where else "Not known"
        return Answer("Where", guess, "too few requests to confirm a slice")
    if not feature.slices:
        return Answer("Where", "No slice stands out") if feature.mismatches else None
    found = feature.slices[0]
    note = f"{percent(found.rate)} of rows there, {percent(found.rate_elsewhere)} elsewhere"
    return Answer("Where", clipped(where(found.where), _LONGEST), note)


def _since(result: Result, feature: FeatureResult) -> Answer | None:
    if feature.onset:
        until = f", until {feature.ended:%H:%M on %Y-%m-%d}" if feature.ended else ""
        return Answer("Since", f"{feature.onset:%H:%M} UTC", f"on {feature.onset:%Y-%m-%d}{until}")
    if feature.daily_pattern:
        return Answer("When", "Daily", feature.daily_pattern)
    incident = result.history.incident_of(feature.name) if result.history else None
    if incident and incident.opened < result.run.date:
        return Answer("Since", str(incident.opened), "the first run that found it")
    if unconfirmed := feature.unconfirmed:
        guess = f"Perhaps {unconfirmed.onset:%H:%M} UTC" if unconfirmed.onset else "Not known"
        return Answer("Since", guess, "too few requests to confirm an onset")
    if feature.ended:
        return Answer("Until", f"{feature.ended:%H:%M} UTC", f"on {feature.ended:%Y-%m-%d}")
    return Answer("Since", "No onset found", "within the period checked") if feature.timeline else None


def _rows(result: Result) -> list[Answer]:
    if join := result.join:
        note = f"{percent(join.serving.coverage)} of serving, {percent(join.offline.coverage)} of offline"
        return [Answer("Rows compared", f"{join.serving.matched:,}", note)]
    if sides := result.population:
        return [
            Answer("Serving rows", f"{sides.serving_rows:,}", f"against {plural(sides.offline_rows, 'offline row')}")
        ]
    return []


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
        trend = f'<td class="wide">{charts.small_trend(self.history, feature.name)}' if self.history else ""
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
