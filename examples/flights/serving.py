"""The serving pipeline: follows the feeds of departures and weather, and answers for one flight at a time.

The data is real. The four bugs, marked below, are planted.
"""

import datetime as dt
from collections import defaultdict, deque

import polars as pl

WINDOW = dt.timedelta(hours=2)
FEED_DELAY = dt.timedelta(hours=4)
NEW_WEATHER_PROVIDER = dt.datetime(2013, 7, 8, 16, tzinfo=dt.UTC)


class Service:
    def __init__(self, tables: dict[str, pl.DataFrame]) -> None:
        self.planes = tables["planes"].rows_by_key("tailnum", named=True, unique=True)
        self.departures = deque(tables["departures"].sort("departed_at").iter_rows(named=True))
        self.reports = deque(tables["weather"].sort("observed_at").iter_rows(named=True))
        self.recent: dict[str, deque[dict]] = defaultdict(deque)
        self.weather: dict[str, dict] = {}

    def features(self, flight: dict) -> dict:
        """Flights must come in the order of their `ts`."""
        # Bug: the departures feed is a batch export that runs hours behind.
        delay = self.airport_delay(flight["origin"], flight["ts"] - FEED_DELAY)
        weather = self.latest_weather(flight["origin"], flight["ts"])
        # Bug: a plane that the registry lacks gets 0 seats, where training saw a missing value.
        plane = self.planes.get(flight["tailnum"], {"seats": 0, "year": None})
        return {
            "carrier": flight["carrier"],
            "origin": flight["origin"],
            "distance": flight["distance"],
            # Bug: the server's clock is in UTC, and training used the airport's.
            "departure_hour": flight["scheduled_at"].hour,
            "seats": plane["seats"],
            "plane_age": None if plane["year"] is None else flight["ts"].year - plane["year"],
            "temperature": weather["temp"],
            "humidity": weather["humid"],
            "wind_speed": weather["wind_speed"],
            "visibility": weather["visib"],
            "precipitation": weather["precip"],
            "airport_delay_2h": delay,
        }

    def airport_delay(self, origin: str, until: dt.datetime) -> float | None:
        while self.departures and self.departures[0]["departed_at"] <= until:
            departure = self.departures.popleft()
            self.recent[departure["origin"]].append(departure)
        recent = self.recent[origin]
        while recent and recent[0]["departed_at"] <= until - WINDOW:
            recent.popleft()
        return sum(departure["dep_delay"] for departure in recent) / len(recent) if recent else None

    def latest_weather(self, origin: str, now: dt.datetime) -> dict:
        while self.reports and self.reports[0]["observed_at"] <= now:
            report = self.reports.popleft()
            # Bug: LaGuardia's new provider reports Celsius.
            if report["origin"] == "LGA" and report["observed_at"] >= NEW_WEATHER_PROVIDER:
                report["temp"] = (report["temp"] - 32) / 1.8
            self.weather[report["origin"]] = report
        return self.weather[origin]


def serve(tables: dict[str, pl.DataFrame], flights: pl.DataFrame) -> pl.DataFrame:
    service = Service(tables)
    log = [
        {"flight_id": flight["flight_id"], "ts": flight["ts"], **service.features(flight)}
        for flight in flights.sort("ts", "flight_id").iter_rows(named=True)
    ]
    return pl.DataFrame(log, infer_schema_length=None)
