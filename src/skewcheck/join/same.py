"""The one definition of "same value"."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from skewcheck.engine.dialect import Dialect, double
from skewcheck.engine.types import DataType
from skewcheck.join.common_type import entries_of
from skewcheck.rules.features import FeatureRules

DEFAULT_RELATIVE, DEFAULT_ABSOLUTE = 1e-6, 1e-12
# The default tolerance hides no change above this share of a feature's spread.
SHARE_OF_SPREAD = 1e-3
# Float32 arithmetic errs by a share of its operands, which near zero is far more than a share of the result.
# This share of a feature's scale covers it, and a difference of one part in 10,000 still shows.
ARITHMETIC_NOISE = 1e-5
# The most that it excuses in an amount, such as a price: a tenth of a cent.
_MOST_NOISE_IN_AMOUNTS = 1e-3
# Two doubles that round to one float32 are this close, relative to their size.
FLOAT32_STEP = 2.0**-23
# Keeps 1.01 - 1.00, which is 0.010000000000000009, within a tolerance of 0.01.
_ROUNDING_SLACK = 1 + 1e-9
_LISTS_SEEN, _VALUES_FOR_A_GROUP = 1000, 200


@dataclass(frozen=True)
class Tolerance:
    absolute: float = DEFAULT_ABSOLUTE
    relative: float = DEFAULT_RELATIVE
    # The user's own tolerance reaches integers and times (in seconds) too.
    declared: bool = False
    # For values that lie far from zero and close together, such as epoch seconds: where, and how close.
    centre: float | None = None
    spread: float = 0.0

    @classmethod
    def of(cls, rules: FeatureRules, offline: pl.Series | None = None) -> Self:
        """Returns the rules' tolerance, or else the default for a feature of which `offline` is a sample."""
        if rules.abs_tol is not None or rules.rel_tol is not None:
            return cls(rules.abs_tol or 0.0, rules.rel_tol or 0.0, declared=True)
        if offline is None:
            return cls()
        values = _floats_in(offline)
        # Distinct values, so that a common default neither shrinks the spread nor stretches it.
        values = np.sort(values[np.isfinite(values)])
        values = values[np.append(True, values[1:] != values[:-1])[: len(values)]]
        if len(values) < 2:
            return cls()
        quarter = len(values) // 4
        centre, spread = float(values[len(values) // 2]), float(values[-1 - quarter]) - float(values[quarter])
        if DEFAULT_RELATIVE * abs(centre) <= SHARE_OF_SPREAD * spread:
            return cls(max(DEFAULT_ABSOLUTE, _noise(offline, values, spread)))
        # Rounded so that another sample gives the same figures; a spread of last digits is no spread.
        spread = 2.0 ** np.floor(np.log2(max(spread, abs(centre) * 1e-10)))
        return cls(centre=round(centre / spread) * float(spread), spread=float(spread))

    def allowed(self, values: np.ndarray) -> np.ndarray:
        """Returns how far a number may be from each of these offline values. `_within` says the same in SQL."""
        allowed = self.relative * np.abs(values)
        if self.centre is not None:
            allowed = np.minimum(allowed, SHARE_OF_SPREAD * np.maximum(self.spread, np.abs(values - self.centre)))
        return np.asarray(np.maximum(self.absolute, allowed))

    def covers_float32(self, type_: DataType) -> bool:
        """Whether numbers that are equal as float32 always match, alone or in a list."""
        type_ = type_.item if type_.kind == "list" else type_
        loose = self.relative >= FLOAT32_STEP and self.absolute > 1e-44 and self.centre is None
        return type_.kind == "number" and loose and (self.declared or not type_.exact)


def _noise(offline: pl.Series, values: np.ndarray, spread: float) -> float:
    """Returns the error that float32 arithmetic may leave. `values` are the distinct floats of `offline`."""
    if (values == np.round(values)).all():
        # Counts are exact, however large the other counts are.
        return 0.0
    # Where sizes span many powers of ten, the spread says nothing of the typical value.
    # Nor does it of a group of small values. In one smooth spread, the smallest fiftieth reach a hundredth of it.
    small, typical = np.sort(np.abs(values[values != 0]))[[(len(values) - 1) // 50, (len(values) - 2) // 2]]
    scale = min(spread, 2 * float(typical), 200 * float(small) if len(values) >= _VALUES_FOR_A_GROUP else np.inf)
    if offline.dtype == pl.List(pl.Float64):
        # A vector's slots may each have a unit of their own, and the smallest must not be drowned.
        lists = offline.head(_LISTS_SEEN).drop_nulls()
        if lists.list.len().n_unique() == 1 and (width := len(lists[0])):
            sizes = np.fmax.reduce(np.abs(lists.explode().to_numpy()).reshape(-1, width))
            scale = min(scale, 2 * float(sizes[sizes > 0].min(initial=np.inf)))
    elif offline.dtype.is_nested():
        # A map's values may too.
        return 0.0
    # Rounded up so that another sample gives the same figure.
    noise = ARITHMETIC_NOISE * 2.0 ** (math.ceil(4 * math.log2(scale)) / 4) if 0 < scale < 1e38 else 0.0
    return _MOST_NOISE_IN_AMOUNTS if noise > _MOST_NOISE_IN_AMOUNTS and _are_amounts(values) else noise


def _are_amounts(values: np.ndarray) -> bool:
    """Whether sorted values have one sign or are whole cents, so that they are not what is left of a subtraction."""
    # The ends may be placeholders, such as -1.
    low, high = values[[len(values) // 20, -1 - len(values) // 20]]
    with np.errstate(over="ignore"):
        return bool(low >= 0 or high <= 0 or (np.round(values, 2) == values).all())


def _floats_in(values: pl.Series) -> np.ndarray:
    if isinstance(values.dtype, pl.List):
        return _floats_in(values.head(_LISTS_SEEN).explode())
    if isinstance(values.dtype, pl.Struct):
        return np.concatenate([_floats_in(field) for field in values.struct.unnest()])
    return values.to_numpy() if values.dtype.is_float() else np.empty(0)


def same_value(dialect: Dialect, serving: str, offline: str, type_: DataType, tolerance: Tolerance) -> str:
    """SQL that is never null, over two values already read into their common type."""
    equal = f"{serving} is not distinct from {offline}"
    if not is_tolerant(type_, tolerance):
        return f"({equal})"
    if type_.kind == "struct":
        fields = (
            same_value(dialect, dialect.field(serving, name), dialect.field(offline, name), child, tolerance)
            for name, child in type_.children
        )
        close = " and ".join([f"{serving} is not null", f"{offline} is not null", *fields])
    elif type_.nested:
        item = (entries_of(type_) if type_.kind == "map" else type_).item
        items = dialect.all_pairs(serving, offline, lambda s, o: same_value(dialect, s, o, item, tolerance))
        close = f"{dialect.length(serving)} = {dialect.length(offline)} and {items}"
    else:
        close = _within(serving, offline, type_, tolerance)
    return f"(case when {equal} then true else coalesce({close}, false) end)"


def is_tolerant(type_: DataType, tolerance: Tolerance) -> bool:
    if type_.nested:
        return any(is_tolerant(child, tolerance) for _, child in type_.children)
    if tolerance.declared:
        return type_.ordered and bool(tolerance.absolute or tolerance.relative)
    return type_.kind == "number" and not type_.exact


def _within(serving: str, offline: str, type_: DataType, tolerance: Tolerance) -> str:
    if type_.kind == "number":
        gap = f"abs({serving} - {offline})"
    else:
        gap = f"abs(cast(cast({serving} as decimal(38, 0)) - cast({offline} as decimal(38, 0)) as double))"
        serving, offline = f"cast({serving} as double)", f"cast({offline} as double)"
    absolute = tolerance.absolute * (1e6 if type_.kind == "time" else 1) * _ROUNDING_SLACK
    # A share of the time since 1970 means nothing.
    relative = 0.0 if type_.kind == "time" else tolerance.relative
    allowed = f"{double(relative)} * greatest(abs({serving}), abs({offline}))"
    if tolerance.centre is not None:
        spread = f"greatest({double(tolerance.spread)}, abs({offline} - {double(tolerance.centre)}))"
        allowed = f"least({allowed}, {double(SHARE_OF_SPREAD)} * {spread})"
    # An infinite gap would otherwise be within an infinite allowance.
    return f"{gap} < {double(np.inf)} and {gap} <= greatest({double(absolute)}, {allowed})"
