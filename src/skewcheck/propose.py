"""Looking at two sources and proposing rules for them, for `skewcheck init`."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from skewcheck.compare.align import Aligned, align
from skewcheck.compare.columns import looks_like_id, words_of
from skewcheck.engine.base import Engine
from skewcheck.errors import SkewcheckError
from skewcheck.rules.model import Rules
from skewcheck.sources.layouts import recognise
from skewcheck.sources.load import load_sides

HEAD_ROWS = 100_000
MOST_KEY_PARTS, MOST_KEY_CANDIDATES, MOST_SEGMENTS, MOST_SEGMENT_VALUES = 3, 8, 6, 40
_REQUEST_WORDS = {"request", "req", "query", "session", "impression", "event", "inference", "prediction", "trace"}
_ENTITY_NAMES = {"user", "customer", "member", "account", "visitor", "item", "product", "merchant", "seller", "device"}
_TIME_WORDS = {"ts", "time", "timestamp", "datetime", "at"}
_LABEL = re.compile(r"(is_)?(label|target|y|outcome|click(ed)?|purchased?|bought|converted|conversion)", re.I)
_SCORE = re.compile(r"(model_)?(score|prediction|pred|probability|proba)", re.I)
_VARIANT = re.compile(r"variant|model(_name|_id|_version)?|arm", re.I)


@dataclass
class Proposal:
    key: list[str] = field(default_factory=list)
    by_nearest_time: bool = False
    time: str | None = None
    variant: str | None = None
    entities: list[str] = field(default_factory=list)
    segments: list[str] = field(default_factory=list)
    label: str | None = None
    score: str | None = None
    features: list[str] = field(default_factory=list)
    only_offline: list[str] = field(default_factory=list)
    # Serving's rows as a share of offline's.
    size_ratio: float = 1.0


def with_layouts(engine: Engine, rules: Rules) -> Rules:
    """The rules, with the layout of each side that is recognised as having one."""
    sides = {}
    for side in ("serving", "offline"):
        if layout := recognise(engine, getattr(rules.dated(), side)):
            sides[side] = getattr(rules, side).model_copy(update={"layout": [layout]})
    return rules.model_copy(update=sides)


def propose(engine: Engine, rules: Rules) -> Proposal:
    """What `rules` already say is kept."""
    serving_table, offline_table = load_sides(engine, rules)
    assert offline_table
    incidental = serving_table.incidental | offline_table.incidental
    aligned = align(engine.dialect, rules, serving_table, offline_table)
    sides = (aligned.serving, aligned.offline)
    sizes = [engine.count(rows.select([])) for rows in sides]
    if not all(sizes):
        raise SkewcheckError(f"The {'offline' if sizes[0] else 'serving'} side has no rows to propose rules from.")
    serving, offline = (
        engine.fetch(
            f"select * from {rows.select(n for n in rows.names if not rows.types[n].nested)} t limit {HEAD_ROWS}"
        )
        for rows in sides
    )
    shared = [name for name in serving.columns if name in offline and name not in aligned.incomparable]
    names = [name for rows in sides for name in rows.names]
    found = Proposal(size_ratio=sizes[0] / sizes[1], time=rules.time or _time(aligned, serving, incidental))
    found.label, found.score = (next(filter(pattern.fullmatch, names), None) for pattern in (_LABEL, _SCORE))
    found.key = rules.key
    if not found.key:
        _choose_key(engine, aligned, found, [serving, offline], shared)
    found.entities = rules.entities or [
        name
        for name in serving.columns
        if _identifies(name) and not _names_a_request(name) and name != found.variant and name not in incidental
        and aligned.serving.types[name].kind != "time" and 1 < serving[name].n_unique() < serving.height
    ]  # fmt: skip
    taken = {*found.key, *found.entities, found.time, found.variant, *incidental}
    texts = [name for name in serving.columns if aligned.serving.types[name].kind == "text" and name not in taken]
    few = [name for name in texts if 1 < serving[name].n_unique() <= min(MOST_SEGMENT_VALUES, serving.height / 5)]
    # What only the log has describes the request, and is where faults most often hide.
    found.segments = rules.segments or sorted(few, key=lambda name: name in offline)[:MOST_SEGMENTS]
    roles = {*found.key, found.time, found.variant, *incidental}
    for name in aligned.offline.names:
        if name not in roles:
            (found.features if name in aligned.serving.types else found.only_offline).append(name)
    return found


def _identifies(name: str) -> bool:
    return looks_like_id(name) or name.lower() in _ENTITY_NAMES | {"request"}


def _names_a_request(name: str) -> bool:
    return bool(_REQUEST_WORDS & set(words_of(name)))


def _time(aligned: Aligned, serving: pl.DataFrame, incidental: frozenset[str]) -> str | None:
    def is_time(name: str) -> bool:
        kind, values = aligned.serving.types[name].kind, serving[name].drop_nulls()
        if kind == "time" or values.is_empty() or not _TIME_WORDS & set(words_of(name)):
            return kind == "time"
        if kind == "text":
            return values.head(100).str.contains(r"^\d{4}-\d\d-\d\d[T ]\d").all()
        return kind in ("integer", "number") and bool((values > 5e8).all())

    # The request's own time has a short name, such as ts or event_time, and the most values.
    def rank(name: str) -> tuple[bool, bool, int]:
        plain = set(words_of(name)) <= _TIME_WORDS | _REQUEST_WORDS | {"log", "logging", "logged", "served"}
        return plain, name not in incidental, serving[name].n_unique()

    return max(filter(is_time, serving.columns), key=rank, default=None)


def _choose_key(
    engine: Engine, aligned: Aligned, found: Proposal, heads: list[pl.DataFrame], shared: list[str]
) -> None:
    serving, types = heads[0], aligned.serving.types
    variants = [name for name in serving.columns if _VARIANT.fullmatch(name) and 1 < serving[name].n_unique() <= 20]
    # Retries do not count against a key.
    sizes = [head.select(shared).n_unique() if shared else 0 for head in heads]

    def is_unique(key: tuple[str, ...], variant: str | None = None) -> bool:
        keys = ([*key, *filter(None, [variant])], key)
        return all(head.select(k).n_unique() >= 0.99 * size for head, k, size in zip(heads, keys, sizes, strict=True))

    def overlaps(key: tuple[str, ...]) -> bool:
        probe = f"(select * from {aligned.serving.select(key)} t limit 1000)"
        return engine.count(aligned.offline.having_key_in(probe, key).select([])) > 0

    def candidates() -> Iterator[tuple[str, ...]]:
        ids = [name for name in shared if _identifies(name) and name != found.time]
        texts = [
            n
            for n in shared
            if types[n].kind == "text" and n not in (*ids, found.time) and serving[n].n_unique() > MOST_SEGMENT_VALUES
        ]
        ids.sort(key=lambda name: (not _names_a_request(name), -serving[name].n_unique()))
        time = [found.time] if found.time in shared else []
        stages = [
            (ids, MOST_KEY_PARTS, []),
            (texts, 1, []),
            (ids, MOST_KEY_PARTS, time),
            ([*ids, *texts], MOST_KEY_PARTS, []),
            (texts, 1, time),
        ]
        for pool, most, last in stages:
            for size in range(1, most + 1):
                yield from ((*key, *last) for key in itertools.combinations(pool[:MOST_KEY_CANDIDATES], size))

    unique = []
    for key in candidates():
        variant = next((option for option in [None, *variants] if is_unique(key, option)), "")
        if variant == "":
            continue
        unique.append((key, variant))
        if overlaps(key):
            found.key, found.variant = list(key), variant
            return
        if key[-1] == found.time and overlaps(key[:-1]):
            found.key, found.variant, found.by_nearest_time = list(key[:-1]), variant, True
            return
    # A key that matches nothing is still the one to try: the check will say why it does not.
    if unique and all(map(looks_like_id, unique[0][0])):
        found.key, found.variant = list(unique[0][0]), unique[0][1]
