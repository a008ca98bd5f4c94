"""Taking out of a result the values that its readers may not see."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from skewcheck.common.errors import SkewcheckError
from skewcheck.result.base import HIDDEN
from skewcheck.result.diagnosis import HOUR_OF_DAY, Cause
from skewcheck.result.feature import Distribution, FeatureResult
from skewcheck.result.model import Result
from skewcheck.rules.features import matches
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.source import without_credentials

# The rules keys that hold SQL.
_SQL_KEYS = ("where", "query", "fallback")
# What may stand for a value in SQL: quotes of any kind, a number or a comment.
_LITERAL = re.compile(r"""['"$]|(?<!\w)\d|--|/\*""")
_PARTITION_FOLDER = re.compile(r"(?<=/)([^/=?]+)=(?!\*|\{date\})[^/]*")


def conceal(result: Result, rules: Rules) -> None:
    # These include the features that carry a sensitive column's values.
    hidden = {feature.name for feature in result.features if feature.sensitive}

    def is_sensitive(name: str) -> bool:
        return name in hidden or rules.for_column(name).sensitive

    def hides_slices(name: str) -> bool:
        is_declared = name in (*rules.segments, rules.variant, HOUR_OF_DAY)
        return is_sensitive(name) or not (rules.examples or is_declared)

    for feature in result.features:
        if feature.sensitive:
            _hide_magnitudes(feature)
        if feature.sensitive or not rules.examples:
            _hide_cells(feature)
        for example in [*feature.examples, *(e for cause in feature.causes for e in cause.examples)]:
            example.key = {name: HIDDEN if is_sensitive(name) else part for name, part in example.key.items()}
        for slice_ in feature.slices:
            slice_.where = {name: HIDDEN if hides_slices(name) else part for name, part in slice_.where.items()}
    for shift in result.population.shifts if result.population else []:
        if is_sensitive(shift.name):
            shift.distribution.wasserstein = None
        if is_sensitive(shift.name) or not rules.examples:
            _hide_categories(shift.distribution)
    for found in result.run.inputs:
        found.location = shown_location(found.location, rules)
    # With a value taken out it would count other rows, so it goes whole.
    if (sql := result.run.sql) and (_private_sql(rules) or shown_location(sql, rules) != sql):
        result.run.sql = None
        for feature in result.features:
            feature.sql = None


def shown_rules(rules: RunRules) -> dict[str, Any]:
    """The rules as a result holds them: without the SQL, folders and categories that spell a private value."""

    def shown(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [shown(key, item) for item in value]
        if isinstance(value, dict):
            if key == "categories":
                return {name: [HIDDEN] if rules.for_column(name).sensitive else own for name, own in value.items()}
            return {name: shown(name, item) for name, item in value.items()}
        if key in _SQL_KEYS and isinstance(value, str) and _is_private(value, rules):
            # Whether a source follows the date is still read from here.
            return f"{HIDDEN} for {{date}}" if "{date}" in value else HIDDEN
        return shown_location(value, rules) if key == "path" and isinstance(value, str) else value

    written: dict[str, Any] = shown("", _written(rules))
    if "variant" in written and rules.for_column(written["variant"]).sensitive:
        written.pop("experiment", None)
        written.get("impact", {}).pop("models", None)
    return written


def shown_location(text: str, rules: RunRules) -> str:
    """Paths without the values of a sensitive column's partition folders."""
    if not _sensitive_patterns(rules):
        return text
    names = {name for name in set(_PARTITION_FOLDER.findall(text)) if _names_sensitive([name], rules)}
    return _PARTITION_FOLDER.sub(lambda folder: f"{folder[1]}={HIDDEN}" if folder[1] in names else folder[0], text)


@contextmanager
def discreet_errors(rules: Rules) -> Iterator[None]:
    """An engine quotes the SQL that it stumbles on, and a reader the file. Errors go to alerts too."""
    try:
        yield
    except SkewcheckError as error:
        message = shown_location(str(error), rules)
        for sql in _private_sql(rules):
            for text in re.findall(r"""(?<=['"])[^'"]+|(?<!\w)\d[\w.]*""", sql):
                message = re.sub(rf"""(?<=['"]){re.escape(text)}(?=['"])""", HIDDEN, message)
        error.args = (message,)
        raise


def _written(rules: RunRules) -> dict[str, Any]:
    return rules.model_dump(mode="json", exclude_defaults=True, by_alias=True)


def _settings(section: Any, keys: tuple[str, ...], kind: type) -> Iterator[Any]:
    """The values of that kind under these keys, at any depth."""
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if key in keys and isinstance(value, kind):
            yield value
        elif isinstance(value, dict | list):
            yield from _settings(value, keys, kind)


def _private_sql(rules: Rules) -> list[str]:
    texts = list(_settings(_written(rules), _SQL_KEYS, str))
    if file := rules.offline.sql:
        with suppress(OSError, ValueError):
            texts.append(Path(file.replace("{date}", rules.date.isoformat())).read_text(encoding="utf-8"))
    return [text for text in texts if _is_private(text, rules)]


def _is_private(sql: str, rules: RunRules) -> bool:
    """Whether it holds a credential, or a sensitive column and any literal: SQL can link the two in endless ways."""
    pieces = re.split(r"""['"`\n]""", sql)
    if any(without_credentials(piece) != piece for piece in pieces):
        return True
    has_literal = _LITERAL.search(sql.replace("'{date}'", ""))
    return bool(has_literal) and _names_sensitive([*pieces, *re.findall(r"\w+", sql)], rules)


def _sensitive_patterns(rules: RunRules) -> list[str]:
    return [pattern for pattern, entry in rules.features.items() if entry.sensitive]


def _names_sensitive(words: list[str], rules: RunRules) -> bool:
    """By its own name, its name before a `rename`, or that of its field in a struct."""
    patterns = [part for pattern in _sensitive_patterns(rules) for part in (pattern, pattern.rpartition(".")[2])]
    for renames in _settings(_written(rules), ("rename",), dict):
        patterns += [old for old, new in renames.items() if rules.for_column(str(new)).sensitive]
    return any(matches(word, pattern) for word in set(words) for pattern in patterns)


def _hide_categories(distribution: Distribution) -> None:
    distribution.linf_value, distribution.unseen_values = None, []


def _hide_cells(feature: FeatureResult) -> None:
    feature.examples, feature.wrong_values, feature.wrong_pairs, feature.scatter = [], [], [], None
    if feature.histogram and feature.histogram.labels:
        feature.histogram = None
    if feature.distribution:
        _hide_categories(feature.distribution)
    for cause in feature.causes:
        cause.examples, cause.value = [], None


def _hide_magnitudes(feature: FeatureResult) -> None:
    """Whatever is in the feature's own unit: an error against a default of 0 is the value itself."""
    feature.errors = feature.histogram = feature.sql = None
    if feature.distribution:
        feature.distribution.wasserstein = None
    for point in feature.lag_curve:
        point.mean_error = None
    safe = {"kind", "share", "summary", "headline", "advice", "side", "column", "since", "lag_seconds"}
    feature.causes = [Cause(**cause.model_dump(include=safe)) for cause in feature.causes]
