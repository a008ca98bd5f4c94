"""The shop's model: a weighted sum of a few terms, fitted to which offer of each list was bought."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl

from skewcheck.impact.arrays import Floats

_TERMS = {
    "price": pl.col("price").log1p(),
    "distance_from_usual_spend": (pl.col("price").log1p() - pl.col("member_avg_basket").log1p()).abs(),
    "discount": pl.col("discount"),
    "rating": pl.col("rating"),
    "taste": pl.col("member_category_orders").log1p(),
    "affinity": pl.col("member_category_affinity"),
    "sales": pl.col("offer_orders").log1p(),
    "crowd": pl.col("offer_views_1h").log1p(),
}
CANDIDATE_TERMS = list(_TERMS)
ACTIVE_TERMS = [name for name in _TERMS if name != "crowd"]


class Ranker:
    def __init__(self, weights: Mapping[str, float]) -> None:
        self.weights = dict(weights)
        # scikit-learn's name for a model's inputs, which is where skewcheck looks for them.
        self.feature_names_in_ = sorted({column for name in weights for column in _TERMS[name].meta.root_names()})

    def predict(self, rows: pl.DataFrame) -> Floats:
        total = pl.sum_horizontal((_TERMS[name] * weight for name, weight in self.weights.items()), ignore_nulls=False)
        return rows.select(total).to_series().to_numpy()

    @classmethod
    def fit(cls, terms: Sequence[str], rows: pl.DataFrame) -> Self:
        """A conditional logit, by Newton's method. `rows` are lists of one length, each with one `purchased`."""
        values = rows.select(**{name: _TERMS[name] for name in terms}).to_numpy()
        lists = values.reshape(rows["request_id"].n_unique(), -1, len(terms))
        bought = values[rows["purchased"].to_numpy() == 1]
        weights = np.zeros(len(terms))
        for _ in range(8):
            odds = np.exp(lists @ weights)
            chance = odds / odds.sum(axis=1, keepdims=True)
            expected = np.einsum("ro,rot->rt", chance, lists)
            spread = lists - expected[:, None]
            curvature = np.einsum("ro,rot,rou->tu", chance, spread, spread)
            weights += np.linalg.solve(curvature, (bought - expected).sum(axis=0))
        return cls({name: round(float(weight), 4) for name, weight in zip(terms, weights, strict=True)})

    def as_source(self) -> str:
        """A Python file that defines this model as `model`."""
        weights = "".join(f'    "{name}": {weight},\n' for name, weight in self.weights.items())
        return f"from {__name__} import Ranker\n\nmodel = Ranker({{\n{weights}}})\n"
