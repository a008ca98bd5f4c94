"""A rules file together with those that it `extends`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.base import InheritedText, Place
from skewcheck.rules.features import is_glob, matches
from skewcheck.rules.yaml_file import read_yaml, sound_sections

# The sections that say where rows or a model come from, and may be written as just a path or an address.
_SOURCES = ("serving", "serving.requests", "offline", "offline.tables.*", "impact.labels")
_MODELS = ("impact.model", "impact.models.*", "gate.candidate", "gate.active")
# The keys of those sections that decide their kind. Settings for one kind do not fit another.
_KINDS = {"path": "file", "path_env": "file"} | {
    key: key for key in ("python", "feast", "url", "sql", "parts", "histories", "mlflow")
}
# Keys of which a section takes only one.
_ALTERNATIVES = ({"path", "path_env"}, {"table", "query"}, {"master", "remote"}, {"pushgateway", "pushgateway_env"})
_RECEIVERS = ("alerts.slack", "alerts.webhook", "alerts.prometheus")


class RulesFile(NamedTuple):
    settings: dict[str, Any]
    # The file and line that each key is on.
    places: dict[Place, str]
    # The first thing wrong with the files. `settings` are then what could be saved of them.
    problem: str | None = None
    bases: tuple[Path, ...] = ()


def read_rules_file(file: Path) -> RulesFile:
    read = _read(file, ())
    return read._replace(settings=_with_module_folders(read.settings)) if read.bases else read


def only_bases(files: Sequence[str]) -> list[str]:
    """Returns those that another of them extends, and that have neither a name nor both sides."""
    read = {file: read_rules_file(Path(file)) for file in files}
    bases = {base for one in read.values() for base in one.bases}
    found = [
        file
        for file, (settings, *_) in read.items()
        if Path(file).resolve() in bases and "name" not in settings and not {"serving", "offline"} <= settings.keys()
    ]
    # Files that extend each other in a circle must still report that.
    return found if len(found) < len(read) else []


def _read(file: Path, extenders: tuple[Path, ...]) -> RulesFile:
    problem = None
    try:
        own, lines = read_yaml(file, keep_null=True)
    except SkewcheckError as error:
        own, lines, problem = sound_sections(file), {}, str(error)
    places = {place: f"{file}, line {line}" for place, line in lines.items()}
    named, base = own.pop("extends", None), RulesFile({}, {})
    if extenders:
        own = _inherited({key: value for key, value in own.items() if key != "name"}, file.absolute().parent)
    # Left blank, it would drop the base's `sensitive` marks without a word.
    if named is not None or ("extends",) in places:
        base = _read_base(named, (*extenders, file), places.get(("extends",), str(file)))
    features = own.get("features")
    problem = problem or base.problem or _unmarking(base, features, places)
    settings = {key: value for key, value in _merged(base.settings, own, ()).items() if value is not None}
    if isinstance(inherited := base.settings.get("features"), dict) and isinstance(features, dict | None):
        settings["features"] = _merged_features(inherited, features or {})
    # Where a whole section is replaced by one value, its old keys' lines would mislead.
    ends = places.keys() - {place[:-1] for place in places}
    kept = {place: at for place, at in base.places.items() if not any(place[:n] in ends for n in range(len(place)))}
    return RulesFile(settings, kept | places, problem, base.bases)


def _read_base(named: Any, extenders: tuple[Path, ...], where: str) -> RulesFile:
    if not isinstance(named, str) or "://" in named or not named.isprintable():
        return RulesFile({}, {}, f"{where}: `extends` takes the path of one rules file, such as base.yaml.")
    file = Path(os.path.normpath(extenders[-1].parent / os.path.expanduser(named)))
    if not os.path.isfile(file):
        return RulesFile({}, {}, f"{where}: `extends`: there is no file {file}.")
    if any(map(file.samefile, extenders)):
        cycle = " extends ".join(map(str, [*extenders, file]))
        return RulesFile({}, {}, f"{where}: `extends` goes in a circle: {cycle}.")
    base = _read(file, extenders)
    return base._replace(bases=(file.resolve(), *base.bases))


def _inherited(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _inherited(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_inherited(item, folder) for item in value]
    if isinstance(value, str):
        value = InheritedText(value)
        value.folder = folder
    return value


def _with_module_folders(value: Any) -> Any:
    """A module is looked for beside the file that names it."""
    if isinstance(value, list):
        return list(map(_with_module_folders, value))
    if not isinstance(value, dict):
        return value
    value = {key: _with_module_folders(item) for key, item in value.items()}
    if isinstance(code := value.get("python"), InheritedText) and re.fullmatch(r"[\w.]+:[\w.]+", code):
        return {"folder": str(code.folder), **value, "python": str(code)}
    return value


def _merged(base: Any, own: Any, place: Place) -> Any:
    """Sections merge key by key. Anything else, a list included, replaces what the base has."""
    if own is None:
        # With nothing after it, a receiver's name turns it on.
        return base if _is_at(place, *_RECEIVERS) else None
    long_base, long_own = _long_form(base, place), _long_form(own, place)
    if not (isinstance(long_base, dict) and isinstance(long_own, dict)):
        return own
    displaced = set[str]()
    if _is_at(place, *_SOURCES, *_MODELS, "spark", "alerts.prometheus"):
        if _kinds(long_own) - _kinds(long_base):
            return own
        displaced = {key for keys in _ALTERNATIVES if keys & long_own.keys() for key in keys}
        displaced |= {"table", "query"} if isinstance(own, str) else set()
    elif place[-1:] == ("layout",) and long_own.get("kind", long_base.get("kind")) != long_base.get("kind"):
        return own
    merged = {key: value for key, value in long_base.items() if key not in displaced}
    for key, value in long_own.items():
        merged[key] = _merged(merged[key], value, (*place, key)) if key in merged else value
    return merged


def _is_at(place: Place, *sections: str) -> bool:
    steps = (section.split(".") for section in sections)
    return any(len(own) == len(place) and all(a in ("*", b) for a, b in zip(own, place, strict=True)) for own in steps)


def _long_form(value: Any, place: Place) -> Any:
    """Returns a section that is written as one value, as keys."""
    if not isinstance(value, str):
        return value
    if place == ("period",):
        return {"length": "1d" if value == "day" else value}
    if place == ("spark",):
        return {"remote" if value.startswith("sc://") else "master": value}
    if _is_at(place, *_MODELS) and value.startswith(("http://", "https://")):
        return {"url": value}
    return {"path": value} if _is_at(place, *_SOURCES, *_MODELS) else value


def _kinds(section: dict[str, Any]) -> set[str]:
    return {kind for key, kind in _KINDS.items() if section.get(key)}


def _merged_features(base: dict[Any, Any], own: dict[Any, Any]) -> dict[Any, Any]:
    """Later entries win, so `own` come last. A glob of the base keeps its place, before the base's exceptions to it."""
    merged, earlier = dict(base), list[str]()
    for pattern, entry in own.items():
        inherited = merged.get(pattern)
        if isinstance(inherited, dict) and isinstance(entry, dict | None):
            if not is_glob(str(pattern)) or any(matches(str(pattern), other) for other in earlier):
                inherited = _taken_out(merged, pattern)
            entry = _merged(inherited, entry or {}, ("features", pattern))
        merged[pattern] = entry
        earlier.append(str(pattern))
    return merged


def _taken_out(features: dict[Any, Any], pattern: Any) -> dict[str, Any]:
    """Removes an entry, and returns what it must say to mean the same after all the others."""
    patterns = list(features)
    entry: dict[str, Any] = features.pop(pattern)
    for later in patterns[patterns.index(pattern) + 1 :]:
        if isinstance(settings := features[later], dict) and matches(str(pattern), str(later)):
            entry = entry | {key: value for key, value in settings.items() if key in entry}
        elif _mark(settings) and _mark(entry) is False and _may_overlap(str(pattern), str(later)):
            entry = {key: value for key, value in entry.items() if key != "sensitive"}
    return entry


def _unmarking(base: RulesFile, own: Any, places: dict[Place, str]) -> str | None:
    """Returns an error if a `sensitive: false` could show what the base hides."""
    inherited = base.settings.get("features")
    if not (isinstance(inherited, dict) and isinstance(own, dict)):
        return None
    marks = [str(pattern) for pattern, entry in inherited.items() if _mark(entry)]
    for pattern in (str(pattern) for pattern, entry in own.items() if _mark(entry) is False):
        if mark := next((mark for mark in marks if _may_overlap(pattern, mark)), None):
            return (
                f"{places.get(('features', pattern), 'The rules')}: `sensitive: false` cannot undo the mark on "
                f"`{mark}` in {base.places.get(('features', mark), 'the base')}. Remove one of the two."
            )
    return None


def _mark(entry: Any) -> bool | None:
    """Returns what an entry of `features` says of `sensitive`, if anything."""
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(entry.get("sensitive")) if isinstance(entry, dict) else None
    return None


def _may_overlap(one: str, other: str) -> bool:
    if is_glob(one) or is_glob(other):
        # A name may be a struct's, and a glob may match one of its fields.
        starts = [re.split(r"[*?[]", pattern.casefold())[0] for pattern in (one, other)]
        return starts[0].startswith(starts[1]) or starts[1].startswith(starts[0])
    return matches(one, other) or matches(other, one)
