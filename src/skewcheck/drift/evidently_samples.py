"""The only door to Evidently: its import, and the values that it may see."""

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from skewcheck.common.errors import SkewcheckError, import_extra
from skewcheck.compare.charts import spread_over
from skewcheck.compare.comparison import Comparison
from skewcheck.drift.sample import draw_samples


@contextmanager
def using_evidently() -> Iterator[None]:
    """Evidently imported with its telemetry off, and its warnings, which may quote values, silenced."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import_extra("evidently", "evidently")
        except ImportError as error:
            raise SkewcheckError(
                "Evidently is installed but does not load. It needs an older pandas: pip install 'pandas<3.1'"
            ) from error
        yield


def shareable_samples(comparison: Comparison, most_rows: int) -> dict[str, tuple[pl.Series, pl.Series]]:
    """Offline and serving values of the features that are not sensitive or nested, with infinities as missing.

    With a key these are matched rows, on which cells that match are equal. Times are epoch seconds.
    """
    types = comparison.offline.unique.types
    names = [
        name
        for name in comparison.columns.features
        if not comparison.rules.for_column(name).sensitive and not types[name].nested
    ]
    if comparison.key:
        sides = {name: _paired(comparison, name) for name in names}
    else:
        samples = draw_samples(comparison, most_rows)
        sides = {name: samples.cells(name) for name in names}

    def plain(values: pl.Series, name: str) -> pl.Series:
        values = values.gather(spread_over(np.arange(len(values)), most_rows))
        if not types[name].ordered:
            return values.cast(pl.String)
        values = values.cast(pl.Int64) / 1e6 if types[name].kind == "time" else values.cast(pl.Float64)
        return values.replace([-math.inf, math.inf], None)

    return {name: (plain(offline, name), plain(serving, name)) for name, (offline, serving) in sides.items()}


def _paired(comparison: Comparison, name: str) -> list[pl.Series]:
    sample = comparison.sample
    offline, serving = (frame.get_column(name).head(sample.uniform) for frame in (sample.offline, sample.serving))
    evidence = comparison.evidence.get(name)
    return [offline, serving.zip_with(pl.Series(evidence.differs), offline) if evidence else offline]
