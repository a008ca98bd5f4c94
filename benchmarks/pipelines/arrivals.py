"""Late arrivals: 21 features, from RANGE frames over a timeline, row numbers and LATERAL."""

import math

import numpy as np
import polars as pl

from .pair import DAY, HOUR, Bug, Case, Data, Pair, Service, delivered, luck, mean, since
from .tables import during, flights, nyc


def load(_retail=None) -> Data:
    schedule = flights("2013-07-08", "2013-08-16")
    landings = (
        schedule.drop_nulls("arr_delay")
        .select(
            pl.col("ts") + pl.duration(minutes=pl.col("dep_delay") + pl.col("air_time")),
            *("tailnum", "carrier", "origin", "dest", "distance", "dep_delay", "arr_delay", "air_time"),
        )
        .unique(["tailnum", "ts"], keep="first", maintain_order=True)
    )
    weather = nyc("weather").select(pl.col("time_hour").alias("ts"), "origin", "temp", "dewp", "visib")
    requests = schedule.select(
        *("flight_id", "tailnum", "carrier", "origin", "dest"),
        ts=pl.col("ts") - pl.duration(hours=1),
        label=(pl.col("arr_delay") > 15).fill_null(True),
    )
    tables = {
        "landings": landings.sort("ts", maintain_order=True),
        "weather": during(weather, "2013-07-22", "2013-08-16"),
        "fleet": nyc("planes").select("tailnum", "seats"),
    }
    periods = during(requests, "2013-07-24", "2013-08-04", 2000), during(requests, "2013-08-07", "2013-08-15", 1000)
    return Data(tables, *periods)


class Arrivals(Service):
    SHUTTLE_MILES, LATE, RECENT_LEGS, HALF_LIFE, UTC_OFFSET, UNKNOWN_SEATS = 250, 30, 3, 3 * DAY, -4 * HOUR, None
    PERCENTILE = "linear"

    def __init__(self, tables):
        super().__init__(tables)
        self.seats, self.reports, self.cache = dict(tables["fleet"].iter_rows()), {}, {}

    def on_landings(self, landing):
        if landing.distance >= self.SHUTTLE_MILES:
            self.keep(landing.tailnum, landing)
            self.keep(self.dest_key(landing), landing)

    def on_weather(self, report):
        self.reports[report.origin] = report

    def dest_key(self, flight):
        return flight.dest

    def half_day_start(self, now):
        return now - 12 * HOUR

    def celsius(self, report):
        return (report.temp - 32) * 5 / 9

    def destination(self, r):
        half_day, three_days = (
            [landing.arr_delay for landing in self.after(self.dest_key(r), start)]
            for start in (self.half_day_start(r.ts), r.ts - 3 * DAY)
        )
        return {
            "dest_landings_12h": len(half_day),
            "dest_delay_12h": mean(half_day),
            "dest_landings_3d": len(three_days),
            "dest_late_3d": sum(delay >= self.LATE for delay in three_days),
            "dest_delay_3d": mean(three_days),
        }

    def aircraft(self, r):
        legs = self.after(r.tailnum, r.ts - 14 * DAY)
        delays = [leg.arr_delay for leg in legs]
        return {
            "legs_14d": len(legs),
            "hours_flown_14d": sum(leg.air_time for leg in legs) / 60,
            "last_leg_delay": delays[-1] if legs else None,
            "recent_legs_delay": mean(delays[-self.RECENT_LEGS :]),
            "bad_leg_delay": float(np.percentile(delays, 90, method=self.PERCENTILE)) if legs else None,
            "decayed_delay": math.fsum(leg.arr_delay * 2 ** ((leg.ts - r.ts) / self.HALF_LIFE) for leg in legs),
            "seats": self.seats.get(r.tailnum, self.UNKNOWN_SEATS),
        }

    def answer(self, rows):
        (r,) = rows
        report, hour = self.reports[r.origin], (r.ts + self.UTC_OFFSET) % DAY // HOUR
        f, celsius = self.destination(r) | self.aircraft(r), self.celsius(report)
        lately, usual = f["dest_delay_12h"], f["dest_delay_3d"]
        rest = {
            "local_hour": hour,
            "celsius": celsius,
            "visibility": report.visib,
            "dest_late_rate": (f["dest_late_3d"] + 2) / (f["dest_landings_3d"] + 10),
            "dest_worsening": None if None in (lately, usual) else lately - usual,
            "hours_per_leg": f["hours_flown_14d"] / (f["legs_14d"] or 1),
            "wear": f["hours_flown_14d"] ** 0.5,
            "is_evening_rush": 15 <= hour <= 20,
            "heat": "hot" if celsius >= 28 else "warm" if celsius >= 20 else "cool",
        }
        return [f | rest]


def stored_as(delay):
    """An `on_landings` that stores another value as the delay."""
    return lambda self, landing: Arrivals.on_landings(self, landing._replace(arr_delay=delay(landing)))


def cached_destination(self, r):
    """An entry lives three hours from whichever request filled it."""
    if self.cache.get(r.dest, (0,))[0] <= r.ts:
        self.cache[r.dest] = r.ts + 3 * HOUR, Arrivals.destination(self, r)
    return self.cache[r.dest][1]


def straggling(landing):
    return [landing.ts + (luck(landing) < 0.15) * luck(landing, "by") * 8 * HOUR]


PAIR = Pair("arrivals", load, Arrivals, ["flight_id"], ["tailnum", "carrier", "origin", "dest"], ["origin", "carrier"])
CASES = [
    Case(Bug("shuttles_kept", SHUTTLE_MILES=0)),
    Case(Bug("late_above_30", LATE=31)),
    Case(Bug("tumbling_half_day", half_day_start=lambda s, now: now - now % (12 * HOUR))),
    Case(Bug("five_recent_legs", RECENT_LEGS=5), Bug("nearest_rank_percentile", PERCENTILE="inverted_cdf")),
    Case(Bug("half_life_of_two_days", HALF_LIFE=2 * DAY), noise=True),
    Case(Bug("fahrenheit", celsius=lambda s, report: report.temp), where=since("2013-07-29 18:00")),
    Case(Bug("departure_for_arrival_delay", on_landings=stored_as(lambda landing: landing.dep_delay))),
    Case(Bug("early_is_on_time", on_landings=stored_as(lambda landing: max(landing.arr_delay, 0))), noise=True),
    Case(Bug("winter_time", UTC_OFFSET=-5 * HOUR), Bug("usual_seats_for_unknown", UNKNOWN_SEATS=149)),
    Case(Bug("dest_by_carrier", dest_key=lambda s, f: (f.dest, f.carrier)), where=pl.col("origin") == "LGA"),
    Case(Bug("cached_destination", expressible=False, destination=cached_destination)),
    Case(Bug("landings_straggle", expressible=False, arrivals=delivered("landings", straggling))),
]
