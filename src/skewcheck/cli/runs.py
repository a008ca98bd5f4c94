"""The commands that read finished runs: `explain` and `report`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.progress import REREADING, showing_progress
from skewcheck.common.text import plural, printable

if TYPE_CHECKING:
    from skewcheck.pipeline.investigate import Mismatches


def explain(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its result.json.")],
    feature: Annotated[str | None, typer.Argument(help="The feature's name.")] = None,
    request: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Show this request instead. Repeat it for an id of several columns."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="With --request: print all its rows as JSON.")] = False,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all its mismatching rows to a .parquet or .csv file.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the inputs by these rules, not those stored in the run.")
    ] = None,
    search: Annotated[bool, typer.Option("--search", help="Search further for the edit of the offline SQL.")] = False,
) -> None:
    """Show one feature of a finished run in depth and export its mismatching rows, or show one request."""
    from skewcheck.report.terminal import print_feature
    from skewcheck.result.model import Result

    if request and not (feature or export or search):
        _explain_request(run, request, rules, json)
        return
    if request or json or feature is None:
        raise SkewcheckError(
            "Give a feature's name, or --request. --json is for a request; --export and --search are not."
        )
    if export and export.suffix.lower() not in (".parquet", ".csv"):
        raise SkewcheckError("--export takes a file that ends in .parquet or .csv.")
    result = Result.load(run)
    found = result.feature(feature)
    print_feature(result, feature)
    if not (export or search or (found.mismatches and feature != result.score_column)):
        return
    from skewcheck.pipeline.investigate import reopened
    from skewcheck.pipeline.stored_rules import needs_code
    from skewcheck.rules.load import load_rules

    if needs_code(result, feature) and not (export or search or rules):
        return
    try:
        with ExitStack() as opened:
            with showing_progress(REREADING):
                mismatches = opened.enter_context(reopened(result, feature, load_rules(rules, {}) if rules else None))
            inputs = mismatches.comparison.inputs
            if export and _is_an_input(export, [read.location for read in (*result.run.inputs, *inputs)]):
                raise SkewcheckError(f"{export} is one of the run's inputs, or would be read as one. Export elsewhere.")
            # The same files under the same rules give the same count, so the join is spared.
            is_same = not rules and all(read.fingerprint for read in inputs)
            if mismatches.changed or (not is_same and mismatches.count != found.mismatches):
                _tell(
                    f"Changed since that run: {', '.join(mismatches.changed) or 'the inputs'}. {feature} now differs "
                    f"on {plural(mismatches.count, 'row')}; it was {found.mismatches:,}."
                )
            if export:
                with showing_progress("Writing the rows"):
                    mismatches.export(export)
                _tell(f"Wrote {plural(mismatches.count, 'row')} to {export}.")
            if search:
                _search(mismatches)
    except SkewcheckError as error:
        if export or search:
            raise
        _tell(f"The inputs could not be read again: {error}")


def _explain_request(run: Path, id_: list[str], rules: Path | None, as_json: bool) -> None:
    from skewcheck.pipeline.one_request import explain_request
    from skewcheck.report.console import Console
    from skewcheck.report.request import write_request
    from skewcheck.result.model import Result
    from skewcheck.rules.load import load_rules

    with showing_progress(REREADING):
        detail = explain_request(Result.load(run), id_, load_rules(rules, {}) if rules else None)
    if as_json:
        sys.stdout.buffer.write(f"{detail.model_dump_json()}\n".encode())
    else:
        write_request(console := Console(sys.stdout), detail)
        console.show()


def _search(mismatches: "Mismatches") -> None:
    from skewcheck.report.findings.edits import describe_fruitless
    from skewcheck.report.terminal import print_edits

    with showing_progress() as progress:
        edits, search = mismatches.search(progress)
    print_edits(edits)
    if not edits:
        print(printable(describe_fruitless(search, mismatches.feature)))


def _is_an_input(path: Path, locations: list[str]) -> bool:
    path = path.resolve()
    return any(path.is_relative_to(Path(place).resolve()) or path.match(place) for place in locations)


def _tell(news: str) -> None:
    print(printable(news), file=sys.stderr)


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its result.json.")],
    markdown: Annotated[bool, typer.Option("--markdown", help="A summary for a pull request or a CI page.")] = False,
    text: Annotated[bool, typer.Option("--text", help="Print the terminal's summary, with every finding.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html beside result.json; Markdown goes to standard output."),
    ] = None,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Put this feature's section first. May be repeated.")
    ] = None,
) -> None:
    """Render a finished run again from its result.json, as HTML, Markdown or text.

    Exits 0 whatever the run's verdict was, and 2 if it could not be read.
    """
    from skewcheck.common.files import write_text
    from skewcheck.report.console import one_line
    from skewcheck.report.html import render_html
    from skewcheck.report.markdown import render_markdown
    from skewcheck.report.terminal import print_summary
    from skewcheck.result.gate import CheckOrGateResult, GateResult

    result = CheckOrGateResult.load(run)
    if text:
        if markdown or out or feature or result.gate:
            raise SkewcheckError("--text prints the summary of a check, and takes no other flag.")
        print_summary(result, None, all_findings=True)
        return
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
        page = render_gate_page(GateResult.load(run))
    else:
        page = render_markdown(result) if markdown else render_html(result, feature or ())
    if markdown and not out:
        # UTF-8 whatever the locale, since it is piped to a file or a forge.
        sys.stdout.buffer.write(page.encode())
        return
    out = out or (run if run.is_dir() else run.parent) / "report.html"
    write_text(out, page)
    print(f"Wrote {one_line(str(out))}")
