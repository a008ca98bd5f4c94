"""Long taxis: 26 features, from a daily rollup, CASE, ASOF and a versioned timetable."""

import statistics
from collections import defaultdict

import polars as pl

from .pair import DAY, HOUR, Bug, Case, Data, Pair, Service, delivered, luck, mean, moment, ratio, records, since
from .tables import during, flights, nyc

READINGS = "temp", "dewp", "visib", "wind_speed", "wind_gust", "precip", "pressure"


def minutes_between(departure: str, arrival: str) -> pl.Expr:
    """From a time of day in New York to one at the destination, both written as hhmm."""
    start, end = (pl.col(name) // 100 * 60 + pl.col(name) % 100 for name in (departure, arrival))
    return (end - start - 60 * (pl.col("tz").fill_null(-4) + 5)) % 1440


def load(_retail=None) -> Data:
    zones = nyc("airports").select("tz", dest="faa")
    schedule = flights("2013-01-14", "2013-03-04").join(zones, "dest", "left", maintain_order="left")
    schedule = schedule.with_columns(
        taxi_minutes=minutes_between("dep_time", "arr_time") - pl.col("air_time"),
        block=minutes_between("sched_dep_time", "sched_arr_time"),
    )
    lasted = pl.sum_horizontal("dep_delay", "air_time", "taxi_minutes")
    unfinished = pl.when(pl.col("dep_delay").is_null()).then(pl.lit("cancelled")).otherwise(pl.lit("diverted"))
    legs = schedule.select(
        pl.col("ts") + pl.duration(minutes=lasted),
        *("tailnum", "carrier", "origin", "dest", "dep_delay", "arr_delay", "air_time", "taxi_minutes"),
        status=pl.when(pl.col("air_time").is_null()).then(unfinished).otherwise(pl.lit("arrived")),
    ).unique(["tailnum", "ts"], keep="first", maintain_order=True)
    timetable = (
        schedule.group_by("carrier", "origin", "dest", valid_from=pl.col("ts").dt.truncate("1w"), maintain_order=True)
        .agg(block_minutes=pl.median("block"), weekly_flights=pl.len().cast(pl.Int64))
        .with_columns(valid_to=pl.col("valid_from") + pl.duration(days=7))
    )
    weather = nyc("weather").select(pl.col("time_hour").alias("ts"), "origin", *READINGS)
    requests = schedule.select(
        *("flight_id", "tailnum", "carrier", "origin", "dest"),
        ts=pl.col("ts") - pl.duration(hours=1),
        label=(pl.col("taxi_minutes") >= 35).fill_null(False),
    )
    tables = {
        "legs": during(legs, "2013-01-14", "2013-03-04"),
        "weather": during(weather, "2013-01-28", "2013-03-04"),
        "timetable": timetable,
    }
    periods = during(requests, "2013-02-03", "2013-02-17", 3000), during(requests, "2013-02-18", "2013-03-01", 2500)
    return Data(tables, *periods)


class Taxi(Service):
    ROUTE_DAYS, LAST_DAY, UTC_OFFSET, SLOW, ROUTE_STATUSES, THERMOMETER = 14, -1, -5 * HOUR, 35, ("arrived",), "temp"
    PER_MILE, RISING, TIMETABLE_DATE = 1, 1, None
    count, median, per_leg = staticmethod(len), staticmethod(statistics.median), staticmethod(ratio)

    def __init__(self, tables):
        super().__init__(tables)
        self.route_days, self.timetable = defaultdict(list), defaultdict(list)
        for row in records(tables["timetable"]):
            self.timetable[row.carrier, row.origin, row.dest].append(row)

    def on_legs(self, leg):
        if leg.status in self.ROUTE_STATUSES:
            self.route_days[leg.origin, leg.dest, self.day(leg.ts)].append(leg.taxi_minutes)
        if leg.status == "arrived":
            self.keep(self.plane_key(leg), leg)
        self.keep(("to", leg.dest), leg)

    def on_weather(self, report):
        self.keep(report.origin, report)

    def day(self, ts):
        return (ts + self.UTC_OFFSET) // DAY

    def plane_key(self, flight):
        return flight.tailnum

    def plane_legs(self, r):
        return self.after(self.plane_key(r), r.ts - 10 * DAY)

    def dest_legs(self, r):
        return self.after(("to", r.dest), r.ts - DAY)

    def recent_start(self, now):
        return now - 4 * HOUR

    def usual(self, days):
        return mean([minutes for day in days for minutes in day])

    def peak_wind(self, report):
        return report.wind_speed if report.wind_gust is None else report.wind_gust

    def route(self, r):
        today = self.day(r.ts)
        days = {n: self.route_days[r.origin, r.dest, today + n] for n in range(-self.ROUTE_DAYS, self.LAST_DAY + 1)}
        timed = {n: [minutes for minutes in day if minutes is not None] for n, day in days.items()}
        every = [minutes for day in timed.values() for minutes in day]
        return {
            "route_legs_14d": sum(map(len, days.values())),
            "route_slow_14d": sum(minutes >= self.SLOW for minutes in every),
            "route_taxi_14d": self.usual(timed.values()),
            "route_worst_taxi_14d": max(every, default=None),
            "route_taxi_yesterday": mean(timed[-1]),
        }

    def far_end(self, r):
        legs, start = self.dest_legs(r), self.recent_start(r.ts)
        recent = [leg for leg in legs if leg.ts >= start]
        delays = [leg.arr_delay for leg in legs if leg.arr_delay is not None]
        return {
            "dest_arrivals_24h": self.count([leg for leg in legs if leg.status == "arrived"]),
            "dest_cancelled_24h": sum(leg.status == "cancelled" for leg in legs),
            "dest_carriers_4h": len({leg.carrier for leg in recent}),
            "dest_median_delay_24h": float(self.median(delays)) if delays else None,
            "dest_taxi_4h": mean([leg.taxi_minutes for leg in recent if leg.taxi_minutes is not None]),
        }

    def airframe(self, r):
        legs = self.plane_legs(r)
        return {
            "plane_legs_10d": len(legs),
            "plane_air_minutes_10d": sum(leg.air_time for leg in legs),
            "plane_last_delay": legs[-1].arr_delay if legs else None,
            "plane_idle_minutes": (r.ts - legs[-1].ts) // 60 if legs else None,
        }

    def conditions(self, r):
        reports = self.history[r.origin][-6:]
        latest, then, now = reports[-1], reports[-4].pressure, reports[-1].pressure
        return {
            "temp_f": getattr(latest, self.THERMOMETER),
            "visibility": latest.visib * self.PER_MILE,
            "peak_wind": self.peak_wind(latest),
            "precip_6h": sum(report.precip for report in reports),
            "pressure_change_3h": None if None in (then, now) else self.RISING * (now - then),
        }

    def plan(self, r):
        versions, date = self.timetable[r.carrier, r.origin, r.dest], self.TIMETABLE_DATE or r.ts
        row = next((row for row in versions if row.valid_from <= date < row.valid_to), None)
        return {"block_minutes": row and row.block_minutes, "weekly_flights": row and row.weekly_flights}

    def answer(self, rows):
        (r,) = rows
        f = self.route(r) | self.far_end(r) | self.airframe(r) | self.conditions(r) | self.plan(r)
        lately, usual = f["dest_taxi_4h"], f["route_taxi_14d"]
        derived = {
            "route_slow_share": ratio(f["route_slow_14d"], f["route_legs_14d"]),
            "taxi_above_usual": None if None in (lately, usual) else lately - usual,
            "plane_minutes_per_leg": self.per_leg(f["plane_air_minutes_10d"], f["plane_legs_10d"]),
            "taxi_percent_of_block": ratio(usual and 100 * usual, f["block_minutes"]),
            "needs_deicing": int(f["temp_f"] <= 36 and f["precip_6h"] > 0),
        }
        return [f | derived]


def loaded_at_eight(self, r):
    """The aircraft store is loaded once a day, at 08:00 UTC."""
    return [leg for leg in Taxi.plane_legs(self, r) if leg.ts < r.ts - (r.ts - 8 * HOUR) % DAY]


def lagging_replica(self, r):
    """One read in six goes to a replica that is up to three hours behind."""
    behind = (luck(r.flight_id) < 1 / 6) * luck(r.flight_id, "by") * 3 * HOUR
    return [leg for leg in Taxi.dest_legs(self, r) if leg.ts < r.ts - behind]


def evicted(self, r):
    """Now and then an aircraft's entry is evicted to free memory, and it starts again from nothing."""
    if luck(r.flight_id, "evicted") < 0.06:
        self.history[r.tailnum].clear()
    return Taxi.plane_legs(self, r)


RESTART = "2013-02-11 14:20"

PAIR = Pair("taxi", load, Taxi, ["flight_id"], ["tailnum", "carrier", "origin", "dest"], ["origin", "carrier"])
CASES = [
    Case(Bug("fortnight_of_15_days", ROUTE_DAYS=15)),
    Case(Bug("days_end_at_utc_midnight", UTC_OFFSET=0)),
    Case(Bug("half_hour_buckets", recent_start=lambda s, now: now - now % (HOUR // 2) - 4 * HOUR), noise=True),
    Case(Bug("report_of_the_same_minute", arrivals=delivered("weather", lambda e: [e.ts - 1]))),
    Case(Bug("diversions_count_for_route", ROUTE_STATUSES=("arrived", "diverted"))),
    Case(Bug("expressjet_not_subscribed", arrivals=delivered("legs", lambda e: [e.ts] * (e.carrier != "EV")))),
    Case(Bug("arrivals_in_a_set_of_times", count=lambda s, legs: len({leg.ts for leg in legs}))),
    Case(Bug("mean_of_daily_means", usual=lambda s, days: mean([mean(day) for day in days if day])), noise=True),
    Case(Bug("aircraft_kept_by_airport", plane_key=lambda s, flight: (flight.tailnum, flight.origin))),
    Case(Bug("last_30_to_destination", dest_legs=lambda s, r: Taxi.dest_legs(s, r)[-30:])),
    Case(Bug("aircraft_loaded_at_eight", plane_legs=loaded_at_eight), noise=True),
    Case(Bug("january_timetable", TIMETABLE_DATE=moment("2013-01-23"))),
    Case(Bug("dew_point_for_temperature", THERMOMETER="dewp")),
    Case(Bug("pressure_change_reversed", RISING=-1)),
    Case(
        Bug("lower_median", median=lambda s, values: statistics.median_low(values)),
        Bug("no_gust_is_calm", peak_wind=lambda s, report: report.wind_gust or 0.0),
    ),
    Case(
        Bug("slow_above_35", SLOW=36),
        Bug("whole_minutes_per_leg", per_leg=lambda s, minutes, legs: minutes // legs if legs else None),
        noise=True,
    ),
    Case(
        Bug("legs_lost_at_restart", arrivals=delivered("legs", lambda e: [e.ts] * (e.ts >= moment(RESTART)))),
        where=since(RESTART),
    ),
    Case(Bug("kilometres_at_newark", PER_MILE=1.609344), where=pl.col("origin") == "EWR"),
    # The rollup has no part days, so the query would have to be rebuilt on the legs.
    Case(Bug("today_so_far_included", expressible=False, LAST_DAY=0)),
    Case(Bug("legs_retried", expressible=False, arrivals=delivered("legs", lambda e: [e.ts] * (1 + (luck(e) < 0.03))))),
    Case(Bug("lagging_replica", expressible=False, dest_legs=lagging_replica)),
    Case(Bug("aircraft_evicted", expressible=False, plane_legs=evicted)),
]
