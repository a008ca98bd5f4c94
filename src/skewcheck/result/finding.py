"""What a run has to say, and the kinds of thing that it can say."""

from collections.abc import Collection
from enum import StrEnum
from itertools import count

from skewcheck.result.base import Part, Status
from skewcheck.result.edit import Edit


class Kind(StrEnum):
    """What a finding or an incident is about. Its id is this, then a subject where there can be several."""

    FEATURE = "feature"

    RUN = "run"
    ERROR = "run/error"
    HISTORY_ERROR = "run/history"
    OUTPUT_ERROR = "run/outputs"
    BAD_ROWS = "run/bad-rows"
    LOST_ROWS = "run/lost-rows"
    NO_FEATURES = "run/no-features"
    ALL_MISSING = "run/all-missing"
    TOO_FEW_ROWS = "run/too-few-rows"
    STALE_LOG = "run/stale-log"
    FAILED_REQUESTS = "run/failed-requests"
    UNRETURNED = "run/unreturned"
    NO_TRAFFIC = "run/no-traffic"

    ACCEPTED = "accepted"
    UNNEEDED_ENTRY = "accepted/unneeded"

    JOIN = "join"
    COVERAGE = "join/coverage"
    NO_MATCH = "join/none"
    AMBIGUOUS = "join/ambiguous"
    MOSTLY_FALLBACK = "join/fallback"
    UNMATCHED_GAP = "join/gap"
    UNDATED = "join/undated"

    POPULATION = "population"
    POPULATION_SHIFT = "population/shift"

    IMPACT = "impact"
    GAP = "impact/gap"
    NO_GAP = "impact/no-gap"
    NOT_EVALUATED = "impact/not-evaluated"
    MODEL = "impact/model"
    UNSCORED = "impact/unscored"
    REFUSED = "impact/refused"
    CLASS_LABELS = "impact/class-labels"
    NO_POSITIVES = "impact/no-positives"
    NO_MODEL = "impact/no-model"
    NO_CONTROL = "impact/no-control"
    UNREAD_LABELS = "impact/unread-labels"
    MATURED = "impact/matured"

    HEALTH = "health"
    VOLUME = "health/volume"
    FALLBACK = "health/fallback"
    FRESHNESS = "health/freshness"
    LATENCY = "health/latency"

    EXPERIMENT = "experiment"
    VARIANT = "experiment/variant"
    SPLIT = "experiment/split"
    CROSSED = "experiment/crossed"
    LOST_VISITS = "experiment/lost-visits"
    LACKING_DAYS = "experiment/days"
    NOT_COMPARED = "experiment/not-compared"

    GATE = "gate"
    AGAINST_ACTIVE = "gate/active"
    AGAINST_BASELINE = "gate/baseline"
    CONSTRAINT = "gate/constraint"
    CANDIDATE_UNSCORED = "gate/unscored"
    READS_LABEL = "gate/reads-label"
    IGNORED_INPUTS = "gate/ignored-inputs"
    ACTIVE_INPUTS = "gate/active-inputs"
    NO_ACTIVE_MODEL = "gate/no-active-model"
    NO_VALUE = "gate/no-value"
    TOO_FEW_CASES = "gate/too-few"
    MODEL_SETTINGS = "gate/settings"
    EXCUSED_SKEW = "gate/excused"
    OFFLINE_ONLY = "gate/offline-only"

    EVIDENTLY = "evidently"
    EVIDENTLY_EXPORT = "evidently/export"

    def id(self, *subject: str) -> str:
        """Returns the id of the finding of this kind about `subject`, such as `join/coverage/serving`."""
        return "/".join([self.value, *subject])

    @property
    def topic(self) -> "Kind":
        """The broadest kind that this one is a case of, such as `JOIN` for `COVERAGE`."""
        return Kind(self.value.partition("/")[0])


def parse_id(id_: str) -> tuple[Kind, str]:
    """Returns the kind and the subject in an id. Nothing else takes an id apart."""
    prefix = id_
    while prefix and prefix not in Kind._value2member_map_:
        prefix = prefix.rpartition("/")[0]
    return (Kind(prefix), id_[len(prefix) + 1 :]) if prefix else (Kind.RUN, id_)


def free_id(root: str, taken: Collection[str]) -> str:
    """Returns the id for a further fault of a feature."""
    ids = (Kind.FEATURE.id(root, *[str(number)] * (number > 1)) for number in count(1))
    return next(id_ for id_ in ids if id_ not in taken)


def matured_id(id_: str) -> str:
    """Returns the id that a finding about the cost has when it is on an earlier date's late labels."""
    return Kind.MATURED.id(id_.removeprefix(f"{Kind.IMPACT}/"))


def is_under(id_: str, start: str) -> bool:
    """Returns whether an id is `start`, or one with further parts, as a variant's is."""
    return f"{id_}/".startswith(f"{start}/")


class Finding(Part):
    id: str
    """The same from night to night: `feature/price`, `join/coverage/serving`, `impact/gap`."""
    status: Status
    features: list[str] = []
    summary: str
    """Plain sentences. They quote no example key or value, though they may name a slice."""
    alert_summary: str | None = None
    """For Slack and other receivers, where `summary` names a slice that is not a declared segment."""
    advice: str | None = None
    """What to do next; quotes nothing from the data."""
    examples: list[str] = []
    """Keys and values, for the report and result.json only."""
    effect: float | None = None
    """A fault's share of the gap in the main metric."""
    fix_gain: float | None = None
    """How the main metric would move if this fault alone were fixed."""
    edit: Edit | None = None
    accepted: bool = False
    """A fault that the user has accepted, and that is within its limits. Its status is pass."""

    @property
    def kind(self) -> Kind:
        return parse_id(self.id)[0]

    @property
    def subject(self) -> str:
        return parse_id(self.id)[1]
