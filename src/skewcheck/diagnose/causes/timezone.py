"""Timestamps, hours or dates that are off by a time zone's offset."""

import datetime as dt
import re
from zoneinfo import ZoneInfo

import numpy as np

from skewcheck.compare.arrays import commonest, distinct, is_among, marked, median, unique
from skewcheck.diagnose.causes.base import NUMERIC, ORDERED, Fit, detector
from skewcheck.diagnose.context import DAY, HOUR
from skewcheck.diagnose.pairs import Pairs, names_an_aggregate
from skewcheck.stats.significance import UNLIKELY, binomial_llr

OFFSETS = np.array([*range(1, 15), 2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5]) * HOUR
# Zones with daylight saving, one for each common set of rules.
ZONES = [
    "America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage",
    "America/Halifax", "America/Santiago", "Europe/Berlin", "Europe/Athens", "Australia/Sydney",
    "Australia/Adelaide", "Pacific/Auckland",
]  # fmt: skip
_NAMES_AN_HOUR = re.compile(r"(^|[^a-z])(hour|hr|hod)([^a-z]|$)|hour_?of_?day|hour$", re.IGNORECASE)
_NAMES_A_WEEKDAY = re.compile(r"week_?day|day_?of_?week|(^|_|iso)dow(_|$)", re.IGNORECASE)
_PROBES = 40


@detector(
    "timezone",
    "is in another time zone",
    "Find where one side reads or writes local time. Convert to UTC on both, or set `timezone` on the source.",
    ORDERED,
)
def timezone(pairs: Pairs) -> Fit | None:
    numbers = pairs.numbers
    if len(numbers) < 2:
        return None
    if unit := _seconds_per_unit(pairs):
        fit = _shifted(pairs, numbers.gaps * unit, numbers.offline * unit)
    elif _is_hour_of_day(pairs):
        times = pairs.context.times
        gaps = (numbers.gaps * HOUR + DAY / 2) % DAY - DAY / 2
        fit = _shifted(pairs, gaps, None if times is None else times[pairs.rows[numbers.among]])
    else:
        fit = None
    return fit or _next_day(pairs)


def _seconds_per_unit(pairs: Pairs) -> float | None:
    """Returns the unit of a time, or of a number that reads as a recent epoch time."""
    if pairs.kind == "time":
        return 1.0
    low, high = pairs.numbers.offline.min(), pairs.numbers.offline.max()
    return next((unit for unit in (1.0, 1e-3, 1e-6) if low * unit > 9e8 and high * unit < 2.6e9), None)


def _is_hour_of_day(pairs: Pairs) -> bool:
    numbers = pairs.numbers
    fits = (np.minimum(numbers.offline, numbers.serving) >= 0) & (np.maximum(numbers.offline, numbers.serving) <= 24)
    if fits.mean() < 0.3 or np.nanmax(pairs.skew.offline.numbers) > 24:
        return False
    usual = median(numbers.gaps)
    # A 12-hour clock.
    if abs(usual) == 12 and min(numbers.offline.max(), numbers.serving.max()) <= 12 and pairs.skew.is_right.any():
        return False
    wraps = (np.abs(np.abs(numbers.gaps - usual) - 24) < 1e-3).sum() >= max(2, 0.02 * len(numbers))
    if wraps or not _NAMES_AN_HOUR.search(pairs.skew.name):
        return bool(wraps)
    # The name alone would take `clicks_last_hour` for an hour.
    if (times := pairs.context.times) is None:
        return not names_an_aggregate(pairs.skew.name)
    clock = times[pairs.rows[numbers.among]] // HOUR
    return any(commonest((side - clock) % 24).mean() >= 0.5 for side in (numbers.offline, numbers.serving))


def _shifted(pairs: Pairs, gaps: np.ndarray, moments: np.ndarray | None) -> Fit | None:
    gaps = np.round(gaps, 1)
    plausible = is_among(np.abs(gaps), OFFSETS)
    if not plausible.any():
        return None
    main = float(gaps[plausible][commonest(gaps[plausible])][0])
    beside = sorted((main - HOUR, main + HOUR), key=lambda gap: -marked(gaps == gap))
    hits = (gaps == main) | (gaps == beside[0])
    # Values that are stale or random miss by other whole hours too.
    strays = commonest(gaps[~hits & (np.abs(gaps) <= 2 * abs(main) + HOUR)]).sum()
    if hits.sum() < 12 * strays or distinct(pairs.numbers.offline[hits]) < 2:
        return None
    shifts = sorted({float(gap) for gap in (main, beside[0]) if (gaps == gap).any()}, key=abs)
    zone = _zone(gaps[hits], moments[hits]) if len(shifts) > 1 and moments is not None else None
    if len(shifts) > 1 and not zone and abs(shifts[0]) <= HOUR and moments is not None:
        # One or two hours is also what a late value looks like, so the seasons must bear it out.
        return None
    amount = f"{' or '.join(f'{abs(shift) / HOUR:g}' for shift in shifts)} hour{'s' * (abs(shifts[-1]) != HOUR)}"
    way = "ahead" if main > 0 else "behind"
    reason = f"UTC and {zone}, across daylight saving" if zone else "two time zones"
    return Fit(
        pairs.numbers.marks(hits),
        f"is {amount} {way} (a time zone)",
        f"Serving is {amount} {'ahead of' if main > 0 else 'behind'} offline, as between {reason}",
        {"offset": main, "zone": zone},
        ~pairs.skew.offline.missing,
    )


def _zone(gaps: np.ndarray, moments: np.ndarray) -> str | None:
    """Returns the zone whose offset from UTC is the size of the gap at each moment, in both of its seasons."""
    usable = (moments > 0) & (moments < 4e9)
    seasons = [np.flatnonzero(usable & (gaps == gap)) for gap in unique(gaps)]
    probes = [rows[:: max(1, len(rows) // _PROBES)] for rows in seasons]
    if not all(map(len, probes)):
        return None

    def agreement(name: str) -> float:
        zone = ZoneInfo(name)

        def agrees(row: int) -> bool:
            offset = dt.datetime.fromtimestamp(moments[row], zone).utcoffset() or dt.timedelta()
            return bool(abs(offset.total_seconds()) == abs(gaps[row]))

        return min(float(np.mean([agrees(row) for row in rows])) for rows in probes)

    best = max(ZONES, key=agreement)
    return best if agreement(best) >= 0.8 else None


def _next_day(pairs: Pairs) -> Fit | None:
    """A date or weekday that is one off, only in the hours between one midnight and another."""
    times, numbers = pairs.context.times, pairs.numbers
    if times is None:
        return None
    if pairs.kind == "time":
        days = numbers.gaps / DAY
    else:
        # The last day of a week or month is followed by the first.
        wraps = is_among(np.abs(numbers.gaps), np.array([6, 27, 28, 29, 30, 364, 365]))
        days = np.where(wraps, -np.sign(numbers.gaps), numbers.gaps)
    way = 1 if (days == 1).sum() > (days == -1).sum() else -1
    hits = days == way
    if hits.mean() < 0.5 or not _is_the_requests_day(pairs, hits):
        return None
    trials = distinct(pairs.requests[numbers.among][hits])
    for from_midnight in (times % DAY, DAY - times % DAY):
        reach = float(np.nanquantile(from_midnight[pairs.rows[numbers.among][hits]], 0.98))
        usual = float((from_midnight[: pairs.context.sample.uniform] <= reach).mean())
        if reach <= 14 * HOUR and binomial_llr(trials, trials, usual) >= UNLIKELY:
            return Fit(
                numbers.marks(hits),
                f"is a day {'ahead' if way > 0 else 'behind'} around midnight (a time zone)",
                f"Serving is a day {'ahead of' if way > 0 else 'behind'} offline in the hours next to midnight UTC",
                {"offset": float(way * DAY)},
                from_midnight <= reach,
            )
    return None


def _is_the_requests_day(pairs: Pairs, hits: np.ndarray) -> bool:
    """Whether one side holds the request's UTC date, or its day of the week, month or year, on matching rows too."""
    skew, times = pairs.skew, pairs.context.times
    assert times is not None
    rows, right = pairs.rows[pairs.numbers.among][hits], skew.is_right & ~skew.offline.missing & np.isfinite(times)
    days = np.floor(times / DAY)
    dates = np.nan_to_num(days).astype(int).astype("datetime64[D]")
    into = [(dates - dates.astype(f"datetime64[{unit}]")).astype(int) + 1 for unit in "MY"]
    for side in (skew.offline.numbers, skew.serving.numbers):
        if pairs.kind == "time":
            agreements = [side == days * DAY]
        else:
            agreements = [*(side == day for day in into), _is_weekday(side, days, rows)]
        if any(agrees[rows].mean() >= 0.95 and marked(right & ~agrees) <= 0.1 * len(rows) for agrees in agreements):
            return True
    return False


def _is_weekday(values: np.ndarray, days: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Marks the values that are the day of the week, in the numbering that is commonest on `rows`."""
    origins = (values - days) % 7
    return np.asarray((origins == origins[rows][commonest(origins[rows]).argmax()]) & (values >= 0) & (values <= 7))


@detector(
    "recoded",
    "numbers the days of the week differently",
    "Libraries start the week on Sunday or on Monday, and count from 0 or from 1. Use one numbering on both sides.",
    NUMERIC,
)
def weekday(pairs: Pairs) -> Fit | None:
    skew, times, numbers = pairs.skew, pairs.context.times, pairs.numbers
    if times is None or not len(numbers) or numbers.offline.max() > 7 or distinct(skew.offline.codes) < 3:
        return None
    days, rows = np.floor(times / DAY), pairs.rows[pairs.present]
    # Within one week, the day of the month rises just as a weekday does.
    if distinct(days[np.isfinite(days)]) <= 7 and not _NAMES_A_WEEKDAY.search(skew.name):
        return None
    offline, serving = (_is_weekday(side.numbers, days, rows) for side in (skew.offline, skew.serving))
    if offline[~skew.offline.missing].mean() < 0.99 or serving[rows].mean() < 0.95:
        return None
    exposed = is_among(skew.offline.codes, skew.offline.codes[rows])
    return Fit(serving[pairs.rows], weekday.plain, "The sides number the days of the week differently", exposed=exposed)
