"""Which features differ between two samples by an amount that is both large and beyond chance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from skewcheck.drift.column import MISSING, Column, both
from skewcheck.drift.design import Design
from skewcheck.drift.differences import Difference, flag_difference, may_be_large, value_differences
from skewcheck.drift.groupings import MANY_GROUPS, distinct_groupings, evident_groupings, same_groups
from skewcheck.drift.identifiers import could_name_groups, is_identifier, is_time
from skewcheck.drift.sample import LENGTHS, NORMS, UNREADABLE, Samples, differ_in_precision, summary_of
from skewcheck.result.feature import Drift

# The chance that a run has any false alarm, shared equally among its features.
FALSE_ALARMS = 0.005


@dataclass(frozen=True)
class Verdict:
    drift: Drift
    reason: str
    # False where the rows are worth too little for any shift at all to be significant.
    testable: bool
    # Whether a difference would count, but that a few busy users could have made it.
    lumpy: bool = False


class Judge:
    def __init__(self, samples: Samples, always: frozenset[str] = frozenset()) -> None:
        """Features in `always` are tested even if they look like identifiers."""
        self.samples = samples
        self.as_float32: set[str] = set()
        self._columns = {name: self._column(name) for name in samples.types}
        judged = {name: self._columns[name] for name, type_ in samples.types.items() if not type_.nested}
        times = {name for name in judged if samples.types[name].kind == "time" or is_time(name, judged[name])}
        ids = {
            name
            for name in judged.keys() - times
            if name in samples.entities or is_identifier(name, judged[name], samples.rows)
        }
        self._measured = {name: judged[name] for name in judged if name not in ids | times}
        ids |= {
            name
            for name, column in self._measured.items()
            if could_name_groups(column) and any(same_groups(column, grouping) for grouping in self._evident)
        }
        self._identifying = [name for name in judged if name in ids and name not in samples.entities]
        self._times = [*samples.time, *(name for name in judged if name in times)]
        self.set_aside = [name for name in judged if name in ids | times and name not in always]

    @cached_property
    def _evident(self) -> list[Column]:
        return distinct_groupings(evident_groupings(self._measured))

    @cached_property
    def _design(self) -> Design:
        declared = [Column.of(*self.samples.cells(name)) for name in self.samples.entities]
        known = distinct_groupings(declared)
        others = {name: Column.of(*self.samples.cells(name)) for name in self.samples.others}
        ids = [column for name, column in others.items() if is_identifier(name, column, self.samples.rows)]
        known += distinct_groupings([*ids, *(self._columns[name] for name in self._identifying)], known)
        # Rows of one instant are one request. Rows of one hour are not, and a fault with an onset would hide there.
        times = (Column.of(*self.samples.cells(name)) for name in self._times)
        instants = [time for time in times if time.distinct[time.present > 0].min(initial=MANY_GROUPS) >= MANY_GROUPS]
        return Design(known + distinct_groupings([*self._evident, *instants], known))

    def may_differ(self, name: str) -> bool:
        """False only where `verdict` would find no large difference."""
        is_summarised = self.samples.types[name].nested or any(side.any() for side in self.unreadable(name))
        return is_summarised or may_be_large(self._columns[name])

    def verdict(self, name: str) -> Verdict:
        """Of identifiers and times, only whether they are there is tested."""
        differences = self._gaps(name)
        if name not in self.set_aside:
            differences += self._shifts(name)
        # A test with nothing to find, as of missing values where there are none, spends no chance of a false alarm.
        tests = max(sum(difference.at_stake for difference in differences), 1) * len(self.samples.types)

        def stands_out(difference: Difference) -> bool:
            return difference.large and difference.p_value * tests <= FALSE_ALARMS

        def drifted(difference: Difference) -> bool:
            return stands_out(difference) and difference.p_value_in_lumps * tests <= FALSE_ALARMS

        chief = min(
            differences,
            key=lambda d: (not drifted(d), not stands_out(d), d.p_value, -d.effect, d.statistic == "missing_rate"),
        )
        of_values = [d for d in differences if d.statistic not in ("missing_rate", "unreadable_rate")] or differences
        drift = Drift(
            statistic=chief.statistic,
            effect=chief.effect,
            p_value=min(chief.p_value * tests, 1.0),
            effective_rows=round(min(chief.sizes), 1),
            drifted=drifted(chief),
        )
        testable = min(d.least_p_value for d in of_values) * tests <= FALSE_ALARMS
        return Verdict(drift, chief.reason, testable, lumpy=stands_out(chief) and not drift.drifted)

    def unreadable(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose text does not spell a value of the other side's type."""
        flag = summary_of(name, UNREADABLE)
        return both(f[flag].to_numpy() if flag in f else np.zeros(f.height, bool) for f in self.samples.frames)

    def _gaps(self, name: str) -> list[Difference]:
        unreadable = self.unreadable(name)
        missing = both(
            (codes == MISSING) & ~odd for codes, odd in zip(self._columns[name].codes, unreadable, strict=True)
        )
        states = {"missing_rate": ("missing", missing)}
        if any(side.any() for side in unreadable):
            kind = {"integer": "number"}.get(kind := self.samples.types[name].kind, kind)
            states["unreadable_rate"] = (f"text that spells no {kind}", unreadable)
        return [
            flag_difference(statistic, state, both(side.astype(float) for side in flags), self._design)
            for statistic, (state, flags) in states.items()
        ]

    def _shifts(self, name: str) -> list[Difference]:
        if not self.samples.types[name].nested:
            return value_differences(self._columns[name], "values", self._design)
        found = value_differences(self._columns[name], LENGTHS, self._design)
        if (norms := summary_of(name, NORMS)) in self.samples.frames[0]:
            # Unit vectors have a norm of 1 but for rounding, which must not count as a shift.
            rounded = (side.round_sig_figs(4) for side in self.samples.cells(norms))
            found += value_differences(Column.of(*rounded), NORMS, self._design)
        return found

    def _column(self, name: str) -> Column:
        cells = self.samples.cells(name)
        if differ_in_precision(*cells):
            self.as_float32.add(name)
            cells = [side.cast(pl.Float32) for side in cells]
        return Column.of(*cells)
