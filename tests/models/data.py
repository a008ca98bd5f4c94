"""Training data, the same rows as a log holds them, and small models."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest

from skewcheck.models import load_model
from skewcheck.rules.impact import ImpactRules

RANDOM = np.random.default_rng(0)
TRAIN = pd.DataFrame(
    {
        "unit price": RANDOM.random(400),
        "country": pd.Categorical(RANDOM.choice(["de", "fr", "us"], 400), categories=["us", "de", "fr"]),
        "age": RANDOM.random(400),
        "store": pd.Categorical(RANDOM.choice([10, 20, 30], 400)),
    }
)
LABEL = (
    TRAIN["unit price"] - TRAIN.age / 2 + (TRAIN.country == "fr") / 2 - (TRAIN.store == 20) / 2 > RANDOM.random(400) / 2
).astype(int)
NUMBERS = TRAIN[["unit price", "age"]]
# As a log holds them: another order, plain text, integers turned to floats, a column too many.
LOGGED = pl.DataFrame(
    {
        "store": TRAIN.store.astype(float),
        "age": TRAIN.age,
        "other": 1,
        "country": TRAIN.country.astype(str).tolist(),
        "unit price": TRAIN["unit price"],
    }
)
UNSEEN = LOGGED.with_columns(country=pl.lit("es"))
WITHOUT_COUNTRY = TRAIN.assign(country=TRAIN.country.where(TRAIN.age < 0))


CLASS = pd.Series(np.select([TRAIN.age > 0.7, LABEL == 1], ["refund", "buy"], "leave"), dtype=object)
# Missing values in every column, which say something about the label.
SPARSE = pd.DataFrame({name: TRAIN[name].mask(RANDOM.random(400) < 0.05 + 0.2 * LABEL) for name in TRAIN})


def as_logged(frame):
    """A training frame with its columns reversed, nulls for NaN, and no `category` type."""
    return pl.DataFrame(
        {name: [None if pd.isna(cell) else cell for cell in frame[name]] for name in frame.columns[::-1]}
    )


def load(model, task="classification", **more):
    return load_model(ImpactRules(model=model).model, task, **more).bind(LOGGED.columns, ["age", "unit price"])


def small_lightgbm(data=TRAIN, label=LABEL, **fit):
    model = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5)
    return model.fit(data, label, **fit)


def small_catboost(kind="Classifier", **settings):
    estimator = getattr(pytest.importorskip("catboost"), f"CatBoost{kind}")
    return estimator(iterations=10, depth=4, verbose=0, allow_writing_files=False, thread_count=1, **settings)
