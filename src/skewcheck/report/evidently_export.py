"""A run as Evidently's own drift report, and as an entry in an Evidently workspace."""

import datetime as dt
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import write_text
from skewcheck.compare.comparison import Comparison
from skewcheck.drift.evidently_tests import shareable_samples, using_evidently
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.model import Result
from skewcheck.rules.evidently import EvidentlyRules
from skewcheck.rules.sensitivity import Sensitivity

REPORT_FILE = "evidently.html"
# Evidently takes seconds and megabytes for each further ten. The worst features come first.
MOST_FEATURES, MOST_CATEGORIES = 100, 200
TAB = "skewcheck"


def export_to_evidently(comparison: Comparison, result: Result, folder: Path) -> list[Finding]:
    """Exports a concluded result. Returns a warning if that fails, which must not cost the run its verdict."""
    wanted = comparison.rules.evidently
    if not wanted or not (wanted.report or wanted.workspace) or result.status == "error":
        return []
    try:
        with using_evidently():
            _export(comparison, result, wanted, folder)
    except Exception as error:
        # Evidently's own messages may quote values.
        why = str(error) if isinstance(error, SkewcheckError) else f"Evidently stopped with {type(error).__name__}."
        return [Finding(id=Kind.EVIDENTLY_EXPORT.id(), status="warn", summary=f"The export failed. {why}")]
    return []


def _export(comparison: Comparison, result: Result, wanted: EvidentlyRules, folder: Path) -> None:
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset

    from skewcheck.report.evidently_metrics import metrics_of

    columns = _columns(comparison, result, wanted.rows) if wanted.report else {}
    numbers = [name for name, (offline, _) in columns.items() if offline.dtype.is_numeric()]
    definition = DataDefinition(numerical_columns=numbers, categorical_columns=[c for c in columns if c not in numbers])
    offline, serving = (
        Dataset.from_pandas(
            pl.DataFrame({name: sides[side] for name, sides in columns.items()}).to_pandas(), definition
        )
        for side in range(2)
    )
    metrics = metrics_of(result, _inert)
    snapshot = Report([*metrics, *([DataDriftPreset()] if columns else [])]).run(
        serving,
        offline,
        timestamp=dt.datetime.combine(result.run.date, dt.time()),
        tags=[TAB, result.status],
        metadata={"skewcheck_run": f"{result.name}/{result.run.date}"},
    )
    if wanted.report:
        write_text(folder / REPORT_FILE, snapshot.get_html_str(as_iframe=False))
    if wanted.workspace:
        try:
            _add_to_workspace(wanted.workspace, wanted.project or result.name, snapshot, metrics)
        except OSError as error:
            raise SkewcheckError(f"Could not write to {wanted.workspace}: {error.strerror}.") from error


def _inert(text: str) -> str:
    """Evidently puts names and values into its page unescaped."""
    return text.replace("<", "‹")


def _columns(comparison: Comparison, result: Result, rows: int) -> dict[str, tuple[pl.Series, pl.Series]]:
    private = Sensitivity(comparison.rules).including(result.run.tainted)
    samples, columns = shareable_samples(comparison, private, rows), {}
    for feature in result.features:
        # Evidently refuses a whole report for one empty column.
        if feature.name not in samples or not all(side.count() for side in samples[feature.name]):
            continue
        serving, offline = samples[feature.name]
        if not offline.dtype.is_numeric():
            if not private.shows_examples or max(offline.n_unique(), serving.n_unique()) > MOST_CATEGORIES:
                continue
            offline, serving = (side.str.replace_all("<", _inert("<"), literal=True) for side in (offline, serving))
        columns[_inert(feature.name)] = offline, serving
    return dict(list(columns.items())[:MOST_FEATURES])


def _add_to_workspace(folder: str, name: str, snapshot: Any, metrics: list[Any]) -> None:
    from evidently.sdk.models import PanelMetric
    from evidently.sdk.panels import line_plot_panel
    from evidently.ui.workspace import Workspace

    workspace = Workspace.create(folder)
    project = next(iter(workspace.search_project(name)), None) or workspace.create_project(name)
    model = snapshot.to_snapshot_model()
    # A run that is repeated takes the place of the earlier one, as its other outputs do.
    earlier = [
        run
        for run in workspace.list_runs(project.id)
        if workspace.get_run(project.id, run).metadata.get("skewcheck_run") == model.metadata["skewcheck_run"]
    ]
    workspace.add_run(project.id, snapshot)
    for run in earlier:
        workspace.delete_run(project.id, run)
    shown = {panel.title for panel in project.dashboard.model().panels}
    for figure in dict.fromkeys(metric.figure for metric in metrics):
        if figure not in shown:
            lines = PanelMetric(legend="{{of}}", metric="SkewcheckFigure", metric_labels={"figure": figure})
            project.dashboard.add_panel(line_plot_panel(title=figure, values=[lines]), tab=TAB)
