"""Flight delays: 21 features, from CTEs with joins and FILTER."""

import math
import statistics
import time
from zlib import crc32

import numpy as np
import polars as pl

from .pair import DAY, HOUR, Bug, Case, Data, Pair, Service, amended, delivered, luck, mean, ratio, since
from .tables import during, flights, nyc


def load(_retail=None) -> Data:
    schedule = flights("2013-05-10", "2013-07-03")
    departures = schedule.select(
        pl.col("ts") + pl.duration(minutes=pl.col("dep_delay").fill_null(0)),
        *("tailnum", "carrier", "origin", "dest", "distance", "dep_delay", "air_time"),
        status=pl.when(pl.col("dep_delay").is_null()).then(pl.lit("cancelled")).otherwise(pl.lit("departed")),
    )
    weather = nyc("weather").select(pl.col("time_hour").alias("ts"), "origin", "wind_speed", "wind_gust", "humid")
    requests = schedule.select(
        *("flight_id", "tailnum", "carrier", "origin", "dest"),
        ts=pl.col("ts") - pl.duration(minutes=30),
        label=(pl.col("dep_delay") > 15).fill_null(True),
    )
    tables = {
        "departures": departures.sort("ts", maintain_order=True),
        "weather": during(weather, "2013-05-10", "2013-07-03"),
        "fleet": nyc("planes").select("tailnum", "year", "seats"),
    }
    return Data(
        tables, during(requests, "2013-06-10", "2013-06-20", 2000), during(requests, "2013-06-23", "2013-07-02", 1000)
    )


class Delays(Service):
    MONTH, RECENT, WEATHER, LATE, BEHIND = 30 * DAY, 3 * HOUR, 6 * HOUR, 15, 20

    def __init__(self, tables):
        super().__init__(tables)
        self.built = dict(tables["fleet"].select("tailnum", "year").iter_rows())

    def on_departures(self, flight):
        if self.has_flown(flight):
            self.keep(flight.tailnum, flight)
        self.keep(self.airline_key(flight), flight)
        self.keep(self.route_key(flight), flight)

    def on_weather(self, report):
        self.keep(report.origin, report)

    def has_flown(self, flight):
        return flight.status == "departed"

    def airline_key(self, flight):
        return "airline", flight.origin, flight.carrier

    def route_key(self, flight):
        return "route", flight.origin, flight.dest

    def week_start(self, now):
        return now - 7 * DAY

    def delays(self, flights):
        return [flight.dep_delay for flight in flights if flight.dep_delay is not None]

    def spread(self, delays):
        return float(np.std(delays, ddof=1)) if len(delays) > 1 else None

    def clock(self, now):
        utc = time.gmtime(now)
        return {"hour_utc": utc.tm_hour, "weekday": utc.tm_wday + 1}

    def plane(self, r):
        week, month = self.after(r.tailnum, self.week_start(r.ts)), self.after(r.tailnum, r.ts - self.MONTH)
        built = self.built.get(r.tailnum)
        return {
            "plane_flights_7d": len(week),
            "plane_miles_7d": sum(flight.distance for flight in week),
            "plane_max_delay_7d": max(self.delays(week), default=None),
            "plane_flights_30d": len(month),
            "plane_late_30d": sum(delay > self.LATE for delay in self.delays(month)),
            "plane_avg_delay_30d": mean(self.delays(month)),
            "plane_dests_30d": len({flight.dest for flight in month}),
            "plane_age": built and 2013 - built,
        }

    def airline(self, r):
        recent, day = (self.after(self.airline_key(r), r.ts - length) for length in (self.RECENT, DAY))
        return {
            "airline_departures_3h": sum(flight.status == "departed" for flight in recent),
            "airline_avg_delay_3h": mean(self.delays(recent)),
            "airline_cancelled_24h": sum(flight.status == "cancelled" for flight in day),
        }

    def route(self, r):
        delays = self.delays(self.after(self.route_key(r), r.ts - 7 * DAY))
        return {"route_avg_delay_7d": mean(delays), "route_delay_sd_7d": self.spread(delays)}

    def sky(self, r):
        reports = self.after(r.origin, r.ts - self.WEATHER)
        return {
            "wind_6h": max((w.wind_speed for w in reports if w.wind_speed is not None), default=None),
            "humidity_6h": mean([w.humid for w in reports if w.humid is not None]),
        }

    def derive(self, f):
        lately, usual = f["airline_avg_delay_3h"], f["route_avg_delay_7d"]
        return {
            "plane_late_share": ratio(f["plane_late_30d"], f["plane_flights_30d"]),
            "log_plane_miles_7d": math.log1p(f["plane_miles_7d"]),
            "airline_is_behind": lately is not None and lately > self.BEHIND,
            "delay_above_usual": None if None in (lately, usual) else lately - usual,
        }

    def answer(self, rows):
        (r,) = rows
        features = self.clock(r.ts) | self.plane(r) | self.airline(r) | self.route(r) | self.sky(r)
        return [features | self.derive(features)]


def dests_not_distinct(self, r):
    features = Delays.plane(self, r)
    return features | {"plane_dests_30d": features["plane_flights_30d"]}


def median_route_delay(self, r):
    delays = self.delays(self.after(self.route_key(r), r.ts - 7 * DAY))
    return Delays.route(self, r) | {"route_avg_delay_7d": float(statistics.median(delays)) if delays else None}


def gust_for_wind(self, report):
    self.keep(report.origin, report._replace(wind_speed=report.wind_gust))


def mean_wind(self, r):
    return mean([w.wind_speed for w in self.after(r.origin, r.ts - self.WEATHER) if w.wind_speed is not None])


def outliers_dropped(self, flights):
    return [delay for delay in Delays.delays(self, flights) if delay <= 120]


def bucket(flight):
    return flight._replace(tailnum=crc32(flight.tailnum.encode()) % 16384)


PAIR = Pair("delays", load, Delays, ["flight_id"], ["tailnum", "carrier", "origin", "dest"], ["origin", "carrier"])
CASES = [
    Case(Bug("month_of_28_days", MONTH=28 * DAY)),
    Case(Bug("calendar_week", week_start=lambda s, now: (now // DAY - 6) * DAY)),
    Case(Bug("week_from_new_york_midnight", week_start=lambda s, now: ((now - 4 * HOUR) // DAY - 7) * DAY + 4 * HOUR)),
    Case(Bug("cancelled_flights_counted", has_flown=lambda s, flight: True)),
    Case(Bug("dests_not_distinct", plane=dests_not_distinct)),
    Case(Bug("median_route_delay", route=median_route_delay), noise=True),
    Case(Bug("route_ignores_origin", route_key=lambda s, flight: ("route", flight.dest))),
    Case(Bug("no_delay_is_zero", delays=lambda s, flights: [flight.dep_delay or 0 for flight in flights])),
    Case(Bug("weather_two_hours_late", arrivals=delivered("weather", lambda e: [e.ts + 2 * HOUR]))),
    Case(Bug("two_hours_at_jfk", RECENT=2 * HOUR), where=pl.col("origin") == "JFK"),
    Case(
        Bug("late_from_10_minutes", LATE=10),
        Bug("population_deviation", spread=lambda s, delays: float(np.std(delays)) if delays else None),
    ),
    Case(
        Bug("gust_for_wind", on_weather=gust_for_wind),
        Bug("sunday_is_zero", clock=lambda s, now: Delays.clock(s, now) | {"weekday": (now // DAY + 4) % 7}),
        noise=True,
    ),
    Case(Bug("behind_from_30_minutes", BEHIND=30), where=since("2013-06-13 15:00")),
    Case(
        Bug("departures_lost", expressible=False, arrivals=delivered("departures", lambda e: [e.ts] * (luck(e) > 0.05)))
    ),
    Case(Bug("week_resets_on_monday", week_start=lambda s, now: now - (now + 3 * DAY) % (7 * DAY))),
    Case(Bug("outliers_dropped", delays=outliers_dropped), noise=True),
    Case(
        Bug("mean_wind", sky=amended(Delays.sky, wind_6h=mean_wind)),
        Bug(
            "log_base_10",
            derive=amended(Delays.derive, log_plane_miles_7d=lambda s, f: math.log10(1 + f["plane_miles_7d"])),
        ),
    ),
    Case(
        Bug(
            "tail_numbers_collide",
            expressible=False,
            on_departures=lambda s, flight: Delays.on_departures(s, bucket(flight)),
            plane=lambda s, r: Delays.plane(s, bucket(r)) | {"plane_age": Delays.plane(s, r)["plane_age"]},
        )
    ),
]
