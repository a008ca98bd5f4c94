"""A proposal as a commented rules file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skewcheck.common.text import listed, percent, plural, printable
from skewcheck.rules.model import Rules
from skewcheck.rules.sides import OfflineSource
from skewcheck.rules.source import Source
from skewcheck.rules.yaml_file import as_yaml
from skewcheck.starter.proposal import Proposal

SAMPLED_BELOW = 0.9


def starter_rules(rules: Rules, found: Proposal, folder: Path) -> str:
    """Whatever could hide skew, such as ignoring a column, is only offered in a comment."""
    return "\n\n".join("\n".join(lines) for lines in _paragraphs(rules, found, folder)) + "\n"


def _paragraphs(rules: Rules, found: Proposal, folder: Path) -> Iterator[list[str]]:
    yield [
        _comment(f"Both sides have {plural(len(found.features), 'feature')}: {listed(found.features, 8) or 'none'}."),
        _comment("Paths are relative to this file. In them, {date} stands for the day that is checked."),
        _setting("name", rules.name),
        _setting("serving", _source(rules.serving, "serving", folder)),
        *_offline(rules.offline, folder),
    ]
    if found.key:
        yield [_comment("The columns that pair a logged row with its offline row."), _setting("key", found.key)]
    else:
        yield [
            _comment("No unique key was found, so only distributions are compared. A key finds far more."),
            "# key: [request_id, item_id]",
        ]
    if found.unsure_key:
        yield [
            _comment(f"If {listed(found.unsure_key)} is a feature, its skew shows as unmatched rows, so few may be."),
            "min_coverage: 99%",
        ]
    if found.by_nearest_time:
        yield [
            _comment("There is no request id and the times differ: pair each row with the nearest."),
            "match_within: 1s",
        ]
    if found.size_ratio < SAMPLED_BELOW and found.key:
        yield [
            _comment(f"The log has {percent(found.size_ratio)} as many rows as offline. If it is a sample, say so."),
            "# expect: serving",
        ]
    when = "When each request was served, to tell since when a feature differs. It is not compared as a feature."
    described = "What the features describe. Rows of one entity are not independent."
    unscored = "True on rows that no model scored, which are then counted apart and not compared."
    optional = [
        ("time", found.time, found.possible_time or "ts", when),
        ("variant", found.variant, None, "Each request is logged once for each model."),
        ("fallback", None, found.fallback and found.fallback[1], unscored),
        ("entities", found.entities, ["user_id"], described),
        ("segments", found.segments, ["country"], "Where to look for faults. Alerts may name these columns' values."),
    ]
    for key, value, example, note in optional:
        if value or example:
            yield [_comment(note), _setting(key, value) if value else f"# {_setting(key, example)}"]
    if found.only_offline:
        yield [
            _comment("Only offline has these, so they fail as never served. Ignore those that are not features."),
            f"# {_setting('ignore', found.only_offline)}",
        ]
    yield [
        _comment("Names or globs; later entries override earlier ones."),
        "features:",
        '  "*": {max_mismatch_rate: 0.01}',
        "  # price: {abs_tol: 0.005}",
        '  # "email*": {sensitive: true}   # its values appear in no output',
    ]
    ranking = {"task": "ranking", "group": found.key[0]} if len(found.key) > 1 else {"task": "classification"}
    impact = (
        ranking
        | {"label": found.label or "label"}
        | ({"score": found.score} if found.score else {"model": "model.txt"})
    )
    yield [
        _comment("What the skew costs in the model's metric. With a `model`, the cost is split among features."),
        *(f"# {line}" for line in ["impact:", *(f"  {_setting(key, value)}" for key, value in impact.items())]),
    ]
    yield ["# alerts:", "#   slack: {webhook_env: SLACK_WEBHOOK_URL}"]


def _comment(text: str) -> str:
    return "# " + printable(text).replace("\n", " ")


def _setting(key: str, value: Any) -> str:
    return f"{key}: {as_yaml(value)}"


def _offline(source: OfflineSource, folder: Path) -> list[str]:
    if not source.sql:
        return [_setting("offline", _source(source, "offline", folder))]
    tables = {name: _source(table, name, folder) for name, table in source.tables.items()}
    return ["offline:", f"  {_setting('sql', _path(source.sql, folder))}", f"  {_setting('tables', tables)}"]


def _source(source: Source, name: str, folder: Path) -> Any:
    """An address that holds credentials is left to an environment variable."""
    settings = source.model_dump(mode="json", exclude_defaults=True, by_alias=True)
    if source.path and "://" not in source.path:
        settings["path"] = _path(source.path, folder)
    elif source.path and settings["path"] != source.path:
        del settings["path"]
        settings["path_env"] = re.sub(r"\W", "_", f"SKEWCHECK_{name.upper()}_URL", flags=re.ASCII)
    return settings["path"] if settings.keys() == {"path"} else settings


def _path(path: str, folder: Path) -> str:
    relative = os.path.relpath(path, folder)
    return path if relative.startswith(os.path.join("..", "..")) else relative
