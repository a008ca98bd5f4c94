"""Testing each feature of two samples for a difference that is both large and beyond chance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.tally import Tally
from skewcheck.drift.clusterings import Clusterings
from skewcheck.drift.column import MISSING, OFFLINE, CodedColumn
from skewcheck.drift.differences import (
    Difference,
    default_id,
    flag_difference,
    may_be_large,
    out_of_range,
    value_differences,
)
from skewcheck.drift.identifiers import is_identifier, is_time, placeholder_codes
from skewcheck.drift.samples import NORMS, Samples, summary_of
from skewcheck.join.same import Tolerance
from skewcheck.result.base import as_value
from skewcheck.result.feature import Distribution, Drift
from skewcheck.rules.features import FeatureRules

# The chance that a run has any false alarm, shared equally among its features.
FALSE_ALARMS = 0.005
# A time column with fewer values than this holds hours or days, and not the instants of requests.
FEWEST_INSTANTS = 100
# Rounding errors in a value with a smaller share of the rows move no test.
REPEATED_SHARE = 0.001
MOST_OF_EFFECT = 0.9
_DEFAULT_RULES = FeatureRules()


@dataclass(frozen=True)
class Snapping:
    """Makes equal the floats that differ from an often repeated value by rounding alone, as 0.1 in float32 does."""

    # The repeated values in order, how near a value must be to each, and what it then becomes.
    anchors: np.ndarray
    reach: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, column: CodedColumn, offline: pl.Series) -> "Snapping | None":
        """Returns None where it would change no sampled value."""
        if not column.values.dtype.is_float() or len(column.values) == column.present.sum():
            return None
        values = column.values.to_numpy()
        repeated = ((column.counts > 1) & (column.shares >= REPEATED_SHARE)).any(axis=0) & np.isfinite(values)
        if not repeated.any():
            return None
        anchors, counts = values[repeated], column.counts[OFFLINE, repeated]
        reach = Tolerance.of(_DEFAULT_RULES, offline).allowed(anchors)
        # Neighbouring anchors are one value, spelt as offline most often has it. Both may have been rounded.
        groups = np.cumsum(np.append(0, np.diff(anchors / 2) > reach[1:]))
        order = np.lexsort((-counts, groups))
        snapping = cls(anchors, reach, anchors[order[groups.searchsorted(groups)]])
        return None if snapping.apply(column.values).equals(column.values) else snapping

    def apply(self, cells: pl.Series) -> pl.Series:
        values = cells.to_numpy()
        nearest = (self.anchors[:-1] / 2 + self.anchors[1:] / 2).searchsorted(values)
        with np.errstate(over="ignore"):
            is_near = np.abs(values - self.anchors[nearest]) <= self.reach[nearest]
        return pl.Series(cells.name, np.where(is_near, self.targets[nearest], values), nan_to_null=True)


@dataclass(frozen=True)
class FeatureTallies:
    """One feature on each side."""

    tallies: BySide[Tally]
    # The share of rows whose text could not be read, which the tallies count as missing.
    unreadable: BySide[float]


class TwoSampleTests:
    def __init__(self, samples: Samples, always: frozenset[str] = frozenset()) -> None:
        """Features in `always` are tested for a shift even if they look like identifiers."""
        self.samples = samples
        self._columns = {name: CodedColumn.of(samples.cells(name)) for name in samples.types}
        flat = {name: self._columns[name] for name, type_ in samples.types.items() if not type_.nested}
        self._times = [name for name in flat if samples.types[name].kind == "time" or is_time(name, flat[name])]
        self._ids = [
            name
            for name, column in flat.items()
            if name not in self._times and (name in samples.entities or is_identifier(name, column, samples.rows))
        ]
        new_daily = {*self._ids, *self._times}
        # Identifiers and times. They are tested only for missing values and defaults.
        self.set_aside = [name for name in flat if name in new_daily and name not in always]
        self.snappings: dict[str, Snapping] = {}
        for name in flat.keys() - new_daily:
            cells = samples.cells(name)
            if snapping := Snapping.of(flat[name], cells.offline):
                self.snappings[name], self._columns[name] = snapping, CodedColumn.of(cells.map(snapping.apply))

    def may_differ(self, name: str) -> bool:
        """Returns False only where `test` would find no large difference."""
        is_summarised = self.samples.types[name].nested or self.samples.unreadable(name) is not None
        return is_summarised or may_be_large(self._columns[name])

    def test(self, name: str, counts: FeatureTallies, distribution: Distribution | None = None) -> Drift:
        """Returns the feature's surest difference, with the figures of the whole sides' `counts` and `distribution`."""
        gaps, shifts, type_ = self._gaps(name), self._shifts(name), self.samples.types[name]
        is_tested = bool(shifts) and name not in self.set_aside
        is_number = is_tested and type_.ordered and type_.kind != "time"
        sampled = int(self._columns[name].present[OFFLINE])
        outliers = out_of_range(counts.tallies, shifts[0].sizes, sampled) if is_number else None
        tests = max(sum(each.at_stake for each in (*gaps, *shifts)) + bool(outliers), 1) * len(self.samples.types)
        level = FALSE_ALARMS / tests

        def drifted(difference: Difference) -> bool:
            return difference.large and difference.p_value <= level

        # Text that cannot be read says more than the gap in missing values that comes with it.
        chief = min(gaps + shifts, key=lambda d: (not drifted(d), d.p_value, -d.effect, d.statistic == "missing_rate"))
        if chief.statistic in ("ks", "total_variation"):
            # One value that accounts for the whole difference says more about its cause.
            same = (each for each in shifts if each.value is not None and each.of == chief.of and drifted(each))
            chief = next((each for each in same if each.effect >= MOST_OF_EFFECT * chief.effect), chief)
        if outliers and not drifted(chief):
            many, by_chance = outliers
            if by_chance <= level:
                chief = many if drifted(many) else replace(many, p_value=by_chance, large=False)
        chief = _with_whole_figures(chief, counts, distribution) if distribution else chief
        value = chief.value
        if value is not None and type_.kind == "time":
            value = pl.Series([value]).cast(pl.Datetime("us", "UTC")).dt.to_string("%FT%T%.fZ").item()
        return Drift(
            statistic=chief.statistic,
            effect=chief.effect,
            p_value=min(chief.p_value * tests, 1.0),
            effective_rows=round(min(chief.sizes), 1),
            drifted=drifted(chief),
            testable=min(each.least_p_value for each in (shifts if is_tested else gaps)) <= level,
            of=chief.of,
            direction=chief.direction,
            value=as_value(value),
            share_serving=chief.shares.serving if chief.shares else None,
            share_offline=chief.shares.offline if chief.shares else None,
        )

    def _gaps(self, name: str) -> list[Difference]:
        """Returns the tests of the shares of rows with no usable value."""
        missing = self._columns[name].codes.map(lambda codes: codes == MISSING)
        if (unreadable := self.samples.unreadable(name)) is None:
            return [flag_difference("missing_rate", missing, self._clusterings)]
        missing = BySide(missing.serving & ~unreadable.serving, missing.offline & ~unreadable.offline)
        flags = {"missing_rate": missing, "unreadable_rate": unreadable}
        return [flag_difference(statistic, own, self._clusterings) for statistic, own in flags.items()]

    def _shifts(self, name: str) -> list[Difference]:
        column = self._columns[name]
        if name in self.set_aside:
            found = _default_in(column, is_id=name in self._ids)
            return [found[1]] if found else []
        shifts = value_differences(column, self._clusterings)
        if not self.samples.types[name].nested:
            return shifts
        shifts = [replace(each, of="lengths") for each in shifts]
        if (norms := summary_of(name, NORMS)) in self.samples.columns.offline:
            # Unit vectors have a norm of 1 but for rounding, which must not count as a shift.
            rounded = CodedColumn.of(self.samples.cells(norms).map(lambda side: side.round_sig_figs(4)))
            shifts += [replace(each, of="norms") for each in value_differences(rounded, self._clusterings)]
        return shifts

    @cached_property
    def _clusterings(self) -> Clusterings:
        """By the entities, by other ids, and by time, since rows of one instant are one request."""
        samples = self.samples
        columns = {
            name: self._columns.get(name) or CodedColumn.of(samples.cells(name))
            for name in (*samples.entities, *samples.other_ids, *self._ids, *samples.time, *self._times)
        }
        ids = [name for name in samples.other_ids if is_identifier(name, columns[name], samples.rows)] + self._ids
        instants = [
            name
            for name in (*samples.time, *self._times)
            if columns[name].distinct[columns[name].present > 0].min(initial=FEWEST_INSTANTS) >= FEWEST_INSTANTS
        ]
        # The coarsest first, since they cost the most rows.
        ids.sort(key=lambda name: -columns[name].ties.sum())
        names = dict.fromkeys([*samples.entities, *ids, *instants])
        return Clusterings([_without_default(columns[name]) for name in names])


def _with_whole_figures(difference: Difference, counts: FeatureTallies, distribution: Distribution) -> Difference:
    """Returns it with the whole sides' figures in place of the sample's, so that a fact has one figure."""

    def share_of_value(tally: Tally) -> float:
        held = (tally.values.to_physical() == difference.value).to_numpy()
        return float(tally.weights[held].sum()) / (tally.present + tally.missing)

    match difference.statistic if difference.of != "norms" else None:
        case "missing_rate":
            shares = BySide(distribution.missing_rate_serving or 0, distribution.missing_rate_offline or 0)
        case "unreadable_rate":
            shares = counts.unreadable
        case "value_share":
            shares = counts.tallies.map(share_of_value)
        case "ks" | "unseen_rate" if (whole := getattr(distribution, difference.statistic)) is not None:
            return replace(difference, effect=whole)
        case _:
            return difference
    return replace(difference, effect=abs(shares.serving - shares.offline), shares=shares)


def _default_in(column: CodedColumn, is_id: bool) -> tuple[int, Difference] | None:
    """Tests the placeholders, and any id that most of a side holds. A time may be one date for a whole side."""
    codes = placeholder_codes(column)
    return default_id(column, np.union1d(codes, np.flatnonzero(column.shares.max(axis=0) > 0.5)) if is_id else codes)


def _without_default(column: CodedColumn) -> CodedColumn:
    """Rows with a default id are not one user's, and taking them for that would hide every other fault."""
    found = _default_in(column, is_id=True)
    return column.without(found[0]) if found and found[1].large and found[1].p_value <= FALSE_ALARMS else column
