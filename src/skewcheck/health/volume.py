"""Whether the log holds as many rows as it usually does: in all, hour by hour, and with no gap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from skewcheck.common.text import percent, upper_first
from skewcheck.compare.comparison import Comparison
from skewcheck.health.breaches import and_others, bulk_of, note_breaches, series_of, when
from skewcheck.health.minutes import MINUTE, largest_variants, of_variant
from skewcheck.health.stretches import DECISIVE, Stretch, runs_of, shortfall
from skewcheck.health.usual import RUNS_FOR_HOURS, EarlierTraffic, Usual, usual_on
from skewcheck.join.period import Window
from skewcheck.result.health import Breach, HealthCheck, Traffic
from skewcheck.rules.health import VolumeRules

DAY = 1440
LONGEST_LOG = 100 * DAY
# The whole log is one test, where its hours are many.
DECISIVE_IN_ALL = 5.0
# A variant's lost rows fail the run when they are this much of the log, and the others did not gain them.
LARGE_LOSS = 0.2


@dataclass(frozen=True)
class _Log:
    """Rows are scaled up from a sample to the whole log."""

    rows: float
    # The independent requests seen for each of those rows.
    worth: float
    # Every minute that the log should cover, and the rows in it.
    minutes: np.ndarray
    per_minute: np.ndarray

    @property
    def hours(self) -> np.ndarray:
        return np.asarray(self.minutes // 60 % 24)


def judge_volume(
    comparison: Comparison, rule: VolumeRules, counts: pl.DataFrame, earlier: Sequence[EarlierTraffic]
) -> tuple[Traffic, list[HealthCheck]]:
    together = of_variant(counts, None)
    minutes = _covered(comparison, together)
    log = _log_of(together, minutes, comparison.share, together)
    usual = usual_on(comparison.rules.date, [run for run in earlier if not rule.since or run.date >= rule.since])
    present = largest_variants(counts)
    variants = {
        name: _log_of(of_variant(counts, name), minutes, comparison.share, together)
        for name in sorted({*present, *(usual.variant_shares if usual else ())})
    }
    traffic = _traffic_of(log, {name: variants[name].rows / log.rows for name in present})
    if usual is None:
        check = _new_check(rule, None)
        check.status, check.summary = None, f"Volume: {log.rows:,.0f} rows. No earlier run says what is usual."
        return traffic, [check]
    checks = [_judge(rule, None, log, usual, 1.0)]
    if len(usual.variant_shares) > 1 and present:
        for name, share in usual.variant_shares.items():
            checks.append(check := _judge(rule, name, variants[name], usual, share))
            if check.status == "fail" and not _was_lost(check, log, variants[name], usual, share):
                check.status = "warn"
                check.summary += " The log as a whole held up, so the traffic may have moved to another variant."
    return traffic, checks


def _covered(comparison: Comparison, counts: pl.DataFrame) -> np.ndarray:
    """The period; else the day that the rows are in; else, for a longer log, from its first hour to its last."""
    rules, timed = comparison.rules, counts.drop_nulls("minute")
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
    worth = sampled * float(together["requests"].sum()) / float(together["rows"].sum())
    return _Log(float(counts["rows"].sum()) / sampled, worth, minutes, per_minute)


def _traffic_of(log: _Log, variant_shares: dict[str, float]) -> Traffic:
    traffic = Traffic(rows=log.rows, variant_shares=variant_shares)
    if len(log.minutes):
        times_seen = np.maximum(np.bincount(log.hours, minlength=24), 1) / 60
        traffic.hourly_rows = (np.bincount(log.hours, log.per_minute, 24) / times_seen).round(2).tolist()
        traffic.silent_minutes = (60 - np.bincount(log.hours, log.per_minute > 0, 24) / times_seen).round(2).tolist()
    return traffic


def _new_check(rule: VolumeRules, variant: str | None) -> HealthCheck:
    check = HealthCheck(
        id="health/volume",
        kind="volume",
        title="Volume",
        measure="share of the usual volume",
        threshold=rule.min_share,
        for_seconds=rule.for_.total_seconds(),
    )
    return check.of_variant(variant)


def _judge(rule: VolumeRules, variant: str | None, log: _Log, usual: Usual, share: float) -> HealthCheck:
    check, expected = _new_check(rule, variant), usual.rows * share
    check.value = log.rows / expected
    in_all = f"{log.rows:,.0f} rows, {percent(check.value)} of the usual {expected:,.0f}"
    stretches: list[Stretch] = []
    if usual.hourly_rows and len(log.minutes):
        due = np.take(usual.hourly_rows, log.hours) * share / 60
        if due.any():
            check.series = series_of(log.minutes, log.per_minute, due, shortest_step=60)
        # The quietest of an hour and its neighbours, so that a change of the clocks is no drop.
        least = _with_neighbours(usual.hourly_rows).min(axis=0)[log.hours] * share / 60
        if variant is None:
            busy = 1 - _with_neighbours(usual.silent_minutes).max(axis=0) / 60
            stretches += _gaps(rule, log, least, due, busy)
        if usual.runs >= RUNS_FOR_HOURS:
            stretches = _merged(_drops(rule, log, least, due), stretches)
        note_breaches(check, stretches, len(log.minutes))

    low = check.value < rule.min_share and shortfall(log.rows * log.worth, expected * log.worth) >= DECISIVE_IN_ALL
    check.summary = f"{check.title}: {in_all}."
    if low:
        check.status, check.breached_share = "fail", 1.0
        check.breaches = check.breaches or [Breach(value=check.value)]
        check.summary = f"{check.title}: {in_all}, under the {percent(rule.min_share)} needed."
    if stretches:
        longest = max(stretches, key=lambda stretch: stretch.minutes)
        what = f"{percent(longest.value)} of the usual rows were" if longest.value else "nothing was"
        told = f"{what} logged {when(longest)}.{and_others(stretches)}"
        check.status = "fail"
        check.summary = f"{check.summary} {upper_first(told)}" if low else f"{check.title}: {told}"
    return check


def _with_neighbours(hourly: list[float]) -> np.ndarray:
    return np.stack([np.roll(hourly, shift) for shift in (-1, 0, 1)])


def _gaps(rule: VolumeRules, log: _Log, least: np.ndarray, due: np.ndarray, busy: np.ndarray) -> list[Stretch]:
    """Silence beyond what those hours usually have. `busy` is the share of each hour's minutes with a row."""
    found, shortest = [], max(rule.max_gap.total_seconds() / 60, 1)
    for start, end in runs_of(log.per_minute == 0):
        if end - start < shortest:
            continue
        _, first, silent = np.unique(log.minutes[start:end] // 60, return_index=True, return_counts=True)
        unusual = np.maximum(silent - 60 * (1 - busy[log.hours[start + first]]), 0)
        if round(unusual.sum(), 6) >= shortest and unusual @ least[start + first] * log.worth >= DECISIVE:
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
        decisive = shortfall(rows * log.worth, floor[start:end].sum() * log.worth) >= DECISIVE
        if decisive and end - start >= math.ceil(rule.for_.total_seconds() / 3600):
            last = log.minutes[min(end * 60, len(slots)) - 1]
            found.append(Stretch(int(log.minutes[start * 60]), int(last) + 1, float(rows / expected[start:end].sum())))
    return found


def _merged(drops: list[Stretch], gaps: list[Stretch]) -> list[Stretch]:
    """Of a drop and a gap that overlap, the gap has the finer times; it stands unless the drop is far longer."""

    def overlap(one: Stretch, other: Stretch) -> bool:
        return one.start < other.end and other.start < one.end

    drops = [d for d in drops if not any(overlap(d, gap) and d.minutes < gap.minutes + 120 for gap in gaps)]
    return [*drops, *(gap for gap in gaps if not any(overlap(gap, drop) for drop in drops))]


def _was_lost(check: HealthCheck, log: _Log, own: _Log, usual: Usual, share: float) -> bool:
    seen, own_seen, expected = log.rows, own.rows, usual.rows
    if check.breached_share < 1 and usual.hourly_rows:
        during = np.zeros(len(log.minutes), dtype=bool)
        for breach in check.breaches:
            if breach.start and breach.end:
                during |= (log.minutes >= breach.start.timestamp() / 60) & (log.minutes < breach.end.timestamp() / 60)
        seen, own_seen = log.per_minute[during].sum(), own.per_minute[during].sum()
        expected = np.take(usual.hourly_rows, log.hours[during]).sum() / 60
    missing = expected * share - own_seen
    return bool(missing >= LARGE_LOSS * expected and expected - seen >= 0.75 * missing)
