"""Late flights that make up time: 26 features, from a CTE for each entity and two as-of joins."""

import datetime as dt
import math
from statistics import median
from zoneinfo import ZoneInfo

import polars as pl

from .pair import (
    DAY,
    HOUR,
    MINUTE,
    Bug,
    Case,
    Data,
    Pair,
    Service,
    amended,
    delivered,
    luck,
    mean,
    moment,
    ratio,
    records,
    since,
)
from .tables import during, flights, nyc

FIRST, END = "2013-05-18", "2013-07-20"
NEW_YORK = ZoneInfo("America/New_York")
ENTITIES = ["origin", "dest", "carrier", "tailnum"]


def clock_minutes(column: str) -> pl.Expr:
    return pl.col(column) // 100 * 60 + pl.col(column) % 100


def load(_retail) -> Data:
    # Hours ahead of New York in summer. The airports that are not listed are Caribbean, and keep the same time.
    zones = nyc("airports").select(dest="faa", ahead=pl.col("tz") + (pl.col("dst") == "A") + 4)
    on_the_clock = clock_minutes("sched_arr_time") - clock_minutes("sched_dep_time")
    legs = (
        flights(FIRST, END)
        .join(zones, "dest", "left", maintain_order="left")
        .join(nyc("planes").select("tailnum", "seats"), "tailnum", "left", maintain_order="left")
        .with_columns(
            block_minutes=(on_the_clock - 60 * pl.col("ahead").fill_null(0)) % 1440,
            gain=pl.col("dep_delay") - pl.col("arr_delay"),
            status=pl.when(pl.col("dep_delay").is_null()).then(pl.lit("cancelled")).otherwise(pl.lit("departed")),
            left=pl.col("ts") + pl.duration(minutes=pl.col("dep_delay").fill_null(0)),
        )
    )
    # A cancellation is recorded when the flight was due to leave.
    departures = legs.select(
        pl.col("left").alias("ts"), "flight_id", *ENTITIES, "status", "dep_delay", "block_minutes", "seats"
    ).sort("ts", maintain_order=True)
    flown = legs.drop_nulls("gain")
    landings = flown.select(
        pl.col("ts") + pl.duration(minutes=pl.col("block_minutes") + pl.col("arr_delay")),
        "flight_id",
        *ENTITIES,
        "dep_delay",
        "arr_delay",
        "gain",
        air_minutes="air_time",
    ).sort("ts", maintain_order=True)
    # Each Monday, a route's planned time in the air is revised from the week before.
    plans = landings.group_by(
        pl.col("ts").dt.truncate("1w").dt.offset_by("1w"), "origin", "dest", maintain_order=True
    ).agg(pl.mean("air_minutes").round().cast(pl.Int64))
    # An hour's report comes out when the hour ends.
    weather = nyc("weather").select(
        (pl.col("time_hour") + pl.duration(hours=1)).alias("ts"), "origin", "wind_speed", "wind_gust", "precip", "visib"
    )
    requests = flown.filter(pl.col("dep_delay") >= 15).select(
        "flight_id", *ENTITIES, ts="left", label=pl.col("gain") >= 10
    )
    tables = {"departures": departures, "landings": landings, "plans": plans, "weather": during(weather, FIRST, END)}
    periods = during(requests, "2013-06-04", "2013-06-29", 3000), during(requests, "2013-07-01", "2013-07-19", 2500)
    return Data(tables, *periods)


def deviation(values: list[int], ddof: int = 1) -> float | None:
    if len(values) <= ddof:
        return None
    centre = mean(values)
    return math.sqrt(sum((value - centre) ** 2 for value in values) / (len(values) - ddof))


def minus(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a - b


class Recovery(Service):
    ROUTE_WINDOW, AIR_WINDOW, QUEUE_WINDOW, RAIN_WINDOW = 7 * DAY, 2 * DAY, HOUR, 6 * HOUR
    LATE, RECOVERED, USUAL_SEATS, CLEAR_MILES, MOST_COVER = 15, 10, 140, 8, 3
    ZONE = NEW_YORK

    def __init__(self, tables):
        super().__init__(tables)
        # Stands for the flight's own details, which come with the request.
        self.flights = {flight.flight_id: flight for flight in records(tables["departures"])}
        self.plans = {}

    def route_key(self, flight):
        return "route", flight.origin, flight.dest

    def airline_key(self, flight):
        return "airline", flight.carrier

    def on_departures(self, flight):
        self.keep((flight.status, flight.origin), flight)

    def on_landings(self, landing):
        self.keep(self.route_key(landing), landing)
        self.keep(("tail", landing.tailnum), landing)
        if landing.dep_delay >= self.LATE:
            self.keep(self.airline_key(landing), landing)

    def on_plans(self, plan):
        self.plans[plan.origin, plan.dest] = plan.air_minutes

    def on_weather(self, report):
        self.keep(("weather", report.origin), report)

    def midnight(self, ts):
        return dt.datetime.fromtimestamp(ts, NEW_YORK).replace(hour=0, minute=0, second=0).timestamp()

    def route_landings(self, r, window):
        return self.after(self.route_key(r), r.ts - window)

    def late_landings(self, r):
        return self.after(self.airline_key(r), r.ts - DAY)

    def recent_legs(self, r):
        return self.after(("tail", r.tailnum), r.ts - 14 * DAY)

    def departed(self, r):
        return self.after(("departed", r.origin), r.ts - self.QUEUE_WINDOW)

    def reports(self, r):
        return self.after(("weather", r.origin), r.ts - self.RAIN_WINDOW)

    def latest_report(self, r):
        return self.history["weather", r.origin][-1]

    def typical(self, values):
        return median(values) if values else None

    def spread(self, values):
        return deviation(values)

    def smoothed(self, hits, tries):
        return (hits + 2) / (tries + 5)

    def hours(self, seconds):
        return seconds / HOUR

    def own(self, flight):
        return {
            "dep_delay": flight.dep_delay,
            "seats": self.USUAL_SEATS if flight.seats is None else flight.seats,
            "local_hour": dt.datetime.fromtimestamp(flight.ts, self.ZONE).hour,
            "slack_minutes": minus(flight.block_minutes, self.plans.get((flight.origin, flight.dest))),
        }

    def route(self, r):
        gains = [landing.gain for landing in self.route_landings(r, self.ROUTE_WINDOW)]
        air = self.typical([landing.air_minutes for landing in self.route_landings(r, self.AIR_WINDOW)])
        return {
            "route_landings_7d": len(gains),
            "route_avg_gain_7d": mean(gains),
            "route_sd_gain_7d": self.spread(gains),
            "route_median_air_2d": air,
            "air_to_plan": ratio(air, self.plans.get((r.origin, r.dest))),
        }

    def airline(self, r):
        late = self.late_landings(r)
        recovered = sum(landing.gain >= self.RECOVERED for landing in late)
        return {"carrier_late_24h": len(late), "carrier_recovery_rate": self.smoothed(recovered, len(late))}

    def aircraft(self, r):
        legs = self.history["tail", r.tailnum]
        return {
            "tail_legs": len(legs),
            "tail_last_gain": legs[-1].gain if legs else None,
            "tail_hours_since_landing": self.hours(r.ts - legs[-1].ts) if legs else None,
            "tail_avg_gain_14d": mean([leg.gain for leg in self.recent_legs(r)]),
        }

    def airport(self, r):
        departed = self.departed(r)
        return {
            "departures_1h": len(departed),
            "destinations_1h": len({flight.dest for flight in departed}),
            "airport_delay_1h": mean([max(flight.dep_delay, 0) for flight in departed]),
            "cancelled_today": len(self.after(("cancelled", r.origin), self.midnight(r.ts))),
        }

    def sky(self, r):
        latest = self.latest_report(r)
        return {
            "peak_wind": latest.wind_speed if latest.wind_gust is None else latest.wind_gust,
            "is_hazy": latest.visib < self.CLEAR_MILES,
            "rain_6h": sum((report.precip for report in self.reports(r)), 0.0),
        }

    def derive(self, f):
        # As in DuckDB's LEAST, a missing value gives way to the cap.
        cover = ratio(f["slack_minutes"], f["dep_delay"])
        return {
            "slack_cover": float(self.MOST_COVER if cover is None else min(cover, self.MOST_COVER)),
            "delay_over_airport": minus(f["dep_delay"], f["airport_delay_1h"]),
            "route_gain_z": ratio(minus(f["route_avg_gain_7d"], 10), f["route_sd_gain_7d"]),
            "log_cancelled_today": math.log1p(f["cancelled_today"]),
        }

    def answer(self, rows):
        (r,) = rows
        features = self.own(self.flights[r.flight_id])
        for group in (self.route, self.airline, self.aircraft, self.airport, self.sky):
            features |= group(r)
        return [features | self.derive(features)]


def last_hundred_of_route(self, r, window):
    return Recovery.route_landings(self, r, window)[-100:]


def without_long_delays(self, r, window):
    return [landing for landing in Recovery.route_landings(self, r, window) if landing.dep_delay <= 180]


def from_top_of_hour(self, r):
    return self.after(self.airline_key(r), r.ts - r.ts % HOUR - DAY)


def from_start_of_day(self, r):
    return self.after(("tail", r.tailnum), r.ts - r.ts % DAY - 14 * DAY)


def with_cancellations(self, r):
    return len(self.departed(r)) + len(self.after(("cancelled", r.origin), r.ts - self.QUEUE_WINDOW))


def signed_delay(self, r):
    return mean([flight.dep_delay for flight in self.departed(r)])


def last_arrival_delay(self, r):
    legs = self.history["tail", r.tailnum]
    return legs[-1].arr_delay if legs else None


def wettest_hour(self, r):
    return max((report.precip for report in self.reports(r)), default=0.0)


def cached_for_20_minutes(self, r):
    cache = vars(self).setdefault("cache", {})
    if r.carrier not in cache or cache[r.carrier][0] <= r.ts:
        cache[r.carrier] = r.ts + 20 * MINUTE, Recovery.airline(self, r)
    return cache[r.carrier][1]


def lost_updates(self, plan):
    if luck("write", plan) > 0.2:
        Recovery.on_plans(self, plan)


RESTART, PLANS_COPIED = moment("2013-05-29 14:20"), moment("2013-05-30")

PAIR = Pair("recovery", load, Recovery, ["flight_id"], ENTITIES, ["origin", "carrier"])
CASES = [
    Case(Bug("week_of_five_days", ROUTE_WINDOW=5 * DAY), where=since("2013-06-14 16:00")),
    Case(Bug("hour_open_at_start", QUEUE_WINDOW=HOUR - 1)),
    Case(Bug("midnight_in_utc", midnight=lambda s, ts: ts - ts % DAY), noise=True),
    Case(Bug("hourly_buckets", late_landings=from_top_of_hour)),
    Case(Bug("fortnight_of_whole_days", recent_legs=from_start_of_day)),
    Case(Bug("cancellations_depart", airport=amended(Recovery.airport, departures_1h=with_cancellations))),
    Case(Bug("long_delays_discarded", route_landings=without_long_delays), noise=True),
    Case(
        Bug(
            "destinations_repeat",
            airport=amended(Recovery.airport, destinations_1h=lambda s, r: len(s.departed(r))),
        ),
        Bug("population_deviation", spread=lambda s, values: deviation(values, ddof=0)),
    ),
    Case(Bug("mean_for_median", typical=lambda s, values: mean(values)), where=pl.col("origin") == "LGA"),
    Case(Bug("arrival_delay_for_gain", aircraft=amended(Recovery.aircraft, tail_last_gain=last_arrival_delay))),
    Case(Bug("route_without_origin", route_key=lambda s, flight: ("route", flight.dest))),
    Case(Bug("airline_by_airport", airline_key=lambda s, flight: ("airline", flight.carrier, flight.origin))),
    Case(Bug("late_from_twenty", LATE=20), noise=True),
    Case(
        Bug("unknown_seats_are_zero", USUAL_SEATS=0),
        Bug("wettest_hour_for_total", sky=amended(Recovery.sky, rain_6h=wettest_hour)),
        noise=True,
    ),
    Case(Bug("no_gust_is_calm", sky=amended(Recovery.sky, peak_wind=lambda s, r: s.latest_report(r).wind_gust or 0.0))),
    Case(
        Bug("whole_hours", hours=lambda s, seconds: seconds // HOUR),
        where=pl.col("carrier").is_in(["EV", "MQ", "9E"]),
        noise=True,
    ),
    Case(Bug("last_hundred_of_route", route_landings=last_hundred_of_route)),
    Case(
        Bug("landings_every_4_hours", arrivals=delivered("landings", lambda e: [e.ts + 4 * HOUR - e.ts % (4 * HOUR)]))
    ),
    Case(Bug("landings_lost_at_restart", arrivals=delivered("landings", lambda e: [e.ts] * (e.ts >= RESTART)))),
    Case(Bug("old_copy_of_plans", arrivals=delivered("plans", lambda e: [e.ts] * (e.ts < PLANS_COPIED))), noise=True),
    Case(
        Bug("weather_25_minutes_behind", arrivals=delivered("weather", lambda e: [e.ts + 25 * MINUTE])),
        where=since("2013-06-11 09:00"),
    ),
    Case(
        Bug("winter_time_all_year", ZONE=dt.timezone(dt.timedelta(hours=-5))),
        Bug("laplace_prior", smoothed=lambda s, hits, tries: (hits + 1) / (tries + 2)),
    ),
    Case(Bug("early_flights_offset_late", airport=amended(Recovery.airport, airport_delay_1h=signed_delay))),
    Case(
        Bug(
            "common_logarithm",
            derive=amended(Recovery.derive, log_cancelled_today=lambda s, f: math.log10(1 + f["cancelled_today"])),
        )
    ),
    Case(Bug("landings_lost", expressible=False, arrivals=delivered("landings", lambda e: [e.ts] * (luck(e) > 0.04)))),
    Case(
        Bug(
            "departures_redelivered",
            expressible=False,
            arrivals=delivered("departures", lambda e: [e.ts] + [e.ts + MINUTE] * (luck(e) < 0.05)),
        ),
        noise=True,
    ),
    Case(
        Bug(
            "weather_feed_erratic",
            expressible=False,
            arrivals=delivered("weather", lambda e: [e.ts + 3 * HOUR * luck(e) ** 3]),
        )
    ),
    Case(Bug("airline_cached", expressible=False, airline=cached_for_20_minutes)),
    Case(Bug("plan_updates_lost", expressible=False, on_plans=lost_updates)),
]
