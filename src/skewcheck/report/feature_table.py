"""The rows of the table of all features. They are written here since a template takes three times as long over each."""

from collections.abc import Collection

from markupsafe import Markup

from skewcheck.report import charts, facts
from skewcheck.report.formats import figure, share, signed
from skewcheck.report.markup import anchor, escaped, sort_key
from skewcheck.result.base import SEVERITY
from skewcheck.result.feature import FeatureResult
from skewcheck.result.impact import Impact
from skewcheck.result.model import Result


class FeatureTable:
    """Says which columns there are, and fills them. Names and types are the only free text, and are `escaped`."""

    def __init__(self, result: Result) -> None:
        features = self._features = result.features
        self.types = sorted({feature.type for feature in features if feature.type})
        self.paired = result.join is not None
        self.diagnosed = any(feature.causes for feature in features)
        self.impact = result.impact if any(f.impact and f.impact.effect is not None for f in features) else None
        self.history = result.history if result.history and len(result.history.days) > 1 else None

    def rows(self, with_section: Collection[str]) -> Markup:
        """The row of a feature that has no section is where links to that feature lead."""
        return Markup("".join(self._row(feature, feature.name not in with_section) for feature in self._features))

    def _row(self, feature: FeatureResult, is_target: bool) -> str:
        status, type_, id_ = feature.status, escaped(feature.type or ""), anchor(feature.name)
        target = f' id="{id_}"' if is_target else ""
        cells = [
            f'<tr class="{status}" data-status="{status}" data-type="{type_}"{target}>'
            f'<td data-sort="{SEVERITY[status]}"><span class="badge {status}">{status.capitalize()}</span>'
            f'<th scope="row"><a href="#{id_}">{escaped(feature.name)}</a><td class="wide">{type_}'
        ]
        if self.paired:
            bar = f'<i style="width:{feature.rate:.1%}"></i>' if feature.rate else ""
            cells.append(_number(feature.rate, f'{share(feature.rate)}<span class="meter">{bar}</span>'))
        if self.diagnosed:
            cells.append(f'<td class="wide">{feature.causes[0].kind.replace("_", " ") if feature.causes else ""}')
        if self.impact:
            cells.append(_cost(self.impact, feature.impact.effect if feature.impact else None))
        distance = facts.distance(feature)
        cells.append(_number(distance, figure(distance), "n wide" if self.paired else "n"))
        shape = '<span class="soft">sensitive</span>' if feature.sensitive else charts.small_distribution(feature)
        cells.append(f'<td class="wide">{shape}')
        if self.history:
            cells.append(f'<td class="wide">{charts.small_trend(self.history, feature.name)}')
        return "".join(cells) + "\n"


def _cost(impact: Impact, effect: float | None) -> str:
    return _number(effect, "" if effect is None else signed(effect), f"n {facts.direction(impact, effect)}")


def _number(value: float | None, shown: str, classes: str = "n") -> str:
    return f'<td class="{classes}" data-sort="{sort_key(value)}">{shown}'
