"""The report as one page, of bounded size whatever was checked."""

import base64
import json
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field

from markupsafe import Markup

from skewcheck.render import charts, facts, sentences
from skewcheck.render.answers import answers
from skewcheck.render.page import render_page, template
from skewcheck.render.waterfall import gap_places, waterfall
from skewcheck.result.feature import FeatureResult
from skewcheck.result.model import Result

# The feature sections' share of a page that stays under 1 MB for 100 features and 3 MB for 1,000.
PLAIN_BYTES = 350_000
PACKED_BYTES, PACKED_BYTES_PER_FEATURE = 180_000, 1_200
OPEN_SECTIONS = 3


@dataclass
class _Sections:
    plain: list[Markup] = field(default_factory=list)
    # The sections that follow, as gzip in base 64, for the page's script to open.
    packed: str = ""
    # The features in either.
    names: set[str] = field(default_factory=set)


def render_html(result: Result, first: Collection[str] = ()) -> str:
    """The features named in `first` get a section ahead of the others, even if they pass."""
    wanted = [*map(result.feature, dict.fromkeys(first))]
    wanted += [feature for feature in result.features if feature.status != "pass" and feature.name not in first]
    sections = _sections(result, wanted)
    return render_page(
        "report.html",
        result=result,
        answers=answers(result),
        sections=sections,
        left_out=len(wanted) - len(sections.names),
        by_name={feature.name: feature for feature in result.features},
        rules=json.dumps(result.run.rules, indent=2, ensure_ascii=False),
        charts=charts,
        facts=facts,
        sentences=sentences,
        waterfall=waterfall,
        gap_places=gap_places,
    )


def _sections(result: Result, features: list[FeatureResult]) -> _Sections:
    sections, plain_bytes, packed = _Sections(), 0, bytearray()
    room = (PACKED_BYTES + PACKED_BYTES_PER_FEATURE * len(result.features)) * 3 // 4
    packer = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    for rank, feature in enumerate(features):
        if len(packed) > room:
            break
        html = template("feature.html").render(
            result=result, feature=feature, open=rank < OPEN_SECTIONS, charts=charts, facts=facts
        )
        sections.names.add(feature.name)
        if plain_bytes < PLAIN_BYTES:
            sections.plain.append(Markup(html))
            plain_bytes += len(html.encode())
        else:
            packed += packer.compress(html.encode())
    if len(sections.names) > len(sections.plain):
        sections.packed = base64.b64encode(packed + packer.flush()).decode()
    return sections
