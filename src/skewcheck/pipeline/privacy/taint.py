"""Finding the tainted columns: those that hold a sensitive column's values under another name."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from skewcheck.common.sides import BySide
from skewcheck.compare.comparison import Comparison
from skewcheck.diagnose.causes.constant import PLACEHOLDERS
from skewcheck.join.rows import ROW
from skewcheck.result.base import as_value
from skewcheck.result.feature import FeatureResult
from skewcheck.result.request import RequestDetail
from skewcheck.rules.sensitivity import Sensitivity

# A column with this many different values identifies its rows, so one of its values found elsewhere is no accident.
IDENTIFYING_VALUES = 50
# Shorter text, such as a country's code, is met by chance inside other text and in other columns.
IDENTIFYING_LENGTH = 6
# A copy agrees with its original on this share of rows. It may have skew of its own.
COPY_AGREEMENT = 0.8
# Numbers coincide by chance, so it takes this many different ones, and this many times as many as chance gives.
FEWEST_NUMBERS, TIMES_CHANCE = 5, 3
SHARE_OF_MISMATCHES = 0.2
# The slot of a list that may hold another column is chosen on this many rows.
SLOT_ROWS = 2000
_PLACEHOLDERS = [value for value in PLACEHOLDERS if isinstance(value, str)]


def find_sensitive(joined: Comparison, features: Sequence[FeatureResult], sample: BySide[pl.DataFrame]) -> Sensitivity:
    """Returns the rules' sensitive columns and those that they taint. With a key, the sample's rows are paired."""
    private = Sensitivity(joined.rules)
    if not private.patterns:
        return private
    known = {*joined.aligned.serving.names, *joined.aligned.offline.names}
    sides = [[_comparable(column) for column in side if column.name in known] for side in sample]
    tainted = set[str]()
    for columns in [[*sides[0], *sides[1]]] if joined.key else [*sides, *_beside_secret_lists(joined, private)]:
        secrets = [column for column in columns if private.hides(column.name)]
        for column in (column for column in columns if not private.hides(column.name)):
            wrong = joined.evidence[column.name].wrong if column.name in joined.evidence else None
            other = next((twin for twin in columns if twin.name == column.name and twin is not column), column)
            if any(_holds_in_same_row(*_as_slots(column, secret), wrong, other) for secret in secrets):
                tainted.add(column.name)
    tainted.update(_sharing_values(joined, private, features, sides))
    tainted.update(_computed_from_secrets(joined, private, known))
    return private.including(name for name in tainted if not private.hides(name))


def _beside_secret_lists(joined: Comparison, private: Sensitivity) -> Iterator[list[pl.Series]]:
    """Yields the first rows of each side that has a sensitive nested column. A sample with no key leaves those out."""
    for rows in (joined.aligned.serving, joined.aligned.offline):
        if secrets := [name for name in rows.names if rows.types[name].nested and private.hides(name)]:
            names = [*secrets, *(name for name in rows.names if not rows.types[name].nested)]
            head = joined.engine.fetch(f"select * from {rows.select(names)} t limit {SLOT_ROWS}")
            yield [_comparable(column) for column in head]


def _computed_from_secrets(joined: Comparison, private: Sensitivity, known: set[str]) -> list[str]:
    """Returns the features whose SQL reads a sensitive column that only a source table has."""
    tables = joined.query.tables.values() if joined.query else ()
    secrets = {name.lower() for table in tables for name in table.types.keys() - known if private.hides(name)}
    if not secrets:
        return []
    from skewcheck.diagnose.sql_lineage import lineage_of

    lineage = lineage_of(joined)
    return [
        name
        for name in joined.columns.features
        if lineage is None or any(origin.column in secrets for origin in lineage.feed(name).columns)
    ]


def _comparable(column: pl.Series) -> pl.Series:
    """Returns text without case or padding, flags as numbers, and nested values other than plain lists as text."""
    if column.dtype == pl.List(pl.String):
        return column.list.eval(pl.element().str.strip_chars().str.to_lowercase())
    if column.dtype.is_nested() and not (isinstance(column.dtype, pl.List) and column.dtype.inner.is_numeric()):
        text = column.alias("").to_frame().to_struct(column.name).struct.json_encode().str.to_lowercase()
        return text.replace(['{"":null}', '{"":[]}'], None)
    if column.dtype == pl.String:
        return column.str.strip_chars().str.to_lowercase().replace("", None)
    return column.cast(pl.Int64) if column.dtype == pl.Boolean else column


def _as_slots(values: pl.Series, secret: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Where just one of the two is a list, returns in its place the slot that is most like the other."""
    if values.dtype.is_nested() == secret.dtype.is_nested():
        return values, secret
    lists, plain = (values, secret) if values.dtype.is_nested() else (secret, values)
    cells = (
        pl.DataFrame({"item": lists, "own": plain, "another": plain.reverse()})
        .head(SLOT_ROWS)
        .filter(pl.col("item").list.len() > 0)
        .with_columns(slot=pl.int_ranges(pl.col("item").list.len()))
        .explode("item", "slot")
    )
    own, by_chance = (_equal(cells["item"], cells[name]).to_numpy() for name in ("own", "another"))
    likeness = np.bincount(cells["slot"].to_numpy(), own.astype(int) - by_chance, minlength=1)
    slot = lists.list.get(int(likeness.argmax()), null_on_oob=True)
    return (slot, secret) if lists is values else (values, slot)


def _holds_in_same_row(values: pl.Series, secret: pl.Series, wrong: np.ndarray | None, other: pl.Series) -> bool:
    """`wrong` are the column's mismatching rows, and `other` is the same column on the other side."""
    equal = _equal(values, secret)
    if not equal.any():
        return False
    is_text, found = pl.String in (values.dtype, secret.dtype), secret.filter(equal)
    by_chance = _equal(values, secret.reverse()).sum()
    if secret.n_unique() >= IDENTIFYING_VALUES:
        if is_text and (_telling(found).str.len_chars() >= IDENTIFYING_LENGTH).any():
            return True
        if found.n_unique() >= FEWEST_NUMBERS and len(found) > TIMES_CHANCE * (by_chance + 1):
            return True
    if wrong is not None and len(held := secret.gather(wrong).filter(equal.gather(wrong))):
        is_many = len(held) >= SHARE_OF_MISMATCHES * len(wrong) and held.n_unique() >= FEWEST_NUMBERS
        if is_many or (is_text and len(_telling(held)) and not _is_made_of(_texts_in(other), secret)):
            return True
    # Any two sparse columns agree on their zeros, so a copy must agree on the other rows too.
    present = values.is_not_null() & secret.is_not_null()
    uncommon = present & (secret != found.mode().head(1))
    return all(equal.filter(rows).sum() >= COPY_AGREEMENT * int(rows.sum()) for rows in (present, uncommon)) and (
        is_text or uncommon.any()
    )


def _equal(values: pl.Series, secret: pl.Series) -> pl.Series:
    """Returns whether each value is its row's secret, or is text that contains it."""
    if pl.String in (values.dtype, secret.dtype):
        values, secret = values.cast(pl.String), secret.cast(pl.String)
    elif values.dtype != secret.dtype and not (values.dtype.is_numeric() and secret.dtype.is_numeric()):
        return pl.repeat(False, len(values), eager=True)
    elif values.dtype.is_float() or secret.dtype.is_float():
        values, secret = values.cast(pl.Float32), secret.cast(pl.Float32)
    equal = values == secret
    if values.dtype == pl.String:
        contains = pl.select(pl.lit(values).str.contains(pl.lit(secret), literal=True)).to_series()
        equal |= contains & (secret.str.len_chars() >= IDENTIFYING_LENGTH)
    return equal.fill_null(False)


def _texts_in(column: pl.Series) -> pl.Series:
    """Returns the column's text, or that in its lists. A column of numbers has none."""
    if column.dtype == pl.List(pl.String):
        return column.explode().drop_nulls()
    return column.drop_nulls() if column.dtype == pl.String else pl.Series(column.name, dtype=pl.String)


def _telling(values: pl.Series) -> pl.Series:
    """Returns the values as text, less those such as `unknown` that any column may hold."""
    values = values.cast(pl.String)
    return values.filter(~values.is_in(_PLACEHOLDERS))


def _is_made_of(texts: pl.Series, secret: pl.Series) -> bool:
    """Returns whether the text is mostly the secret's words. Unrelated columns can be, as with yes and no."""
    texts = _telling(texts)
    return bool(len(texts)) and texts.is_in(_telling(secret).implode()).sum() >= COPY_AGREEMENT * len(texts)


def _sharing_values(
    joined: Comparison,
    private: Sensitivity,
    features: Sequence[FeatureResult],
    sides: list[list[pl.Series]],
) -> Iterator[str]:
    """Yields the text columns that hold a secret of another row, or of a row that is not in the samples."""
    serving, offline = ({column.name: _texts_in(column) for column in side} for side in sides)
    secrets = [column for side in (serving, offline) for name, column in side.items() if private.hides(name)]
    identifying = [column for column in secrets if column.n_unique() >= IDENTIFYING_VALUES]
    quoted = {feature.name: set(_quoted_text(feature)) for feature in features if not private.hides(feature.name)}
    confirmed = _held_by(joined, {column.name for column in identifying}, set().union(*quoted.values()))
    yield from (name for name, values in quoted.items() if values & confirmed)

    every_secret = _pooled(secrets)
    long_secrets = (pooled := _pooled(identifying)).filter(pooled.str.len_chars() >= IDENTIFYING_LENGTH).implode()
    for side, other in ((serving, offline), (offline, serving)):
        for name, values in side.items():
            if not len(values):
                continue
            if values.is_in(long_secrets).any():
                yield name
            elif not joined.key:
                # A feature holds secrets that its other side never has, or a one-sided column is made of secrets.
                if name in other:
                    is_new = values.is_in(every_secret.implode()) & ~values.is_in(other[name].implode())
                    if is_new.any() and not _is_made_of(other[name], every_secret):
                        yield name
                elif _is_made_of(values, every_secret):
                    yield name


def tainted_in(joined: Comparison, private: Sensitivity, chosen: str, detail: RequestDetail) -> set[str]:
    """Returns the features whose values in one request hold a secret. The run's samples may have missed its rows.

    `chosen` is a table of its rows' `ROW`.
    """
    if not (secrets := [name for name in joined.names if private.hides(name)]):
        return set()
    cells = {(d.feature, str(v)) for row in detail.rows for d in row.differences for v in (d.offline, d.serving)}
    held = _held_by(joined, secrets, {text for _, text in cells if len(text) >= IDENTIFYING_LENGTH})
    for side in joined.sides:
        if names := [name for name in secrets if name in side.unique.types]:
            own = joined.engine.fetch(f"select * from {side.unique.having_key_in(chosen, [ROW]).select(names)} t")
            held.update(str(as_value(value)) for row in joined.typed(own).rows() for value in row)
            held.update(text for column in own if column.dtype.is_nested() for text in _texts_in(_comparable(column)))
    telling = [secret.lower() for secret in _telling(pl.Series(list(held))) if len(secret) >= IDENTIFYING_LENGTH]
    return {name for name, text in cells if any(secret in text.lower() for secret in telling)}


def _pooled(columns: Sequence[pl.Series]) -> pl.Series:
    return _telling(pl.concat([pl.Series(dtype=pl.String), *columns]).unique())


def _quoted_text(feature: FeatureResult) -> Iterator[str]:
    """Yields the text that a feature's counts quote. They are over all rows, so the samples may lack it."""
    values = [found.value for found in feature.wrong_values]
    values += [value for pair in feature.wrong_pairs for value in (pair.offline, pair.serving)]
    values += [*feature.distribution.unseen_values, feature.distribution.linf_value] if feature.distribution else []
    texts = (value for value in values if isinstance(value, str) and len(value) >= IDENTIFYING_LENGTH)
    return (text for text in texts if text.lower() not in PLACEHOLDERS)


def _held_by(joined: Comparison, secrets: Iterable[str], values: set[str]) -> set[str]:
    """Returns those of the values that any row of these columns holds."""
    dialect, held = joined.engine.dialect, set[str]()
    wanted = ", ".join(map(dialect.string, sorted(values)))
    for name in secrets if values else ():
        for rows in (joined.aligned.serving, joined.aligned.offline):
            if name in rows.types and rows.types[name].kind == "text":
                column = dialect.quote(name)
                query = f"select distinct {column} from {rows.select([name])} t where {column} in ({wanted})"
                held.update(joined.engine.fetch(query).to_series())
    return held
