"""Writing the pages around the reports: each model's index, the overview of all, and the lists that link them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from skewcheck.common.errors import OutputError, describe_error
from skewcheck.common.files import INDEX, LINKS, write_text
from skewcheck.nightly.overview import (
    ModelHistory,
    Overview,
    decisions_of,
    gate_reports,
    history_of,
    night_reports,
    overview_of,
    stores_in,
)
from skewcheck.nightly.store import FILE_NAME, reading
from skewcheck.report.history import render_index, render_links, render_overview
from skewcheck.rules.model import RunRules

INDEX_RUNS = 30
# In the footer of every page.
_SIGNATURE = b"Made by skewcheck"

Written = TypeVar("Written")


def refresh_pages(rules: RunRules) -> list[str]:
    """Returns what went wrong. The pages only repeat the reports, so that is no error of the run."""
    return _trying(lambda: write_index(rules)) + refresh_overview(rules)


def refresh_overview(rules: RunRules) -> list[str]:
    return _trying(lambda: write_overview(Path(rules.reports)))


def write_index(rules: RunRules, runs: int = INDEX_RUNS) -> ModelHistory:
    """Returns the history that the index shows. With no run, there is no index."""
    home = rules.home

    def write() -> ModelHistory:
        with reading(home) as store:
            history = history_of(store, rules, runs) if store else ModelHistory(name=rules.name)
        page = render_index(history, decisions_of(home, runs), home) if history.runs else None
        _replace_index(home, page, "model", [*night_reports(home), *gate_reports(home)])
        return history

    return _until_current(write, lambda: [*home.glob(FILE_NAME), *gate_reports(home)])


def write_overview(reports: Path) -> Overview:
    def write() -> Overview:
        overview = overview_of(reports)
        _replace_index(reports, render_overview(overview, reports) if overview.models else None, "overview", [])
        return overview

    return _until_current(
        write, lambda: [file for store in stores_in(reports) for file in (store, store.with_name(INDEX))]
    )


def _trying(write: Callable[[], object]) -> list[str]:
    try:
        write()
    except Exception as error:
        return [f"An index page was not updated: {describe_error(error)}"]
    return []


def _replace_index(folder: Path, page: str | None, kind: str, others: list[Path]) -> None:
    """Writes a folder's index, or removes it if there is no `page`, and lists the pages that can be linked to."""
    index = folder / INDEX
    is_ours = not index.exists() or _SIGNATURE in index.read_bytes()
    if is_ours and page:
        write_text(index, page)
    elif is_ours:
        index.unlink(missing_ok=True)
    if pages := [index, *others] if is_ours and page else others:
        write_text(folder / LINKS, render_links(kind, pages, folder))
    else:
        (folder / LINKS).unlink(missing_ok=True)
    if page and not is_ours:
        raise OutputError(f"{index} is not skewcheck's, so it was left as it is. Move it, or set `reports` elsewhere.")


def _until_current(write: Callable[[], Written], sources: Callable[[], Iterable[Path]]) -> Written:
    """Writes again if a source changed meanwhile, since this page may have replaced another run's newer one."""

    def versions() -> list[tuple[Path, int]]:
        return [(file, file.stat().st_mtime_ns) for file in sources() if file.exists()]

    while True:
        before, written = versions(), write()
        if versions() == before:
            return written
