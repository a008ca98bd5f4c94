"""YAML as settings, with the line that each key is on."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from skewcheck.common.errors import SkewcheckError
from skewcheck.rules.base import Place

MOST_NODES = 200_000
_ODD_VALUES = (RecursionError, ValueError, LookupError, AttributeError)
Lines = dict[Place, int]


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the rules' own types to read, so that `no`, `on` and `007` stay names."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


class _Dumper(yaml.SafeDumper):
    """Quotes any text that `_Loader`, or another reader of YAML, would take for something else."""


for _tag, _pattern, _first in [
    ("null", r"(~|null|Null|NULL|)$", ["~", "n", "N", ""]),
    ("bool", r"(true|True|TRUE|false|False|FALSE)$", list("tTfF")),
    ("int", r"-?(0|[1-9][0-9]{0,17})$", list("-0123456789")),
    ("float", r"-?((0|[1-9][0-9]*)(\.[0-9]+)?[eE][-+]?[0-9]+|(0|[1-9][0-9]*)?\.[0-9]+)$", list("-.0123456789")),
    ("merge", r"<<$", ["<"]),
]:
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), _first)


def as_yaml(value: Any) -> str:
    """Returns a value on one line, however odd its text."""
    style = '"' if not str(value).isprintable() or "\\" in repr(value) else None
    # In a list, a plain scalar too is written without an end-of-document mark.
    text: str = yaml.dump(
        [value],
        None,
        _Dumper,
        default_flow_style=True,
        default_style=style,
        width=2**30,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.strip()[1:-1]


def read_yaml(file: Path, *, keep_null: bool = False) -> tuple[dict[str, Any], Lines]:
    """Top-level keys with no value are left out. With `keep_null`, those that say `null` are not."""
    lines: Lines = {}
    try:
        loader = _Loader(file.read_bytes())
        root = loader.get_single_node()
        if root is None:
            return {}, lines
        _note_lines(file, root, (), lines)
        settings = loader.construct_document(root)
    except OSError as error:
        raise SkewcheckError(f"Could not read the rules {file}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SkewcheckError(
            f"{file}{line}: not valid YAML: {error.problem}. Indent with spaces, and put quotes around "
            "text that starts with * or { or holds a colon or comma."
        ) from None
    except yaml.YAMLError:
        raise SkewcheckError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except _ODD_VALUES:
        raise SkewcheckError(f"{file}: a value is nested too deeply or does not fit its YAML tag.") from None
    if not isinstance(settings, dict):
        raise SkewcheckError(f"{file} should hold keys and values, such as `serving: logs/`.")
    spelt = {key.value for key, node in root.value if keep_null and node.value}
    return {str(key): value for key, value in settings.items() if value is not None or key in spelt}, lines


def sound_sections(file: Path) -> dict[str, Any]:
    """The top-level keys of a broken file that can be read alone, so that its failure still reaches someone."""
    settings: dict[str, Any] = {}
    with suppress(OSError):
        for section in re.split(r"(?m)^(?=\w)", file.read_text(encoding="utf-8-sig", errors="replace")):
            # A damaged line may belong to no key: the section's first line alone is then the next best.
            for text in (section.partition("\n")[0], section):
                with suppress(yaml.YAMLError, *_ODD_VALUES, TypeError):
                    settings |= yaml.load(text, _Loader)
    return {key: value for key, value in settings.items() if value is not None}


def _note_lines(file: Path, node: yaml.Node, place: Place, lines: Lines) -> None:
    if len(lines) > MOST_NODES:
        raise SkewcheckError(f"{file} holds over {MOST_NODES:,} settings once its aliases are expanded.")
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]  # type: ignore[misc]
    else:
        return
    for step, start, value in children:
        here, line = (*place, step), start.start_mark.line + 1
        if here in lines:
            raise SkewcheckError(f"{file}, line {line}: `{step}` is already set on line {lines[here]}. Keep one.")
        lines[here] = line
        _note_lines(file, value, here, lines)
