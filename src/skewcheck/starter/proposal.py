"""Looking at two sources and proposing rules for them, for `skewcheck init`."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.engine.base import Engine
from skewcheck.join.align import Aligned, align
from skewcheck.join.columns import (
    ENTITY_NAMES,
    TIME_WORDS,
    check_named_columns,
    looks_like_id,
    names_a_request,
    names_a_variant,
    names_an_id,
    names_request_time,
    words_of,
)
from skewcheck.join.retries import LONGEST_RETRY_SECONDS, MOST_RETRIED, MOST_TRIES
from skewcheck.join.rows import Rows
from skewcheck.join.step import join
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflineSource
from skewcheck.rules.source import Layout
from skewcheck.sources.layouts import recognise
from skewcheck.sources.load import load_sides

HEAD_ROWS = 100_000
MOST_KEY_PARTS, MOST_KEY_CANDIDATES, MOST_SEGMENTS, MOST_SEGMENT_VALUES = 3, 8, 6, 40
# A key must tell apart this share of the rows, and this share of an entity's ids must be seen again later.
UNIQUE_SHARE, FEWEST_RECURRING = 0.99, 0.05
_RETRY = LONGEST_RETRY_SECONDS * 10**6
# Words in ids that number a row within something, as in line_no, or that name one event, as in order_id.
_POSITION_WORDS = {"line", "row", "position", "slot", "rank", "seq", "sequence", "attempt", "try"}
_ONE_OFF_WORDS = {"order", "invoice", "transaction", "payment", "receipt", "basket", "cart", "checkout"}
# Alerts quote a segment's values. Few values are no sign that they are harmless: tokens and addresses can be few too.
_SEGMENT_WORDS = {"country", "region", "market", "locale", "language", "currency", "platform", "os", "browser"}
_SEGMENT_WORDS |= {"device", "channel", "surface", "placement", "version", "type", "tier", "segment", "category"}
_LABEL = re.compile(r"(is_)?(label|target|y|outcome|click(ed)?|purchased?|bought|converted|conversion)", re.I)
_SCORE = re.compile(r"(model_)?(score|prediction|pred|probability|proba)", re.I)


@dataclass
class Proposal:
    key: list[str] = field(default_factory=list)
    by_nearest_time: bool = False
    # The guessed key's columns that may as well be features, whose skew would then show only as unmatched rows.
    unsure_key: list[str] = field(default_factory=list)
    time: str | None = None
    # A time that may as well be a feature, which naming it as `time` would leave unchecked.
    possible_time: str | None = None
    variant: str | None = None
    # The column that marks rows which no model scored, and the condition.
    fallback: tuple[str, str] | None = None
    entities: list[str] = field(default_factory=list)
    segments: list[str] = field(default_factory=list)
    label: str | None = None
    score: str | None = None
    features: list[str] = field(default_factory=list)
    only_offline: list[str] = field(default_factory=list)
    # Serving's rows as a share of offline's.
    size_ratio: float = 1.0


def query_source(offline: str | None, tables: Sequence[str]) -> OfflineSource | None:
    """Returns the offline side, or None if it is not a query. Each of `tables` is NAME=SRC."""
    if not (offline and offline.lower().endswith(".sql")):
        if tables:
            raise SkewcheckError("--table names what a query reads, so --offline must be a .sql file.")
        return None
    named = [table.partition("=") for table in tables]
    if not all(name and source for name, _, source in named):
        raise SkewcheckError("Write --table as NAME=SRC, such as orders=raw/orders.parquet.")
    settings = {"sql": offline, "tables": {name: source for name, _, source in named}}
    return OfflineSource.model_validate(settings, context={"folder": Path.cwd()})


def with_layouts(engine: Engine, rules: Rules) -> Rules:
    """The rules, with the layout of each side that is recognised as having one."""
    sides = {}
    for side in ("serving", "offline"):
        if layout := recognise(engine, getattr(rules.dated(), side)):
            sides[side] = getattr(rules, side).model_copy(update={"layout": [Layout(kind=layout)]})
    return rules.model_copy(update=sides)


def propose(engine: Engine, rules: Rules) -> Proposal:
    """What `rules` already say is kept."""
    loaded = load_sides(engine, rules)
    # A query cannot be run until it has a key, so the log stands in for it.
    serving_table, offline_table = loaded.serving, loaded.offline or loaded.serving
    incidental = serving_table.incidental | offline_table.incidental
    aligned = align(engine.dialect, rules, serving_table, offline_table)
    check_named_columns(rules, aligned, offline_is_known=True)
    sides = (aligned.serving, aligned.offline)
    sizes = [engine.count(rows.select([])) for rows in sides]
    if not all(sizes):
        raise SkewcheckError(f"The {'offline' if sizes[0] else 'serving'} side has no rows to propose rules from.")
    serving, offline = (_head(engine, rows) for rows in sides)
    shared = [name for name in serving.columns if name in offline and name not in aligned.incomparable]
    names = [name for rows in sides for name in rows.names]
    found = Proposal(size_ratio=sizes[0] / sizes[1], time=rules.time or _time(aligned, serving, incidental))
    if found.time and not rules.time:
        # Read as a time, whether it is stored as one, as text or as an epoch number.
        timed = align(engine.dialect, rules.model_copy(update={"time": found.time}), serving_table, offline_table)
        serving, offline = _head(engine, timed.serving), _head(engine, timed.offline)
    found.label, found.score = (next(filter(pattern.fullmatch, names), None) for pattern in (_LABEL, _SCORE))
    found.key = rules.key
    if not found.key:
        _choose_key(engine, aligned, found, [serving, offline], shared)
        found.unsure_key = [name for name in found.key if name != found.time and not names_an_id(name)]
    if not (rules.time or found.time in found.key or found.by_nearest_time) and _may_be_feature(found.time, shared):
        found.time, found.possible_time = None, found.time
    logged = serving.drop(*incidental, *filter(None, [found.variant]), strict=False)
    found.fallback = _fallback(engine, logged.drop(offline.columns, strict=False))
    found.entities = rules.entities or _entities(aligned, found, logged)
    roles = {*found.key, found.time, found.variant, *incidental}
    for name in aligned.offline.names:
        if name not in roles and (name in aligned.serving.types or name not in found.entities):
            (found.features if name in aligned.serving.types else found.only_offline).append(name)
    if loaded.offline is None:
        _run_query(engine, rules, found)
    found.segments = rules.segments or _segments(aligned, found, logged)
    found.label = found.label or next((name for name in found.only_offline if _is_binary(offline, name)), None)
    return found


def _run_query(engine: Engine, rules: Rules, found: Proposal) -> None:
    """Sets the features to those that the offline query gives."""
    found.time, found.possible_time = found.time or found.possible_time, None
    if not (found.key and found.time):
        raise SkewcheckError("A query is run for the key and time of each logged row. Name them with --key and --time.")
    roles = {"key": found.key, "time": found.time, "entities": found.entities, "variant": found.variant}
    try:
        columns = join(engine, rules.model_copy(update=roles)).columns
    except SkewcheckError as error:
        raise SkewcheckError(f"{error} Add a table with --table NAME=SRC, or a column with --entities.") from error
    found.features, found.only_offline = columns.features, columns.absent


def _head(engine: Engine, rows: Rows) -> pl.DataFrame:
    flat = [name for name in rows.names if not rows.types[name].nested]
    return engine.fetch(f"select * from {rows.select(flat)} t limit {HEAD_ROWS}")


def _is_binary(rows: pl.DataFrame, name: str) -> bool:
    return name in rows and set(rows[name].drop_nulls().unique()) == {0, 1}


def _entities(aligned: Aligned, found: Proposal, logged: pl.DataFrame) -> list[str]:
    """Returns the ids of things that come back in later requests."""

    def is_entity(name: str) -> bool:
        words, values = set(words_of(name)), logged[name].drop_nulls()
        if aligned.serving.types[name].kind == "time" or not 1 < values.n_unique() < len(values):
            return False
        if words & ENTITY_NAMES:
            return not words & _POSITION_WORDS
        if words & (_POSITION_WORDS | _ONE_OFF_WORDS):
            return False
        if found.time not in logged.columns:
            return True
        spans = logged.drop_nulls(name).group_by(name).agg(_recurs=_span(str(found.time)) > _RETRY)
        return int(spans["_recurs"].sum()) >= FEWEST_RECURRING * spans.height

    return [name for name in logged.columns if names_an_id(name) and not names_a_request(name) and is_entity(name)]


def _span(time: str) -> pl.Expr:
    return pl.col(time).max() - pl.col(time).min()


def _retries(head: pl.DataFrame, key: Sequence[str], time: str | None) -> int:
    """Returns how many of these distinct rows the join would count as further tries of a key."""
    if time is None or time in key or time not in head:
        return 0
    ids = [name for name in head.columns if names_an_id(name) and not names_a_request(name) and name not in key]
    is_retry = pl.all_horizontal(
        pl.len().is_between(2, MOST_TRIES),
        pl.col(time).n_unique() == pl.len(),
        _span(time) <= _RETRY,
        *(pl.col(name).n_unique() == 1 for name in ids),
    )
    further = head.group_by(key).agg(_further=(pl.len() - 1) * is_retry)["_further"]
    return int(further.sum()) if (further > 0).sum() <= MOST_RETRIED * len(further) else 0


def _segments(aligned: Aligned, found: Proposal, logged: pl.DataFrame) -> list[str]:
    """Returns the log's own columns that are named as kinds of traffic. The others are searched all the same."""
    taken = {*found.key, *found.entities, *found.features, found.time, found.fallback and found.fallback[0]}
    texts = [name for name in logged.columns if aligned.serving.types[name].kind == "text" and name not in taken]
    texts = [name for name in texts if _SEGMENT_WORDS.intersection(words_of(name)[-1:])]
    few = [name for name in texts if 1 < logged[name].n_unique() <= min(MOST_SEGMENT_VALUES, logged.height / 5)]
    return few[:MOST_SEGMENTS]


def _fallback(engine: Engine, only_logged: pl.DataFrame) -> tuple[str, str] | None:
    for column in only_logged:
        name = column.name if re.fullmatch(r"[a-z_]+", column.name) else engine.dialect.quote(column.name)
        if column.dtype != pl.String:
            if "fallback" in words_of(column.name) and (column.dtype == pl.Boolean or column.dtype.is_integer()):
                return column.name, name
        elif 1 < column.n_unique() <= MOST_SEGMENT_VALUES:
            for value, sign in (("model", "<>"), ("fallback", "=")):
                if value in column:
                    return column.name, f"{name} {sign} '{value}'"
    return None


def _may_be_feature(time: str | None, shared: list[str]) -> bool:
    return time in shared and not names_request_time(time)


def _time(aligned: Aligned, serving: pl.DataFrame, incidental: frozenset[str]) -> str | None:
    def is_time(name: str) -> bool:
        kind, values = aligned.serving.types[name].kind, serving[name].drop_nulls()
        if kind == "time" or values.is_empty() or not TIME_WORDS & set(words_of(name)):
            return kind == "time"
        if kind == "text":
            return values.head(100).str.contains(r"^\d{4}-\d\d-\d\d[T ]\d").all()
        return kind in ("integer", "number") and bool((values > 5e8).all())

    # The request's own time has a short name, such as ts or event_time, and the most values.
    def rank(name: str) -> tuple[bool, bool, int]:
        return names_request_time(name), name not in incidental, serving[name].n_unique()

    return max(filter(is_time, serving.columns), key=rank, default=None)


def _choose_key(
    engine: Engine, aligned: Aligned, found: Proposal, heads: list[pl.DataFrame], shared: list[str]
) -> None:
    serving = heads[0]
    variants = [name for name in serving.columns if names_a_variant(name) and 1 < serving[name].n_unique() <= 20]
    # Neither equal copies nor retries count against a key.
    distinct = [head.unique(shared) if shared else head for head in heads]

    def is_unique(key: tuple[str, ...], variant: str | None = None) -> bool:
        keys = ([*key, *filter(None, [variant])], list(key))
        for head, rows, names in zip(heads, distinct, keys, strict=True):
            lacking = UNIQUE_SHARE * rows.height - head.select(names).n_unique()
            if lacking > 0 and lacking > _retries(rows.select(list({*shared, *names})), names, found.time):
                return False
        return True

    def overlaps(key: tuple[str, ...]) -> bool:
        probe = f"(select * from {aligned.serving.select(key)} t limit 1000)"
        return engine.count(aligned.offline.having_key_in(probe, key).select([])) > 0

    # A key that matches nothing is still the one to try: the check will say why it does not.
    first_unique = None
    for key in _candidate_keys(aligned, serving, shared, found.time):
        if not (fitting := [variant for variant in (None, *variants) if is_unique(key, variant)]):
            continue
        first_unique = first_unique or (list(key), fitting[0])
        if overlaps(key):
            found.key, found.variant = list(key), fitting[0]
            return
        if key[-1] == found.time and overlaps(key[:-1]):
            found.key, found.variant, found.by_nearest_time = list(key[:-1]), fitting[0], True
            return
    if first_unique and all(map(looks_like_id, first_unique[0])):
        found.key, found.variant = first_unique


def _candidate_keys(
    aligned: Aligned, serving: pl.DataFrame, shared: list[str], time: str | None
) -> Iterator[tuple[str, ...]]:
    """The likeliest first: ids, then varied text, each alone before it is joined by the time."""
    ids = [name for name in shared if names_an_id(name) and name != time]
    ids.sort(key=lambda name: (not names_a_request(name), -serving[name].n_unique()))
    texts = [name for name in shared if aligned.serving.types[name].kind == "text" and name not in (*ids, time)]
    texts = [name for name in texts if serving[name].n_unique() > MOST_SEGMENT_VALUES]
    with_time = [time] if time in shared else []
    for pool, most, last in [
        (ids, MOST_KEY_PARTS, []),
        (texts, 1, []),
        (ids, MOST_KEY_PARTS, with_time),
        ([*ids, *texts], MOST_KEY_PARTS, []),
        (texts, 1, with_time),
    ]:
        for size in range(1, most + 1):
            yield from ((*key, *last) for key in itertools.combinations(pool[:MOST_KEY_CANDIDATES], size))
