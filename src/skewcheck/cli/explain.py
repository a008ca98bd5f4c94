"""`skewcheck explain`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import plural, printable


def explain(
    run: Annotated[Path, typer.Argument(help="A run's folder, or its result.json.")],
    feature: Annotated[str, typer.Argument(help="The feature's name.")],
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write all its mismatching rows to a .parquet or .csv file.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the inputs by these rules, not those stored in the run.")
    ] = None,
) -> None:
    """Show one feature of a finished run in depth, and export its mismatching rows."""
    from skewcheck.report.terminal import print_feature
    from skewcheck.result.model import Result

    if export and export.suffix.lower() not in (".parquet", ".csv"):
        raise SkewcheckError("--export takes a file that ends in .parquet or .csv.")
    result = Result.load(run)
    found = result.feature(feature)
    print_feature(result, feature)
    if not (export or found.mismatches):
        return
    from skewcheck.pipeline.investigate import reopened
    from skewcheck.rules.load import load_rules

    try:
        with reopened(result, feature, load_rules(rules, {}) if rules else None) as mismatches:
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
                mismatches.export(export)
                _tell(f"Wrote {plural(mismatches.count, 'row')} to {export}.")
    except SkewcheckError as error:
        if export:
            raise
        _tell(f"The inputs could not be read again: {error}")


def _is_an_input(path: Path, locations: list[str]) -> bool:
    path = path.resolve()
    return any(path.is_relative_to(Path(place).resolve()) or path.match(place) for place in locations)


def _tell(news: str) -> None:
    print(printable(news), file=sys.stderr)
