"""Which columns are features, and whether those that the rules name exist."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.engine.types import DataType
from skewcheck.join.align import Aligned
from skewcheck.result.feature import Uncompared
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.model import Rules
from skewcheck.rules.sensitivity import Sensitivity

_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "ref", "no", "number", "code", "sku", "userid", "itemid"}
_REQUEST_WORDS = {"request", "req", "query", "session", "impression", "event", "inference", "prediction", "trace"}
ENTITY_NAMES = {"user", "customer", "member", "account", "visitor", "item", "product", "merchant", "seller", "device"}
TIME_WORDS = {"ts", "time", "timestamp", "datetime", "at"}
# The words in the name of a request's own time, as against a feature's, such as last_purchase_at.
_OWN_TIME_WORDS = {*TIME_WORDS, *_REQUEST_WORDS, "date", "utc", "ms", "log", "logging", "logged", "served", "scored"}
_OWN_TIME_WORDS |= {"requested", "predicted", "created", "order", "transaction", "invoice"}
_VARIANT = re.compile(r"variant|model(_name|_id|_version)?|arm", re.I)

# Given all columns, the names that the model says it reads. A side may lack some.
ModelInputs = Callable[[Sequence[str]], Collection[str]]


@dataclass(frozen=True)
class Columns:
    features: list[str]
    # Columns only in the log, less those that are ignored or have another role.
    context: list[str]
    # Features that cannot be compared.
    uncompared: dict[str, Uncompared]
    # Empty where no model names its inputs.
    model_inputs: frozenset[str]

    @property
    def absent(self) -> list[str]:
        """The features that only offline has."""
        return [name for name, why in self.uncompared.items() if why.kind == "not_in_serving"]


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def looks_like_id(name: str) -> bool:
    return any(word in _ID_WORDS for word in words_of(name)[-1:])


def names_an_id(name: str) -> bool:
    """Returns whether it is an id, or an entity's bare name, such as `user`."""
    return looks_like_id(name) or name.lower() in ENTITY_NAMES | {"request"}


def names_a_request(name: str) -> bool:
    return bool(_REQUEST_WORDS & set(words_of(name)))


def names_a_variant(name: str) -> bool:
    return bool(_VARIANT.fullmatch(name))


def names_request_time(name: str) -> bool:
    return set(words_of(name)) <= _OWN_TIME_WORDS


def check_named_columns(
    rules: Rules, aligned: Aligned, offline_is_known: bool, raw_columns: Collection[str] = ()
) -> None:
    """`raw_columns` are those of the tables that the offline SQL reads, which may be marked as sensitive too."""
    sides = {"serving": aligned.serving.names, "offline": aligned.offline.names}
    either = list(dict.fromkeys([*sides["serving"], *sides["offline"]]))
    on_both = {"key": rules.key, "time": [rules.time] if rules.time and rules.match_within is not None else []}
    on_serving = {key: [name] for key, name in (("time", rules.time), ("variant", rules.variant)) if name}
    needs = [(side, key, names) for side in sides for key, names in on_both.items()]
    for side, key, names in [*needs, *(("serving", key, names) for key, names in on_serving.items())]:
        for name in names:
            if name not in sides[side]:
                rename = f" If it has another name there, add `rename` to `{side}`." if name in either else ""
                raise SkewcheckError(
                    f"`{key}` names {name}, which the {side} side lacks. {suggestion(name, sides[side])}{rename}"
                )
    if not offline_is_known:
        return
    group = rules.impact.group if rules.impact else []
    inputs = [name for entry in rules.features.values() for name in entry.derived_from]
    named = {"entities": rules.entities, "segments": rules.segments, "impact.group": group, "derived_from": inputs}
    for key, names in named.items():
        for name in names:
            if name not in either:
                raise SkewcheckError(f"`{key}` names {name}, which neither side has. {suggestion(name, either)}")
    _check_sensitive_names(rules, aligned, [*either, *raw_columns])


def _check_sensitive_names(rules: Rules, aligned: Aligned, either: list[str]) -> None:
    private = Sensitivity(rules)
    for name, type_ in (*aligned.serving.types.items(), *aligned.offline.types.items()):
        for field in _fields_in(name, type_):
            if private.hides(field) and not private.hides(name):
                raise SkewcheckError(f"{field} is sensitive, but {name} is shown whole. Mark {name} as sensitive.")
    for pattern in private.patterns:
        # A misspelt name here would print the values that it was meant to hide.
        if not any(matches(name, pattern) for name in either):
            problem = f"`features` marks {pattern} as sensitive, but neither side has it."
            if not is_glob(pattern):
                raise SkewcheckError(f"{problem} {suggestion(pattern, either)}")
            # A glob may be there for columns to come, so only a near miss counts. Short words are all near.
            stem = pattern.strip("*?_.").casefold()
            unmarked = {n.casefold(): n for n in either if "sensitive" not in rules.for_column(n).model_fields_set}
            if near := get_close_matches(stem, unmarked, n=1, cutoff=0.8 if len(stem) > 4 else 1):
                raise SkewcheckError(f"{problem} Is {unmarked[near[0]]} meant? Give it `sensitive: true` or `false`.")


def _fields_in(name: str, type_: DataType) -> Iterator[str]:
    """The fields of structs inside a list or map, which are not features of their own."""
    for child, child_type in type_.children:
        path = f"{name}.{child}" if type_.kind == "struct" else name
        if path != name:
            yield path
        yield from _fields_in(path, child_type)


def sort_columns(
    rules: Rules, aligned: Aligned, incidental: Collection[str], previous: Collection[str], model_inputs: ModelInputs
) -> Columns:
    """Returns each column's role. `previous` are the features that the last run compared."""
    either = list(dict.fromkeys([*aligned.offline.names, *aligned.serving.names]))
    inputs, impact = dict.fromkeys(model_inputs(either)), rules.impact
    # An amount that prices a mistake, such as a payment's, is often the model's input too.
    amounts = set(impact.money_columns()) - {impact.label, impact.value, impact.score} if impact else set()
    roles = {*rules.roles(), *(impact.group if impact else [])} - (amounts - {*rules.key, rules.time})
    # The key is equal by construction, and under `match_within` the times are known to differ.
    roles -= inputs.keys() - {*rules.key, rules.variant, rules.time if rules.match_within is not None else None}
    # What a recomputation or a replay copies would only be compared with itself.
    is_copied = rules.offline.recomputed or rules.serving.requests
    incidental = set(incidental) if is_copied else set(incidental).difference(inputs)
    serving, offline = (
        dict.fromkeys(name for name in rows.names if name not in roles and not rules.ignores(name))
        for rows in (aligned.serving, aligned.offline)
    )
    shared = [name for name in offline if name in serving and name not in incidental]
    described = {*rules.entities, *rules.segments, *incidental, *amounts, rules.gate and rules.gate.baseline}
    named = [
        pattern
        for pattern, entry in rules.features.items()
        if not is_glob(pattern) and entry.model_fields_set != {"sensitive"}
    ]

    def is_required(name: str) -> bool:
        return name in previous or any(matches(name, pattern) for pattern in named)

    uncompared = {}
    for name in offline:
        if name not in serving and (name not in described or is_required(name)):
            uncompared[name] = Uncompared(kind="not_in_serving")
        elif name in aligned.incomparable and name not in incidental:
            uncompared[name] = Uncompared(kind="type_clash", detail=aligned.incomparable[name])
    for name in serving:
        if name not in offline and is_required(name):
            uncompared[name] = Uncompared(kind="not_in_offline")
    for pattern in named:
        if not rules.ignores(pattern) and not any(matches(name, pattern) for name in either):
            uncompared[pattern] = Uncompared(kind="on_neither_side", detail=suggestion(pattern, shared))
    # Not even `ignore` lets a side lack what the model reads.
    for name in inputs:
        if name not in either:
            uncompared[name] = Uncompared(kind="on_neither_side", detail=suggestion(name, either))
        elif name not in aligned.serving.types:
            uncompared[name] = Uncompared(kind="not_in_serving")
        elif name not in aligned.offline.types:
            uncompared[name] = Uncompared(kind="not_in_offline")
    # A replayed request's own columns are on both sides, and describe it as those only in a log do.
    taken = {*(offline.keys() - incidental if rules.serving.requests else offline), *uncompared, *amounts}
    return Columns(
        features=[name for name in shared if name not in uncompared],
        context=[name for name in serving if name not in taken],
        uncompared=uncompared,
        model_inputs=frozenset(inputs),
    )
