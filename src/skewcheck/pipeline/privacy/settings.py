"""The rules, paths, SQL and errors as others may see them: without the parts that spell a private value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from skewcheck.common.errors import SkewcheckError
from skewcheck.result.base import HIDDEN
from skewcheck.rules.features import matches
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.sensitivity import Sensitivity
from skewcheck.rules.source import without_credentials

# The rules keys that hold SQL.
_SQL_KEYS = ("where", "query", "fallback")
# What may stand for a value in SQL: quotes of any kind, a number or a comment.
_LITERAL = re.compile(r"""['"$]|(?<!\w)\d|--|/\*""")
_PARTITION_FOLDER = re.compile(r"(?<=/)([^/=?]+)=(?!\*|\{date\})[^/]*")


def redact_rules(rules: RunRules) -> dict[str, Any]:
    """Returns the rules as a result holds them: without the SQL, folders and categories that spell a private value."""

    def shown(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [shown(key, item) for item in value]
        if isinstance(value, dict):
            if key == "categories":
                return {name: [HIDDEN] if Sensitivity(rules).hides(name) else own for name, own in value.items()}
            return {name: shown(name, item) for name, item in value.items()}
        if key in _SQL_KEYS and isinstance(value, str) and _is_private(value, rules):
            # Whether a source follows the date is still read from here.
            return f"{HIDDEN} for {{date}}" if "{date}" in value else HIDDEN
        return redact_location(value, rules) if key == "path" and isinstance(value, str) else value

    written: dict[str, Any] = shown("", _written(rules))
    if "variant" in written and Sensitivity(rules).hides(written["variant"]):
        written.pop("experiment", None)
        for key in ("models", "control"):
            written.get("impact", {}).pop(key, None)
    return written


def redact_location(text: str, rules: RunRules) -> str:
    """Returns the text without the values of a sensitive column's partition folders."""
    if not Sensitivity(rules).patterns:
        return text
    names = {name for name in set(_PARTITION_FOLDER.findall(text)) if _names_sensitive([name], rules)}
    return _PARTITION_FOLDER.sub(lambda folder: f"{folder[1]}={HIDDEN}" if folder[1] in names else folder[0], text)


@contextmanager
def redact_errors(rules: Rules) -> Iterator[None]:
    """Takes private values out of the errors raised inside. They quote SQL and paths, and they go to alerts."""
    try:
        yield
    except SkewcheckError as error:
        from skewcheck.common.user_code import WITHHELD, SourceCodeError

        message = str(error)
        if isinstance(error, SourceCodeError) and error.quote and not Sensitivity(rules).shows_everything:
            message = message.replace(error.quote, WITHHELD)
        message = redact_location(message, rules)
        if Sensitivity(rules).patterns:
            # An engine spells a struct's type with its fields, which may be the keys of a sensitive object.
            message = re.sub(r"(?is)\bstruct[(<].*[)>]", f"STRUCT{HIDDEN}", message)
        for sql in private_sql(rules):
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


def private_sql(rules: Rules) -> list[str]:
    """Returns the SQL in the rules, or in the file that they name, that must not be shown."""
    texts = list(_settings(_written(rules), _SQL_KEYS, str))
    for file in filter(None, (part.sql for part in rules.offline.all_parts)):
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


def _names_sensitive(words: list[str], rules: RunRules) -> bool:
    """By its own name, its name before a `rename`, or that of its field in a struct."""
    patterns = [part for pattern in Sensitivity(rules).patterns for part in (pattern, pattern.rpartition(".")[2])]
    for renames in _settings(_written(rules), ("rename",), dict):
        patterns += [old for old, new in renames.items() if Sensitivity(rules).hides(str(new))]
    return any(matches(word, pattern) for word in set(words) for pattern in patterns)
