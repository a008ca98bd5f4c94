"""The commands that help to set a check up: `init`, `test-alert` and `schema`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from skewcheck.cli import shared
from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import write_text
from skewcheck.common.progress import showing_progress
from skewcheck.common.text import listed, plural, printable


def init(
    serving: shared.Serving = None,
    offline: Annotated[
        str | None, typer.Option(metavar="SRC", help="The offline features, or a .sql file with the training query.")
    ] = None,
    table: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SRC", help="A table that the query reads. It may be repeated.")
    ] = None,
    key: shared.Key = None,
    time: shared.Time = None,
    entities: shared.Entities = None,
    segments: shared.Segments = None,
    date: shared.Date = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the rules.")] = Path("rules.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Look at two sources and write a commented rules file."""
    flags = shared.as_rule_keys(
        {name: value for name, value in locals().items() if name not in ("out", "force", "table")}
    )
    from skewcheck.engine.start import start_engine
    from skewcheck.rules.load import load_rules, name_for
    from skewcheck.starter.proposal import propose, query_source, with_layouts
    from skewcheck.starter.rules_file import starter_rules

    if out.exists() and not force:
        raise SkewcheckError(f"{out} exists. Choose another file with --out, or pass --force to replace it.")
    # The name heads every report and alert, where "rules" would say nothing.
    name = name_for(out.absolute().parent if out.stem == "rules" else out) or "rules"
    query = query_source(offline, table or [])
    rules = load_rules(None, {"name": name, **flags, "offline": serving if query else offline})
    with showing_progress("Looking at the sources"), start_engine(rules) as engine:
        rules = with_layouts(engine, rules)
        rules = rules.model_copy(update={"offline": query}) if query else rules
        found = propose(engine, rules.dated())
    write_text(out, starter_rules(rules, found, out.absolute().parent))
    lines = {
        "key": listed(found.key) or "none found, so only distributions are compared",
        "time": found.time or (f"perhaps {found.possible_time}; see `time`" if found.possible_time else "none found"),
        "entities": listed(found.entities) or "none found",
        "segments": listed(found.segments, 8) or "none found",
        "features": plural(len(found.features), "column") + " on both sides",
        "absent": found.only_offline and f"{listed(found.only_offline)} (only offline; see `ignore`)",
    }
    print(f"Wrote {out}.")
    print(printable("\n".join(f"  {title:<9} {text}" for title, text in lines.items() if text)))
    print(f"Read it over, then run: skewcheck check {shlex.quote(str(out))}")


def test_alert(rules: Annotated[str, typer.Argument(help="A rules file with an `alerts` section.")]) -> None:
    """Send a test message to every receiver in the rules. Exits 3 if one is not reached."""
    from skewcheck.nightly.delivery import send_tests
    from skewcheck.rules.load import load_run_rules

    loaded = load_run_rules(rules, {})
    alerts = loaded.alerts
    if not (alerts and (alerts.slack or alerts.webhook or alerts.prometheus)):
        raise SkewcheckError(f"{rules} names no receiver. Add one, such as `alerts: {{slack: {{}}}}`.")
    failed = False
    for receiver, problem in send_tests(loaded, alerts):
        if problem:
            failed = True
            print(f"error: {printable(problem)}", file=sys.stderr)
        else:
            print(f"{receiver} was reached.", flush=True)
    raise typer.Exit(3 if failed else 0)


def schema() -> None:
    """Print the JSON Schema of a rules file."""
    from skewcheck.rules.schema import rules_schema

    print(rules_schema(), end="")
