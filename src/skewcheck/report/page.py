"""Pages that are one file each: templates with autoescape, and the stylesheet and script inline."""

import base64
import hashlib
import re
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from skewcheck import __version__
from skewcheck.common import text as wording
from skewcheck.common.text import printable
from skewcheck.report import formats, leads, sentences

_FOLDER = Path(__file__).parent


def render_page(name: str, /, **context: object) -> str:
    """Render a template of templates/ that extends base.html."""
    style, script = _inlined("style.css", "links.css"), _inlined("page.js", "links.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return template(name).render(context, style=Markup(style), script=Markup(script), script_digest=digest)


def _inlined(*files: str) -> str:
    text = "".join((_FOLDER / "templates" / file).read_text(encoding="utf-8") for file in files)
    return "\n".join(map(str.strip, text.splitlines()))


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


def _with_code(advice: str) -> Markup:
    """Advice names keys of the rules between backticks."""
    return Markup(re.sub(r"`([\w.: ]+)`", r"<code>\1</code>", escaped(advice)))


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than rendering. As with Python's own bytecode, a read-only install goes without."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _visible(value: object) -> object:
    """With autoescape, this makes every value `escaped`."""
    return wording.printable(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    bytecode = Path(cache_from_source(__file__)).parent
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        bytecode_cache=_CompiledTemplates(str(bytecode), f"%s.jinja-{jinja2.__version__}"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,
    )
    environment.globals |= {"version": __version__, "leads": leads}
    environment.filters |= {
        "anchor": anchor,
        "between": formats.between,
        "cell": formats.cell,
        "clipped": wording.clipped,
        "duration": wording.duration,
        "figure": formats.figure,
        "label": formats.label,
        "listed": wording.listed,
        "moment": sentences.moment,
        "plural": wording.plural,
        "sentence": sentences.sentence,
        "share": formats.share,
        "signed": formats.signed,
        "sort_key": sort_key,
        "thousands": "{:,}".format,
        "upper_first": wording.upper_first,
        "where": formats.where,
        "with_code": _with_code,
    }
    return environment


def escaped(text: str) -> str:
    """Escaping makes markup inert, but alone would let a direction mark in a name reorder the line around it."""
    return str(escape(printable(text)))


def anchor(name: str, kind: str = "feature") -> str:
    """The fragment that links to a feature or a fault in report.html; the same in every run."""
    return f"{kind}-{quote(name, safe='')}"


def sort_key(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"
