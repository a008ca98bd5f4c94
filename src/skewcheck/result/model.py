"""The typed result: what result.json holds, and the only thing that the outputs read."""

import datetime as dt
import json
from pathlib import Path
from typing import Any, Self, TypeVar

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.common.files import REPLAYED
from skewcheck.result.accepted import AcceptedFault
from skewcheck.result.base import Part, Status
from skewcheck.result.edit import EditSearch
from skewcheck.result.experiment import Experiment
from skewcheck.result.fault import Fault
from skewcheck.result.feature import Distribution, Drift, FeatureResult
from skewcheck.result.finding import Finding, Kind
from skewcheck.result.health import Health
from skewcheck.result.history import History
from skewcheck.result.impact import Impact
from skewcheck.result.replay import Replay

FORMAT_VERSION = 1


class LostRows(Part):
    """The rows that a logger counted as lost, beside those that it wrote."""

    written: int
    dropped: int
    """Its queue was full."""
    unwritten: int
    """They were not rows, or could not be stored."""

    @property
    def share(self) -> float:
        return 1 - self.written / (self.written + self.dropped + self.unwritten)


class Input(Part):
    role: str
    location: str
    """With no credentials."""
    files: int | None = None
    bytes: int | None = None
    fingerprint: str | None = None
    bad_rows: int = 0
    total_rows: int = 0
    """Rows of totals, such as a spreadsheet leaves under a table, which were left out."""
    lost_rows: LostRows | None = None


class Sampling(Part):
    share: float
    by: list[str]
    requests: int
    smallest_detectable_rate: float
    """A fault on this share of requests has a 95% chance to be in the sample; a rarer one may be missed."""


class Run(Part):
    date: dt.date
    started: dt.datetime
    seconds: float | None = None
    version: str
    engine: str = "duckdb"
    sample: Sampling | None = None
    rules: dict[str, Any] = {}
    inputs: list[Input] = []
    tainted: list[str] = []
    """The columns that were hidden because they hold a sensitive column's values."""
    log_digests: list[str] = []
    """Of the serving log's files and times, by which a later run knows that the log has not moved on."""
    segment_shares: dict[str, dict[str, float]] = {}
    """By column and digest of a value, its share of the sampled rows. With none, a fault there is not proved fixed."""
    accepted_digest: str | None = None
    """Of the accepted limits, by which a later run knows whether they were changed."""
    sql: str | None = None
    """Statements that define the relations which each feature's `sql` reads."""


class RowCounts(Part):
    rows: int = 0
    matched: int = 0
    unmatched: int = 0
    repeated: int = 0
    ambiguous: int = 0
    null_key: int = 0

    @property
    def coverage(self) -> float:
        return self.matched / max(self.rows - self.repeated, 1)


class Fallback(Part):
    """Logged rows that no model scored, and their offline partners. They are in no other count."""

    serving: int
    offline: int


class OutsidePeriod(Part):
    """Rows that were read and that `period` cut. They are in no other count."""

    serving: int
    offline: int


class Join(Part):
    status: Status
    serving: RowCounts
    offline: RowCounts
    key: list[str] = []
    fallback: Fallback | None = None
    outside_period: OutsidePeriod | None = None
    mismatching_rows: int | None = None
    """The matched rows on which any feature mismatches."""
    log_only: list[str] = []
    """Columns that only the log has, and that are therefore not compared."""


class PopulationShift(Part):
    name: str
    distribution: Distribution
    drift: Drift


class Population(Part):
    """The two whole sides, where there is no key or many rows are unmatched."""

    serving_rows: int
    offline_rows: int
    shifts: list[PopulationShift] = []
    identifiers: list[str] = []


class FailingTogether(Part):
    features: list[str]
    overlap: float
    """The rows wrong in all of them, as a share of the rows wrong in any."""


class Result(Part):
    format_version: int = FORMAT_VERSION
    name: str
    status: Status
    run: Run
    findings: list[Finding] = []
    join: Join | None = None
    replay: Replay | None = None
    features: list[FeatureResult] = []
    faults: list[Fault] = []
    accepted: list[AcceptedFault] = []
    edit_search: EditSearch | None = None
    together: list[FailingTogether] = []
    population: Population | None = None
    impact: Impact | None = None
    health: Health | None = None
    experiment: Experiment | None = None
    history: History | None = None

    @property
    def had_no_traffic(self) -> bool:
        """Whether the log was empty on a day declared to have no traffic, so that it passed with nothing compared."""
        return any(finding.kind is Kind.NO_TRAFFIC for finding in self.findings)

    def feature(self, name: str) -> FeatureResult:
        for feature in self.features:
            if feature.name == name:
                return feature
        raise SkewcheckError(f"There is no feature {name}. {suggestion(name, (f.name for f in self.features))}")

    @property
    def score_column(self) -> str | None:
        """The feature that is the logged score. Its offline values are the expected scores, which no input holds."""
        name = self.run.rules.get("impact", {}).get("score")
        return str(name) if self.impact and name else None

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a result.json, given the file or the run's folder."""
        file = Path(path) / "result.json" if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(file.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise SkewcheckError(f"{file} was written by a newer skewcheck. Upgrade to read it.")
            result = cls.model_validate(stored)
            if result.replay:
                result.replay.rows = file.absolute().with_name(REPLAYED) if result.replay.is_saved else None
            return result
        except OSError as error:
            advice = " Give one run's folder, such as reports/<name>/<date>." if Path(path).is_dir() else ""
            raise SkewcheckError(f"Could not read {file}: {error.strerror}.{advice}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise SkewcheckError(f"{file} is not a result.json written by `skewcheck check`.") from error


AnyResult = TypeVar("AnyResult", bound=Result)
