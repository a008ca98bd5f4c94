"""`skewcheck report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its result.json.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="A summary for a pull request or a CI page.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html beside result.json; Markdown goes to standard output."),
    ] = None,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Put this feature's section first. May be repeated.")
    ] = None,
) -> None:
    """Render a finished run again from its result.json, as HTML or Markdown.

    Exits 0 whatever the run's verdict was, and 2 if it could not be read.
    """
    from skewcheck.common.errors import SkewcheckError
    from skewcheck.common.files import write_text
    from skewcheck.report.console import one_line
    from skewcheck.report.html import render_html
    from skewcheck.report.markdown import render_markdown
    from skewcheck.result.gate import Gate, GateResult
    from skewcheck.result.model import Result

    class AnyResult(Result):
        gate: Gate | None = None

    result = AnyResult.load(run)
    endings = [".md"] if markdown else [".html", ".md"]
    if out and out.suffix.lower() not in endings:
        raise SkewcheckError(f"--out takes a file that ends in {' or '.join(endings)}, which {out} does not.")
    markdown = markdown or (out is not None and out.suffix.lower() == ".md")
    if markdown and feature:
        raise SkewcheckError("--feature is for the HTML report. For one feature as text, use `skewcheck explain`.")
    if result.gate:
        from skewcheck.report.gate import render_gate_page

        if markdown or feature:
            raise SkewcheckError(f"{run} holds a gate's decision, which has a page but no Markdown or --feature.")
        text = render_gate_page(GateResult.load(run))
    else:
        text = render_markdown(result) if markdown else render_html(result, feature or ())
    if markdown and not out:
        # UTF-8 whatever the locale, since it is piped to a file or a forge.
        sys.stdout.buffer.write(text.encode())
        return
    out = out or (run if run.is_dir() else run.parent) / "report.html"
    write_text(out, text)
    print(f"Wrote {one_line(str(out))}")
