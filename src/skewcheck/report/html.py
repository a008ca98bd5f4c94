"""The report as one page, of bounded size whatever was checked."""

import base64
import json
import zlib
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from markupsafe import Markup

from skewcheck.report import charts, facts, sentences
from skewcheck.report.answers import answers
from skewcheck.report.feature_table import FeatureTable
from skewcheck.report.page import render_page, template
from skewcheck.report.waterfall import gap_places, waterfall
from skewcheck.result.model import Result

# A page stays under 1 MB for 100 features and 3 MB for 1,000.
MOST_BYTES, MOST_BYTES_PER_FEATURE = 770_000, 2_200
PLAIN_BYTES = 350_000
OPEN_SECTIONS = 3
# What zlib may hold back before it is flushed, and one more section.
_SLACK_BYTES = 80_000


class _Sections(NamedTuple):
    plain: list[Markup]
    # The sections that follow, as gzip in base 64, for the page's script to open.
    packed: str
    # The features in either.
    names: set[str]


def render_html(result: Result, first: Collection[str] = ()) -> str:
    """The features named in `first` get a section ahead of the others, even if they pass."""
    features = {feature.name: feature for feature in result.features}
    flagged = [feature.name for feature in result.features if feature.status != "pass"]
    wanted = list(dict.fromkeys([*(result.feature(name).name for name in first), *flagged]))
    shared = {"result": result, "charts": charts, "facts": facts}

    @cache
    def section(name: str) -> str:
        return template("feature.html").render(shared, feature=features[name], open=name in wanted[:OPEN_SECTIONS])

    def page(sections: _Sections) -> str:
        return render_page(
            "report.html",
            **shared,
            answers=answers(result),
            sections=sections,
            left_out=len(wanted) - len(sections.names),
            by_name=features,
            rules=json.dumps(result.run.rules, indent=2, ensure_ascii=False),
            sentences=sentences,
            table=FeatureTable(result),
            waterfall=waterfall,
            gap_places=gap_places,
        )

    most = MOST_BYTES + MOST_BYTES_PER_FEATURE * len(features)
    html = page(sections := _fitted(wanted, section, most))
    if sections.packed and (excess := len(html.encode()) - most) > 0:
        return page(_fitted(wanted, section, len(sections.packed) - excess - _SLACK_BYTES))
    return html


def _fitted(names: list[str], section: Callable[[str], str], most_packed: int) -> _Sections:
    plain, plain_bytes, packed, shown = [], 0, bytearray(), set()
    packer = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    for name in names:
        if plain_bytes < PLAIN_BYTES:
            plain.append(Markup(section(name)))
            plain_bytes += len(section(name).encode())
        elif len(packed) * 4 / 3 < most_packed:
            packed += packer.compress(section(name).encode())
        else:
            break
        shown.add(name)
    encoded = base64.b64encode(packed + packer.flush()).decode()
    return _Sections(plain, encoded if len(shown) > len(plain) else "", shown)
