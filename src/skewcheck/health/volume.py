"""The log's rows against the usual number: in all, hour by hour, and in gaps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from skewcheck.health.log import MINUTE, largest_variants, of_variant
from skewcheck.health.stretches import DECISIVE, Stretch, bulk_of, runs_of, series_of
from skewcheck.health.usual import RUNS_FOR_HOURS, EarlierTraffic, Usual, usual_on
from skewcheck.join.joined import Joined
from skewcheck.join.period import Window
from skewcheck.result.health import Series, Traffic
from skewcheck.rules.health import VolumeRules
from skewcheck.rules.model import Rules
from skewcheck.stats.significance import poisson_llr

DAY = 1440
LONGEST_LOG = 100 * DAY
# The whole log is one test, where its hours are many.
DECISIVE_IN_ALL = 5.0
# A variant's lost rows matter when they are this much of the log, and the log lacks this much of them.
LARGE_LOSS, NOT_MADE_UP = 0.2, 0.75


@dataclass(frozen=True)
class _Log:
    """Rows are scaled up from a sample to the whole log."""

    rows: float
    # The requests seen for each of those rows, which turns rows into independent counts.
    requests_per_row: float
    # Every minute that the log should cover, and the rows in it.
    minutes: np.ndarray
    per_minute: np.ndarray

    @property
    def hours(self) -> np.ndarray:
        return np.asarray(self.minutes // 60 % 24)


@dataclass(frozen=True)
class VolumeReading:
    """The volume of one variant, or of all together, against the usual."""

    variant: str | None
    rows: float
    expected: float
    # Whether chance does not explain the gap between those two.
    significant: bool
    series: Series | None
    # The drops and silences, in a log of this many minutes.
    stretches: Sequence[Stretch]
    log_minutes: int
    # The share of rows that are in none of those minutes, for want of a time or with a stray one.
    untimed: float
    # Whether a variant's missing rows are much of the log, and the other variants did not gain them.
    lost: bool = False


@dataclass(frozen=True)
class Volume:
    traffic: Traffic
    # All variants together first. Empty where no earlier run says what is usual.
    readings: Sequence[VolumeReading]


def measure_volume(
    joined: Joined, rule: VolumeRules, counts: pl.DataFrame, earlier: Sequence[EarlierTraffic]
) -> Volume:
    together = of_variant(counts, None)
    minutes = _covered(joined.rules, together)
    log = _log_of(together, minutes, joined.share, together)
    usual = usual_on(joined.rules.date, [run for run in earlier if not rule.since or run.date >= rule.since])
    present = largest_variants(counts)
    variants = {
        name: _log_of(of_variant(counts, name), minutes, joined.share, together)
        for name in sorted({*present, *(usual.variant_shares if usual else ())})
    }
    traffic = _traffic_of(log, {name: variants[name].rows / log.rows for name in present})
    if usual is None:
        return Volume(traffic, [])
    readings = [_reading(rule, None, log, usual, 1.0)]
    for name, share in usual.variant_shares.items() if len(usual.variant_shares) > 1 and present else ():
        own = _reading(rule, name, variants[name], usual, share)
        during = [] if own.significant and own.rows < rule.min_share * own.expected else own.stretches
        readings.append(replace(own, lost=_was_lost(during, log, variants[name], usual, share)))
    return Volume(traffic, readings)


def _covered(rules: Rules, counts: pl.DataFrame) -> np.ndarray:
    """Returns the minutes that the log should cover: the period, else its day, else its first hour to its last."""
    timed = counts.drop_nulls("minute")
    if timed.is_empty():
        return np.arange(0)
    if rules.period and rules.time:
        window = Window.of(rules.period, rules.date, rules.time)
        start, end = window.start // MINUTE, window.end // MINUTE
    else:
        low, high = bulk_of(timed["minute"].to_numpy(), timed["rows"].to_numpy())
        start = low // DAY * DAY if low // DAY == high // DAY else low // 60 * 60
        end = start + DAY if high - start < DAY + 60 else high // 60 * 60
    return np.arange(start, end if end - start <= LONGEST_LOG else start)


def _log_of(counts: pl.DataFrame, minutes: np.ndarray, sampled: float, together: pl.DataFrame) -> _Log:
    per_minute = np.zeros(len(minutes))
    if len(minutes):
        inside = counts.filter(pl.col("minute").is_between(minutes[0], minutes[-1]))
        per_minute[inside["minute"].to_numpy() - minutes[0]] = inside["rows"].to_numpy() / sampled
    per_row = sampled * float(together["requests"].sum()) / float(together["rows"].sum())
    return _Log(float(counts["rows"].sum()) / sampled, per_row, minutes, per_minute)


def _traffic_of(log: _Log, variant_shares: dict[str, float]) -> Traffic:
    traffic = Traffic(rows=log.rows, variant_shares=variant_shares)
    if len(log.minutes):
        times_seen = np.maximum(np.bincount(log.hours, minlength=24), 1) / 60
        traffic.hourly_rows = (np.bincount(log.hours, log.per_minute, 24) / times_seen).round(2).tolist()
        traffic.silent_minutes = (60 - np.bincount(log.hours, log.per_minute > 0, 24) / times_seen).round(2).tolist()
    return traffic


def _reading(rule: VolumeRules, variant: str | None, log: _Log, usual: Usual, share: float) -> VolumeReading:
    expected, series, stretches = usual.rows * share, None, list[Stretch]()
    if usual.hourly_rows and len(log.minutes):
        due = np.take(usual.hourly_rows, log.hours) * share / 60
        if due.any():
            series = series_of(log.minutes, log.per_minute, due, shortest_step=60)
        # The quietest of an hour and its neighbours, so that a change of the clocks is no drop.
        least = _with_neighbours(usual.hourly_rows).min(axis=0)[log.hours] * share / 60
        if variant is None:
            busy = 1 - _with_neighbours(usual.silent_minutes).max(axis=0) / 60
            stretches = _gaps(rule, log, least, due, busy)
        if usual.runs >= RUNS_FOR_HOURS:
            stretches = _merged(_drops(rule, log, least, due), stretches)
    significant = poisson_llr(log.rows, expected) * log.requests_per_row >= DECISIVE_IN_ALL
    untimed = round(1 - float(log.per_minute.sum()) / log.rows, 9) if log.rows else 0.0
    return VolumeReading(variant, log.rows, expected, significant, series, stretches, len(log.minutes), untimed)


def _with_neighbours(hourly: list[float]) -> np.ndarray:
    return np.stack([np.roll(hourly, shift) for shift in (-1, 0, 1)])


def _gaps(rule: VolumeRules, log: _Log, least: np.ndarray, due: np.ndarray, busy: np.ndarray) -> list[Stretch]:
    """Returns the unusual silences. `busy` is the usual share of each hour's minutes that have a row."""
    found, shortest = [], max(rule.max_gap.total_seconds() / 60, 1)
    for start, end in runs_of(log.per_minute == 0):
        if end - start < shortest:
            continue
        _, first, silent = np.unique(log.minutes[start:end] // 60, return_index=True, return_counts=True)
        unusual = np.maximum(silent - 60 * (1 - busy[log.hours[start + first]]), 0)
        if round(unusual.sum(), 6) >= shortest and unusual @ least[start + first] * log.requests_per_row >= DECISIVE:
            # Closed hours on either side are no part of the fault.
            missed = log.minutes[start:end][due[start:end] > 0]
            found.append(Stretch(int(missed[0]), int(missed[-1]) + 1, 0.0))
    return found


def _drops(rule: VolumeRules, log: _Log, least: np.ndarray, due: np.ndarray) -> list[Stretch]:
    slots = np.arange(len(log.minutes)) // 60
    seen, floor, expected = (np.bincount(slots, counts) for counts in (log.per_minute, least, due))
    found = []
    for start, end in runs_of(seen < rule.min_share * floor):
        rows = seen[start:end].sum()
        decisive = poisson_llr(rows, floor[start:end].sum()) * log.requests_per_row >= DECISIVE
        if decisive and end - start >= math.ceil(rule.for_.total_seconds() / 3600):
            last = log.minutes[min(end * 60, len(slots)) - 1]
            found.append(Stretch(int(log.minutes[start * 60]), int(last) + 1, float(rows / expected[start:end].sum())))
    return found


def _merged(drops: list[Stretch], gaps: list[Stretch]) -> list[Stretch]:
    """Returns both kinds. Where they overlap the gap is kept, for its finer times, unless the drop is far longer."""

    def overlap(one: Stretch, other: Stretch) -> bool:
        return one.start < other.end and other.start < one.end

    drops = [d for d in drops if not any(overlap(d, gap) and d.minutes < gap.minutes + 120 for gap in gaps)]
    return [*drops, *(gap for gap in gaps if not any(overlap(gap, drop) for drop in drops))]


def _was_lost(stretches: Sequence[Stretch], log: _Log, own: _Log, usual: Usual, share: float) -> bool:
    """Returns whether the log as a whole lacks the variant's rows: in the stretches, or with none, in all."""
    seen, own_seen, expected = log.rows, own.rows, usual.rows
    if stretches:
        during = np.any([(log.minutes >= each.start) & (log.minutes < each.end) for each in stretches], axis=0)
        seen, own_seen = log.per_minute[during].sum(), own.per_minute[during].sum()
        expected = np.take(usual.hourly_rows, log.hours[during]).sum() / 60
    missing = expected * share - own_seen
    return bool(missing >= LARGE_LOSS * expected and expected - seen >= NOT_MADE_UP * missing)
