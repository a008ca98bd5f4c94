"""The training pipeline's own features, which are not in the feature store."""

import pandas as pd


def build(requests: pd.DataFrame, schedule: pd.DataFrame) -> pd.DataFrame:
    flights = requests[["flight_id"]].merge(schedule, on="flight_id")
    flights["departure_hour"] = flights["departs_at"].dt.tz_convert("America/New_York").dt.hour
    flights["miles_100"] = flights["distance"] / 100
    return flights[["flight_id", "departure_hour", "miles_100"]]
