"""Finding a feature's formula in the offline rows, and testing it on the served ones."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.charts import spread_over
from skewcheck.compare.sample import as_numbers
from skewcheck.diagnose.causes.base import decimal_step
from skewcheck.diagnose.context import Context
from skewcheck.diagnose.pairs import FeatureSkew
from skewcheck.engine.base import EngineError
from skewcheck.join.rows import ROW
from skewcheck.result.base import SideName

# A formula gives the offline value on this share of rows. The rest may be guarded against a division by zero.
HOLDS = 0.97
FEWEST_ROWS, PROBE_ROWS, FITTED_ROWS = 20, 48, 600
# How many second inputs are fitted for each first, and the most columns in one linear fit.
MOST_PARTNERS, MOST_TERMS = 3, 200
MOST_LEVELS = 100
# What rounding may leave of a weighted sum's variance.
UNEXPLAINED_VARIANCE = 1e-3

Numbers = BySide[np.ndarray]


class Formula(NamedTuple):
    inputs: tuple[str, ...]
    # The rows of the sample whose served value it gives from the served inputs.
    holds: np.ndarray
    # Whether it reads the other rows of the request, as a rank does.
    per_request: bool = False


class SampleColumns:
    """The sample's columns that both sides have, as numbers."""

    def __init__(self, context: Context) -> None:
        self.context = context
        shared = [*context.comparison.columns.features, *filter(None, [context.rules.time])]
        sampled = set(context.sample.offline.columns)
        shared = [name for name in dict.fromkeys(shared) if name in sampled]
        self.ordered = [name for name in shared if context.types[name].ordered or context.types[name].kind == "boolean"]
        self.vectors = [n for n in shared if context.types[n].kind == "list" and context.types[n].item.ordered]
        # From all over the sample, since the rows of one request repeat its values.
        self.rows = spread_over(np.arange(context.size), FITTED_ROWS)
        self._numbers: dict[str, Numbers] = {}
        self._levels: dict[str, Numbers | None] = {}
        self._within_requests: dict[tuple[str, bool], Numbers] = {}

    def numbers(self, name: str) -> Numbers:
        if name not in self._numbers:
            self._numbers[name] = self.series(name).map(as_numbers)
        return self._numbers[name]

    def series(self, name: str) -> BySide[pl.Series]:
        return BySide(self.context.column("serving", name), self.context.column("offline", name))

    def levels(self, name: str) -> Numbers | None:
        """Returns a number for each value of a category, and -1 for one that offline lacks. None if it has many."""
        if name not in self._levels:
            serving, offline = self.series(name)
            self._levels[name] = None
            if offline[self.rows].n_unique() <= min(MOST_LEVELS, self.context.size // 10):
                served, (known, own) = (
                    serving.hash().to_numpy(),
                    np.unique(offline.hash().to_numpy(), return_inverse=True),
                )
                place = np.minimum(np.searchsorted(known, served), len(known) - 1)
                self._levels[name] = BySide(np.where(known[place] == served, place, -1), own)
        return self._levels[name]

    def within_requests(self, name: str, *, descending: bool) -> Numbers:
        """Returns a column for each way to place a value among its request's: the lowest and highest rank first."""
        if (name, descending) not in self._within_requests:
            value = pl.col("value")
            ranks = {how: value.rank(how, descending=descending) for how in ("min", "max", "dense", "average")}
            figures = {"n": value.count(), "mean": value.mean(), "median": value.median(), "std": value.std()}
            figures |= {"least": value.min(), "most": value.max()}
            low, high, dense, middle, n, mean, median, std, least, most = map(pl.col, [*ranks, *figures])
            forms = [low, high, dense, middle, (low - 1) / (n - 1), low / n, middle / n, high / n]
            forms += [(value - mean) / spread for spread in (1, std, std * ((n - 1) / n).sqrt())]
            forms += [value / whole for whole in (mean * n, mean, median, most, least)]
            forms += [value - least, value - most, (value - least) / (most - least)]
            self._within_requests[name, descending] = self.numbers(name).map(
                lambda side: (
                    pl.DataFrame({"request": self.context.requests, "value": side}, nan_to_null=True)
                    .with_columns(**{own: part.over("request") for own, part in (ranks | figures).items()})
                    .select(form.cast(pl.Float64).alias(str(place)) for place, form in enumerate(forms))
                    .to_numpy()
                )
            )
        return self._within_requests[name, descending]

    @cached_property
    def correlations(self) -> np.ndarray:
        scaled = _standardised(self.table)
        return np.asarray(scaled.T @ scaled / len(scaled))

    @cached_property
    def table(self) -> np.ndarray:
        """The offline values of every ordered column on `rows`, with missing as zero."""
        rows = self.context.sample.offline[self.rows]
        columns = [as_numbers(rows.get_column(name)) for name in self.ordered]
        return np.asarray(np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0))


class Search:
    """The formulas that give one feature. Each method yields those of one family that hold offline."""

    def __init__(self, columns: SampleColumns, skew: FeatureSkew) -> None:
        self._columns, self._skew, self._context = columns, skew, skew.context
        self._is_number = skew.name in columns.ordered
        self._values = columns.numbers(skew.name) if self._is_number else None

    def formulas(self, parents: Sequence[str]) -> Iterator[Formula]:
        """Yields the simplest first. `parents` are the skewed features that it may derive from."""
        ordered = [name for name in parents if name in self._columns.ordered]
        yield from filter(None, map(self._lookup, parents))
        if not self._is_number or len(self._telling) < FEWEST_ROWS:
            return
        yield from filter(None, map(self._monotone, ordered))
        for parent in ordered:
            yield from self._of_two(parent)
            yield from self._within_request(parent)
        yield from self._linear(ordered)
        for parent in parents:
            yield from self._of_vectors(parent) if parent in self._columns.vectors else ()

    @property
    def _own(self) -> Numbers:
        assert self._values
        return self._values

    @cached_property
    def _telling(self) -> np.ndarray:
        """The rows that can tell formulas apart: any formula gives the zeros of a sparse feature."""
        offline = self._own.offline
        values, counts = np.unique(offline[:FITTED_ROWS], return_counts=True)
        is_common = offline == values[counts.argmax()] if counts.max() > 0.05 * counts.sum() else False
        return np.flatnonzero(np.isfinite(offline) & ~np.asarray(is_common))

    @cached_property
    def _slack(self) -> float:
        """What arithmetic in float32, or rounding to a few decimals, may add to any value of the feature."""
        values = self._own.offline[self._telling[:FITTED_ROWS]]
        spread, step = float(np.subtract(*np.quantile(values, [0.9, 0.1]))), decimal_step(values) or 0.0
        return 1e-5 * spread + 1e-12 + (0.6 * step if spread >= 20 * step else 0.0)

    def _room(self, values: np.ndarray) -> np.ndarray:
        """Returns how far each value may be from its formula's. Times are all large, so size counts from one value."""
        return np.asarray(1e-5 * np.abs(values - self._own.offline[self._telling[0]]) + self._slack)

    def _tested(self, inputs: Sequence[str], predicted: Numbers, *, per_request: bool = False) -> Iterator[Formula]:
        own = self._own
        fits = np.abs(predicted.offline - own.offline) <= self._room(own.offline)
        undefined = ~np.isfinite(predicted.offline)
        # Where the formula has no value, as after a division by zero, the feature is missing or one constant.
        fills, counts = np.unique(own.offline[undefined], return_counts=True)
        fill = fills[counts.argmax()] if len(fills) else 0.0
        if fits[self._telling].mean() < HOLDS or (fits | undefined).mean() < HOLDS:
            return
        room = np.maximum(self._room(own.serving), 0.01 * np.nan_to_num(abs(own.serving - own.offline)))
        is_filled = ~np.isfinite(predicted.serving) & ((own.serving == fill) | np.isnan(own.serving))
        yield Formula(tuple(inputs), (np.abs(predicted.serving - own.serving) <= room) | is_filled, per_request)

    def _fitted(self, terms: np.ndarray, target: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
        """Returns the weights that give `target`, fitted again without the worst rows. `scale` is each row's size."""
        rows = spread_over(self._telling, FITTED_ROWS)
        rows = rows[np.isfinite(terms[rows]).all(axis=1)]
        if len(rows) < max(FEWEST_ROWS, 2 * terms.shape[1]):
            return None
        size = np.abs(scale[rows]) + np.median(np.abs(scale[rows])) + 1e-300
        x, y = terms[rows] / size[:, None], target[rows] / size
        norms = np.linalg.norm(x, axis=0) + 1e-300
        x = x / norms
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            return None
        errors = np.abs(x @ np.linalg.lstsq(x, y, rcond=None)[0] - y)
        kept = errors <= np.quantile(errors, 0.8)
        return np.asarray(np.linalg.lstsq(x[kept], y[kept], rcond=None)[0] / norms)

    def _affine(self, inputs: Sequence[str], terms: Numbers, *, per_request: bool = False) -> Iterator[Formula]:
        terms = terms.map(lambda side: np.column_stack([np.ones(len(side)), side]))
        if (weights := self._fitted(terms.offline, self._own.offline, self._own.offline)) is not None:
            yield from self._tested(inputs, terms.map(lambda side: side @ weights), per_request=per_request)

    def _lookup(self, parent: str) -> Formula | None:
        """One value for each level of a category: a one-hot column, a code, or `is_night` from the hour."""
        kind, own = self._context.types[parent].kind, self._skew
        if kind not in ("text", "integer", "boolean") or own.type.nested or not (level := self._columns.levels(parent)):
            return None
        # The last entry stands for the levels that offline never has.
        table = np.zeros(int(level.offline.max()) + 2, own.offline.codes.dtype)
        table[level.offline[:FITTED_ROWS]] = own.offline.codes[:FITTED_ROWS]
        if (table[level.offline[:FITTED_ROWS]] != own.offline.codes[:FITTED_ROWS]).any():
            return None
        table[level.offline] = own.offline.codes
        outcomes, counts = np.unique(table[:-1], return_counts=True)
        # Any two facts about the same few entities determine each other, so a number must lose something.
        loses_nothing = kind != "text" and len(outcomes) == len(table) - 1
        if len(outcomes) < 2 or loses_nothing or (table[level.offline] != own.offline.codes).any():
            return None
        # A level that offline never has sets no flag.
        table[-1] = outcomes[counts.argmax()]
        return Formula((parent,), (table[level.serving] == own.serving.codes) & (own.is_flag | (level.serving >= 0)))

    def _monotone(self, parent: str) -> Formula | None:
        """A log, a scaler, a threshold or buckets: the served value lies between those of its offline neighbours."""
        given, own = self._columns.numbers(parent), self._own
        known = np.flatnonzero(np.isfinite(given.offline) & np.isfinite(own.offline))
        room = self._room(own.offline)

        def direction(rows: np.ndarray) -> int:
            order = rows[np.argsort(given.offline[rows])]
            steps, is_tie = np.diff(own.offline[order]), np.diff(given.offline[order]) == 0
            up, down = steps > room[order[1:]], steps < -room[order[1:]]
            return 0 if ((up | down) & is_tie).any() else int(up.any()) - int(down.any())

        if len(known) < FEWEST_ROWS or not (direction(known[:FITTED_ROWS]) and (sign := direction(known))):
            return None
        levels, first = np.unique(given.offline[known], return_index=True)
        table, served = np.concatenate([[-np.inf], sign * own.offline[known][first], [np.inf]]), sign * own.serving
        near = 1e-6 * np.minimum(np.abs(given.serving), levels[-1] - levels[0])
        below, above = (
            np.searchsorted(levels, given.serving - near),
            np.searchsorted(levels, given.serving + near, "right"),
        )
        is_level = above > below
        low, high = table[below + is_level], table[above + 1 - is_level]
        room = self._room(own.serving)
        holds = (served >= low - room) & (served <= high + room)
        without = own.offline[np.isnan(given.offline)]
        is_filled = np.isnan(own.serving) | np.isin(own.serving, without if len(without) else [0.0])
        return Formula((parent,), np.where(np.isnan(given.serving), is_filled, holds))

    def _of_two(self, parent: str) -> Iterator[Formula]:
        """A sum, difference, product or ratio with a second column, smoothed or not, or a comparison with it."""
        own, first = self._own, self._columns.numbers(parent)
        for partner in self._partners(parent):
            second, inputs = self._columns.numbers(partner), (parent, partner)
            pairs = BySide(*zip(first, second, strict=True))
            if self._skew.is_flag:
                for compared in (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal):
                    yield from self._tested(inputs, pairs.map(lambda p, how=compared: how(*p).astype(float)))  # type: ignore[misc]
                continue
            yield from self._affine(inputs, pairs.map(np.column_stack))
            yield from self._affine(inputs, pairs.map(lambda p: np.column_stack([*p, p[0] * p[1]])))
            for top, bottom in ((first, second), (second, first)):
                if predicted := self._ratio(top, bottom, own.offline):
                    yield from self._tested(inputs, predicted)

    def _ratio(self, top: Numbers, bottom: Numbers, own: np.ndarray) -> Numbers | None:
        """Fits own = (a + b top + c bottom) / (bottom - d - e top), which is linear once multiplied out."""
        terms = np.column_stack([np.ones(len(own)), top.offline, bottom.offline, own, own * top.offline])
        if (weights := self._fitted(terms, own * bottom.offline, bottom.offline)) is None:
            return None
        a, b, c, d, e = weights
        sizes = np.abs(bottom.offline)
        zero = 0.01 * sizes[sizes > 0].min(initial=np.inf)

        def predict(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
            divisor = bottom - d - e * top
            return np.where(np.abs(divisor) < zero, np.nan, (a + b * top + c * bottom) / divisor)

        return BySide(predict(top.serving, bottom.serving), predict(top.offline, bottom.offline))

    def _partners(self, parent: str) -> list[str]:
        """Returns the few columns most likely to be the second input, having screened all of them on a few rows."""
        names, table, rows = self._columns.ordered, self._columns.table, self._columns.rows
        first, own = self._columns.numbers(parent).offline[rows], self._own.offline[rows]
        if self._skew.is_flag:
            is_set, gaps = own[:, None] > 0, np.sign(first[:, None] - table)
            misses = [((signs != is_set).mean(axis=0)) for signs in (gaps > 0, gaps >= 0, gaps == 0)]
            misfit, allowed = np.min([np.minimum(share, 1 - share) for share in misses], axis=0), 1 - HOLDS
        else:
            # One row for each pair of values, as repeats would fit anything.
            rows = np.flatnonzero(np.isin(rows, self._telling) & np.isfinite(first))
            rows = rows[np.sort(np.unique(own[rows] + 1j * first[rows], return_index=True)[1])[:PROBE_ROWS]]
            if len(rows) < FEWEST_ROWS:
                return []
            misfit = _bilinear_misfit(*(_standardised(values[rows]) for values in (own, first, table)))
            allowed = min(1e-4 + 3 * self._slack / own[rows].std(), 1 - HOLDS)
        others = (names[place] for place in np.argsort(misfit)[: np.count_nonzero(misfit < allowed)])
        return [name for name in others if name not in (parent, self._skew.name)][:MOST_PARTNERS]

    def _within_request(self, parent: str) -> Iterator[Formula]:
        """A rank, a z-score or a share among the rows of a request."""
        requests, given, own = self._context.requests, self._columns.numbers(parent), self._own.offline
        order = np.lexsort((given.offline[:FITTED_ROWS], requests[:FITTED_ROWS]))
        steps = np.diff(own[order])[(np.diff(requests[order]) == 0) & (np.diff(given.offline[order]) > 0)]
        if len(steps) < FEWEST_ROWS or min((steps < 0).mean(), (steps > 0).mean()) > 0.1:
            return
        forms = self._columns.within_requests(parent, descending=bool((steps < 0).mean() > 0.5))
        # Tied rows may be numbered in any order, from zero or from one.
        for start in (0, 1):
            in_serving, in_offline = (
                (side[:, 0] <= ranks + start) & (ranks + start <= side[:, 1])
                for side, ranks in zip(forms, self._own, strict=True)
            )
            is_numbered = (forms.offline[:, 0] != own + start).any() and (forms.offline[:, 1] != own + start).any()
            if in_offline.mean() >= HOLDS and (is_numbered or (forms.offline[:, 0] == forms.offline[:, 1]).all()):
                yield Formula((parent,), in_serving, per_request=True)
        rows = self._telling[:FITTED_ROWS]
        rows = rows[np.isfinite(forms.offline[rows]).all(axis=1)]
        if len(rows) < FEWEST_ROWS:
            return
        likeness = np.abs(_standardised(own[rows]) @ _standardised(forms.offline[rows])) / len(rows)
        for place in np.flatnonzero(likeness > 0.999):
            yield from self._affine([parent], BySide(*(side[:, place] for side in forms)), per_request=True)

    def _linear(self, parents: Sequence[str]) -> Iterator[Formula]:
        """A weighted sum of many columns, of which at least one is skewed."""
        if not parents:
            return
        names, correlations = self._columns.ordered, self._columns.correlations
        own, first = names.index(self._skew.name), [names.index(name) for name in parents]
        closest = np.argsort(-np.abs(correlations[own])).tolist()
        places = [place for place in dict.fromkeys([*first, *closest]) if place != own]
        places = places[: min(MOST_TERMS, len(self._columns.rows) // 3)]
        # The ridge lets columns that are sums of each other share a weight.
        among = correlations[np.ix_(places, places)] + 1e-9 * np.eye(len(places))
        weights, terms = np.linalg.solve(among, correlations[own, places]), [names[place] for place in places]
        if 1 - weights @ correlations[own, places] > UNEXPLAINED_VARIANCE:
            return
        if len(used := [name for name, weight in zip(terms, weights, strict=True) if abs(weight) > 1e-3]) > 1:
            sides = BySide(*zip(*map(self._columns.numbers, used), strict=True))
            yield from self._affine(used, sides.map(lambda side: np.nan_to_num(np.column_stack(side))))

    def _of_vectors(self, parent: str) -> Iterator[Formula]:
        """The dot product or the cosine with another vector."""
        first = self._columns.series(parent)
        for partner in self._columns.vectors:
            pairs = BySide(*zip(first, self._columns.series(partner), strict=True))
            if all(one.list.len().eq(other.list.len()).all() for one, other in pairs):
                yield from self._affine((parent, partner), pairs.map(lambda pair: _dot(*pair)))
                yield from self._affine((parent, partner), pairs.map(_cosine))


def from_sql(context: Context, skew: FeatureSkew, sql: str, inputs: Sequence[str]) -> Formula | None:
    """Returns the formula that the user's SQL gives a feature over other outputs, if it holds offline."""
    engine, spelling = context.comparison.engine, {name.lower(): name for name in context.sample.offline.columns}
    names = [spelling.get(name, name) for name in inputs]
    if skew.type.nested or any(name not in context.sample.serving for name in names):
        return None

    def holds(side: SideName) -> np.ndarray:
        frame = pl.DataFrame([context.column(side, name) for name in names]).with_columns(
            pl.int_range(pl.len()).alias(ROW)
        )
        query = f"select {ROW}, {sql} as computed from {engine.register(frame, 'inputs')} t"
        computed, own = engine.fetch(query).sort(ROW)["computed"], context.column(side, skew.name)
        if skew.type.kind not in ("number", "integer"):
            return computed.cast(own.dtype, strict=False).eq_missing(own).to_numpy()
        slack = 1e-5 * np.nanmean(np.abs(np.nan_to_num(skew.offline.numbers)))
        return np.asarray(np.isclose(as_numbers(computed), as_numbers(own), rtol=1e-5, atol=slack, equal_nan=True))

    try:
        in_offline, in_serving = holds("offline"), holds("serving")
    except EngineError:
        return None
    is_window = not set(context.comparison.request).isdisjoint(names)
    return Formula(tuple(names), in_serving, per_request=is_window) if in_offline.mean() >= HOLDS else None


def _dot(one: pl.Series, other: pl.Series) -> np.ndarray:
    return as_numbers((one * other).list.sum())


def _cosine(pair: Sequence[pl.Series]) -> np.ndarray:
    return np.asarray(_dot(*pair) / np.sqrt(_dot(pair[0], pair[0]) * _dot(pair[1], pair[1])))


def _standardised(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num((values - values.mean(axis=0)) / values.std(axis=0), posinf=0, neginf=0))


def _bilinear_misfit(own: np.ndarray, first: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns, for each of `others`, how far it is from any relation that is linear in each of the three columns."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(own)), first, own, own * first]))[0]
    # The terms are each of `others` times these. Their products with each other, less what `basis` explains:
    factors = np.stack([np.ones(len(own)), first, own])
    products, explained = (factors[:, None] * factors) @ others**2, (factors[:, None] * basis.T) @ others
    norms = np.sqrt(np.einsum("iic->ic", products)) + 1e-100
    left = (products - np.einsum("ibc,jbc->ijc", explained, explained)) / (norms[:, None] * norms)
    # Eigenvalues are slow to find. These add up to 3 at most, so a small one makes the determinant small.
    determinants = (left[0] * np.cross(left[1], left[2], axis=0)).sum(axis=0)
    # A constant column is trivially related to anything.
    near = (determinants < 3 * (1 - HOLDS) ** 2) & others.any(axis=0)
    misfit = np.full(len(near), np.inf)
    misfit[near] = np.sqrt(np.abs(np.linalg.eigvalsh(left[:, :, near].T)[:, 0]))
    return misfit
