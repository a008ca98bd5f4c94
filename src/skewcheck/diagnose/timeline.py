"""The mismatch rate over time."""

import datetime as dt
from typing import NamedTuple

import numpy as np

from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.context import Context
from skewcheck.diagnose.contrast import Contrast
from skewcheck.engine.dialect import double
from skewcheck.result.diagnosis import Timeline

MOST_STEPS = 72
_MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, *(1440 * days for days in (1, 2, 7, 14, 28, 91, 364))]
_STEPS = [1, 5, 15, 30, *(60 * minutes for minutes in _MINUTES)]


class Traffic(NamedTuple):
    """The matched rows in equal steps of time. The outer steps take whatever lies beyond them."""

    start: float
    step: float
    rows: np.ndarray

    @classmethod
    def of(cls, context: Context) -> "Traffic | None":
        if context.times is None:
            return None
        times = np.sort(context.times[(context.times >= 0) & (context.times < 2**37)])
        if not len(times) or times[0] == times[-1]:
            return None
        low, high = times[0], times[-1]
        # A few rows from a broken clock would squeeze the rest into one step.
        if 0 < 5 * np.ptp(bulk := times[[len(times) // 100, -1 - len(times) // 100]]) < high - low:
            low, high = bulk
        step = next((step for step in _STEPS if (high - low) / step < MOST_STEPS), (high - low) / MOST_STEPS)
        start = float(low // step * step)
        steps = cls(start, float(step), np.zeros(int((high - start) // step) + 1, int))
        return cls(
            start, steps.step, steps.tally(context.times) if context.sample.share == 1 else steps._fetch(context)
        )

    def tally(self, times: np.ndarray) -> np.ndarray:
        steps = (times[np.isfinite(times)] - self.start) // self.step
        return np.bincount(np.clip(steps, 0, len(self.rows) - 1).astype(int), minlength=len(self.rows))

    def timeline(self, contrast: Contrast, mismatches: int) -> Timeline:
        moments, times = contrast.case.evidence.moments, contrast.case.context.times
        assert times is not None
        rates = self.tally(as_numbers(moments["time"])) * (mismatches / moments.height) / np.maximum(self.rows, 1)
        if moments.height < mismatches:
            # Where most rows are wrong, the few that are right tell the rate better than a share of the wrong ones.
            wrong = self.tally(times[contrast.wrong]) * contrast.wrong_weight
            sampled = wrong / (wrong + self.tally(times[contrast.right]) * contrast.right_weight)
            rates = np.where(sampled > 0.5, sampled, rates)
        return Timeline(
            start=dt.datetime.fromtimestamp(self.start, dt.UTC).isoformat().replace("+00:00", "Z"),
            step_seconds=self.step,
            rows=self.rows.tolist(),
            rates=[float(f"{min(rate, 1):.4g}") if rows else None for rate, rows in zip(rates, self.rows, strict=True)],
        )

    def _fetch(self, context: Context) -> np.ndarray:
        comparison, name = context.comparison, str(context.rules.time)
        time = comparison.engine.dialect.quote(name)
        step = f"floor(({time} - {double(self.start * 1e6)}) / {double(self.step * 1e6)})"
        step = f"cast(greatest(0, least({len(self.rows) - 1}, {step})) as bigint)"
        steps = f"select {step} as step from {comparison.serving.matched.select([name])} t where {time} is not null"
        found = comparison.engine.fetch(f"select step, count(*) as n from ({steps}) t group by step")
        return np.bincount(found["step"].to_numpy(), found["n"].to_numpy(), len(self.rows)).astype(int)
