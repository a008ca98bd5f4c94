"""`skewcheck test-alert`."""

import sys
from typing import Annotated

import typer

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.text import printable


def test_alert(rules: Annotated[str, typer.Argument(help="A rules file with an `alerts` section.")]) -> None:
    """Send a test message to every receiver in the rules. Exits 3 if one is not reached."""
    from skewcheck.nightly.delivery.step import send_tests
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
