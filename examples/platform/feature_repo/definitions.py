"""The feature store: two views that are written every hour, and the feature service that the model reads."""

from datetime import timedelta

from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.types import Float64

airport = Entity(name="airport", join_keys=["origin"], value_type=ValueType.STRING)
airline = Entity(name="airline", join_keys=["carrier"], value_type=ValueType.STRING)

weather = FeatureView(
    name="weather",
    entities=[airport],
    ttl=timedelta(days=1),
    schema=[Field(name=name, dtype=Float64) for name in ("temperature", "humidity", "wind_speed")],
    source=FileSource(name="observations", path="weather.parquet", timestamp_field="hour"),
)
recent_delays = FeatureView(
    name="recent_delays",
    entities=[airport, airline],
    ttl=timedelta(days=1),
    schema=[Field(name=name, dtype=Float64) for name in ("mean_delay_3h", "late_share_3h")],
    source=FileSource(name="departures", path="recent_delays.parquet", timestamp_field="hour"),
)
delay = FeatureService(name="delay", features=[weather, recent_delays])
