"""Reading a rules file and the flags that override it."""

import datetime as dt
import os
import re
import types
import typing
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from skewcheck.common.errors import SkewcheckError, suggestion
from skewcheck.rules.base import Place
from skewcheck.rules.model import Rules, RunRules
from skewcheck.rules.sides import ORIGIN_KEYS, REPLAY_KEYS

Model = TypeVar("Model", bound=RunRules)


class RulesError(SkewcheckError):
    """`usable` is what could be saved of the rules, so that the failure is still reported and alerted."""

    def __init__(self, message: str, usable: RunRules) -> None:
        super().__init__(message)
        self.usable = usable


def load_rules(path: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Rules:
    """Paths in the file are relative to it; paths in `overrides` to the working folder."""
    return _load(Rules, path, overrides)


def load_run_rules(path: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> RunRules:
    """Only the keys that name a run and its receivers, for commands that read no data."""
    return _load(RunRules, path, overrides)


def dates_in(text: str) -> list[dt.date]:
    """Returns each day of a range such as `2026-03-01..2026-03-07`. One date is a range of one day."""
    try:
        first, last = map(dt.date.fromisoformat, text.split("..") if ".." in text else [text, text])
    except ValueError:
        raise SkewcheckError("--date: write a range of dates as 2026-03-01..2026-03-07.") from None
    if last < first:
        raise SkewcheckError("--date: the range ends before it starts.")
    return [first + dt.timedelta(days=n) for n in range((last - first).days + 1)]


def name_for(file: Path) -> str:
    """The name of rules that give none."""
    return re.sub(r"[^\w.-]+|^\W", "_", file.stem)[:100]


def _load(model: type[Model], path: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Model:
    file = Path(path) if path is not None else None
    given = {key: value for key, value in overrides.items() if value is not None}
    settings: dict[str, Any] = {"name": name_for(file)} if file else {}
    context = {"folder": file.absolute().parent if file else Path.cwd()}
    places: dict[Place, str] = {}
    if file:
        from skewcheck.rules.extends import read_rules_file

        written, places, problem, _ = read_rules_file(file)
        settings |= written
        if "name" not in written and "name" not in given:
            context["named_after"] = file.resolve()
        if problem:
            raise RulesError(problem, _usable(_override(settings, given), context))
    settings = _override(settings, given)
    if model is RunRules:
        data_keys = Rules.model_fields.keys() - RunRules.model_fields.keys()
        settings = {key: value for key, value in settings.items() if key not in data_keys}
    try:
        return model.model_validate(settings, context=context)
    except ValidationError as error:
        first = _first(error)
        in_file = file and not (first["loc"] and first["loc"][0] in given)
        message = _describe(first, f"{_where(first['loc'], places) or file}: " if in_file else "")
        if not (file or given):
            message = "Name a rules file, as in `skewcheck check rules.yaml`, or pass --serving and --offline."
        raise RulesError(message, _usable(settings, context)) from None


def _override(settings: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for key, value in given.items():
        if key in ("serving", "offline", "requests", "out", "reports", "spill_folder", "accepted") and _is_path(value):
            value = value if "://" in str(value) else str(Path(os.path.expanduser(value)).absolute())
        written = settings.get(key)
        if key in ("serving", "offline") and isinstance(written, dict) and not isinstance(value, dict | list):
            # Another file for the same source keeps its renames, filter and layout.
            # Another function in place of a function keeps its requests or tables too.
            dropped = {"python"} if callable(value) and "python" in written else ORIGIN_KEYS | REPLAY_KEYS
            kept = {name: setting for name, setting in written.items() if name not in dropped}
            value = kept | {"path" if isinstance(value, str) else "python" if callable(value) else "frame": value}
        if key == "features" and isinstance(written, dict) and isinstance(value, dict):
            value = _keeping_sensitive(written, value)
        merged[key] = value
    if "requests" in given:
        serving = merged.get("serving")
        named = {"url" if isinstance(serving, str) else "python": serving}
        merged["serving"] = (serving if isinstance(serving, dict) else named) | {"requests": merged.pop("requests")}
    return merged


def _is_path(value: Any) -> bool:
    return isinstance(value, str | Path) and bool(value)


def _keeping_sensitive(written: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Trying another tolerance must not show what the file hides. Only `sensitive: false` does that."""
    marks = {
        pattern: {"sensitive": entry["sensitive"]}
        for pattern, entry in written.items()
        if isinstance(entry, dict) and entry.get("sensitive")
    }
    own = {name: marks.get(name, {}) | entry if isinstance(entry, dict) else entry for name, entry in given.items()}
    return {pattern: mark for pattern, mark in marks.items() if pattern not in own} | own


def _usable(settings: Mapping[str, Any], context: dict[str, Path]) -> RunRules:
    sound = {}
    for key in RunRules.model_fields.keys() & settings.keys():
        with suppress(ValidationError):
            RunRules.model_validate({key: settings[key]}, context=context)
            sound[key] = settings[key]
    return RunRules.model_validate(sound, context=context)


def describe_invalid(error: ValidationError, model: type[BaseModel], file: Path, lines: dict[Place, int]) -> str:
    """Returns what is wrong with a file of settings other than the rules, and on which line."""
    first = _first(error)
    line = _where(first["loc"], lines)
    return _describe(first, f"{file}, line {line}: " if line else f"{file}: ", model)


def _first(error: ValidationError) -> ErrorDetails:
    """An unknown key is often a misspelling of one that is reported missing."""
    return min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")


def _where(place: Place, lines: Mapping[Place, int | str]) -> int | str | None:
    """Returns where a key is written, or else the nearest section around it."""
    return next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), None)


def _describe(error: ErrorDetails, origin: str, model: type[BaseModel] = Rules) -> str:
    """Never quotes the value, which may be an address with a password."""
    place = error["loc"]
    key = ".".join(map(str, place))
    if error["type"] in ("extra_forbidden", "invalid_key") and not re.fullmatch(r"[^\W\d][\w .-]*", str(place[-1])):
        return f"{origin}a value stands where a key should. Give it its key, and put quotes around text with a comma."
    if error["type"] == "extra_forbidden":
        known = _keys_at(place[:-1], model) + (["extends"] if model is Rules and origin and key == place[0] else [])
        return f"{origin}unknown key `{key}`. {suggestion(str(place[-1]), known)}"
    if error["type"] == "missing":
        flag = f", or pass --{key}" if key in ("serving", "offline") else ""
        return f"{origin}`{key}` is missing. Add it{' to the rules' * (model is Rules)}{flag}."
    if key == "name" and error["type"] in ("string_pattern_mismatch", "string_too_long"):
        return f"{origin}`name` names a folder: use up to 100 letters, digits, spaces, dots and dashes."
    if error["type"].startswith("date_"):
        return f"{origin}`{key}`: write a day as year-month-day, such as 2026-03-01."
    problem = re.sub(r"^Value error, | or instance of \w+", "", error["msg"]).rstrip(".")
    problem = problem.replace("Input should", "it should").replace("a valid dictionary", "a mapping of keys")
    return f"{origin}{f'`{key}`: ' if key else ''}{problem}."


def _keys_at(place: Place, root: type[BaseModel]) -> list[str]:
    models = [root]
    for step in place:
        # Steps that are list positions or the user's own names leave the model as it is.
        fields = [model.model_fields[str(step)] for model in models if step in model.model_fields]
        models = [found for field in fields for found in _models_in(field.annotation)] or models
    named = [pair for model in models for pair in model.model_fields.items()]
    # A frame or a session is given from Python, and has no key.
    return [field.alias or name for name, field in named if not (field.exclude and field.annotation is Any)]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and not isinstance(annotation, types.GenericAlias):
        if issubclass(annotation, BaseModel):
            yield annotation
    else:
        for argument in typing.get_args(annotation):
            yield from _models_in(argument)
