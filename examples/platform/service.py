"""The prediction service: will this flight arrive 15 minutes late or more?"""

from datetime import datetime
from zoneinfo import ZoneInfo

import mlflow.lightgbm
import pandas as pd
from fastapi import FastAPI
from feast import FeatureStore
from pydantic import BaseModel

from skewcheck.logging import FeatureLogger

NEW_YORK = ZoneInfo("America/New_York")

log = FeatureLogger("logs/", key="flight_id")
app = FastAPI(on_shutdown=[log.close])
store = FeatureStore("feature_repo")
stored_features = store.get_feature_service("delay")
model = mlflow.lightgbm.load_model("models:/delay@champion")


class Flight(BaseModel):
    flight_id: int
    ts: datetime
    origin: str
    carrier: str
    departs_at: datetime
    distance: int


@app.post("/features")
async def features(flight: Flight) -> dict[str, float | None]:
    keys = {"origin": flight.origin, "carrier": flight.carrier}
    stored = store.get_online_features(stored_features, [keys]).to_dict()
    return {
        **{name: values[0] for name, values in stored.items() if name not in keys},
        "departure_hour": flight.departs_at.hour,
        "miles_100": flight.distance / 100,
    }


@app.post("/predict")
async def predict(flight: Flight) -> float:
    row = await features(flight)
    log.write(flight.model_dump() | row)
    return float(model.predict(pd.DataFrame([row], columns=model.feature_name(), dtype=float))[0])
