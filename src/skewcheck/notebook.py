"""The result as Python users hold it: it displays itself, and gives its parts as Polars frames."""

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import polars as pl
from pydantic import PrivateAttr

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import write_text
from skewcheck.common.progress import REREADING, showing_progress
from skewcheck.report import sentences
from skewcheck.report.console import Console, one_line
from skewcheck.report.formats import where
from skewcheck.report.terminal import print_feature, summary_text
from skewcheck.result.diff import RunDiff
from skewcheck.result.feature import Distribution, FeatureResult
from skewcheck.result.gate import GateResult
from skewcheck.result.model import Result
from skewcheck.result.request import RequestDetail
from skewcheck.rules.model import Rules

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_COUNTS = ("compared", "mismatches", "missing_in_serving", "missing_in_offline")
_DISTANCES = ("ks", "wasserstein", "psi", "js", "linf")
_FEATURE_COLUMNS = pl.Schema(
    {
        "name": pl.String(),
        "status": pl.String(),
        "type": pl.String(),
        "rate": pl.Float64(),
        "cause": pl.String(),
        "slice": pl.String(),
        "onset": pl.Datetime("us", "UTC"),
        "effect": pl.Float64(),
        "fix_gain": pl.Float64(),
        **dict.fromkeys(_COUNTS, pl.Int64()),
        **dict.fromkeys(_DISTANCES, pl.Float64()),
        "reason": pl.String(),
    }
)
_FINDING_COLUMNS = pl.Schema(
    {
        "id": pl.String(),
        "status": pl.String(),
        "summary": pl.String(),
        "advice": pl.String(),
        "features": pl.List(pl.String),
    }
)


def plain_errors(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """The message alone. A traceback buries it, and prints the engine's own complaint with the cell that it quotes."""

    @functools.wraps(function)
    def plain(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            return function(*args, **kwargs)
        except SkewcheckError as error:
            if os.environ.get("SKEWCHECK_DEBUG"):
                raise
            raise error.with_traceback(None) from None

    return plain


class GateDecision(GateResult):
    def __str__(self) -> str:
        from skewcheck.report.gate import print_gate

        print_gate(self, None, text := io.StringIO())
        return text.getvalue().rstrip()

    __repr__ = __str__


class DiffResult(RunDiff):
    def to_markdown(self) -> str:
        """A summary for a pull request."""
        from skewcheck.report.diff import diff_markdown

        return diff_markdown(self)

    def __str__(self) -> str:
        from skewcheck.report.diff import write_diff

        write_diff(console := Console(), self)
        return console.text()

    __repr__ = __str__


class RequestResult(RequestDetail):
    def __str__(self) -> str:
        from skewcheck.report.request import write_request

        write_request(console := Console(), self)
        return console.text()

    __repr__ = __str__


class CheckResult(Result):
    # The rules as given, with any frames, for reading the inputs again. None for a stored result.
    _rules: Rules | None = PrivateAttr(default=None)

    @classmethod
    def of(cls, result: Result, rules: Rules) -> "CheckResult":
        held = cls.model_construct(**dict(result))
        held._rules = rules
        return held

    def features_frame(self) -> pl.DataFrame:
        """One row for each feature, worst first, with its largest cause and first slice."""
        return pl.DataFrame([_feature_row(feature) for feature in self.features], schema=_FEATURE_COLUMNS)

    def findings_frame(self) -> pl.DataFrame:
        """One row for each finding, worst first."""
        rows = [{name: getattr(finding, name) for name in _FINDING_COLUMNS} for finding in self.findings]
        return pl.DataFrame(rows, schema=_FINDING_COLUMNS)

    @plain_errors
    def mismatching_rows(self, feature: str) -> pl.DataFrame:
        """Every row on which `feature` differs. It reads the inputs again, and warns if they have changed."""
        from skewcheck.pipeline.investigate import mismatching_rows

        with showing_progress(REREADING):
            return mismatching_rows(self, feature, self._rules)

    def explain(self, feature: str) -> None:
        """Print one feature in depth, as `skewcheck explain` does."""
        print_feature(self, feature)

    @plain_errors
    def request(self, *id_: object) -> RequestResult:
        """One request's rows, with both sides' scores and every feature that differs. It reads the inputs again."""
        from skewcheck.pipeline.one_request import explain_request

        with showing_progress(REREADING):
            return RequestResult.model_construct(**dict(explain_request(self, id_, self._rules)))

    def to_markdown(self) -> str:
        """A summary for a pull request or a CI job's page."""
        from skewcheck.report.markdown import render_markdown

        return render_markdown(self)

    def to_html(self) -> str:
        """The whole report, as one page."""
        from skewcheck.report.html import render_html

        return render_html(self)

    def save_html(self, path: str | Path = "report.html") -> Path:
        file = Path(path).expanduser()
        write_text(file, self.to_html())
        return file

    def __str__(self) -> str:
        return summary_text(self)

    def __repr__(self) -> str:
        return one_line(f"<CheckResult {self.name} {self.run.date} {self.status}: {sentences.headline(self)}>")

    def _repr_html_(self) -> str:
        from skewcheck.report.page import template

        return template("notebook.html").render(result=self, sentences=sentences, page=self.to_html())


def _feature_row(feature: FeatureResult) -> dict[str, object]:
    distribution = feature.distribution or Distribution()
    return {
        **{name: getattr(feature, name) for name in ("name", "status", "type", "rate", "onset", "reason", *_COUNTS)},
        **{name: getattr(distribution, name) for name in _DISTANCES},
        "cause": feature.causes[0].kind if feature.causes else None,
        "slice": where(feature.slices[0].where) if feature.slices else None,
        "effect": feature.impact and feature.impact.effect,
        "fix_gain": feature.impact and feature.impact.fix_gain,
    }
