"""The rules in a stored result, for reading its inputs again. A result may come from anyone, and so may its rules.

Code that they name is run only if this user has run the same rules before, which a mark in their cache folder shows.
"""

import hashlib
import io
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import REPLAYED
from skewcheck.result.base import HIDDEN
from skewcheck.result.model import Result
from skewcheck.rules.load import load_rules
from skewcheck.rules.model import Rules

_SIDES = ("serving", "offline")
_IMPACT = ("impact",)
_CODE_KEYS = {"python", "feast", "url", "mlflow", "unpickle"}
_ASK_FOR_RULES = "Give `skewcheck explain` the file with --rules, or use the result that `check` returned."


def needs_code(result: Result, feature: str | None) -> bool:
    """Returns whether reading that feature's rows again would call a function, Feast or a service."""
    if result.replay and not _has_saved(result, feature):
        return True
    return any(_names_code(result.run.rules.get(side)) for side in (_SIDES[1:] if result.replay else _SIDES))


def trust(result: Result) -> None:
    """Notes that this user ran the result's rules. Without the note they can still give --rules."""
    for keys in (_SIDES, _IMPACT):
        if any(_names_code(result.run.rules.get(key)) for key in keys):
            with suppress(OSError, RuntimeError):
                (mark := _mark(result, keys)).parent.mkdir(parents=True, exist_ok=True)
                mark.touch()


def check_impact_is_trusted(result: Result) -> None:
    """Raises if the stored models or labels would run code that this user has not run."""
    impact = result.run.rules.get("impact")
    if _names_code(impact) and not _mark(result, _IMPACT).exists():
        raise SkewcheckError(f"That run's `impact` names code that you have not run on this machine. {_ASK_FOR_RULES}")


def rules_to_reopen(result: Result, feature: str | None, given: Rules | None) -> Rules:
    """Returns the given rules or else the stored ones, on the run's date and with the rows that it replayed.

    `feature` is the one that is wanted, or None for all that can be had.
    """
    rules = (given or _stored_rules(result, feature)).model_copy(update={"date": result.run.date})
    if not (result.replay and rules.serving.requests and _has_saved(result, feature)):
        return rules
    rows = result.replay.rows
    try:
        frame = pl.read_parquet(io.BytesIO(rows) if isinstance(rows, bytes) else str(rows), glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise SkewcheckError(f"That run's {REPLAYED} cannot be read. Delete it, and give --rules.") from error
    return rules.model_copy(update={"serving": rules.serving.model_copy(update={"frame": frame})})


def _stored_rules(result: Result, feature: str | None) -> Rules:
    stored = dict(result.run.rules)
    if not all(stored.get(side) for side in _SIDES):
        raise SkewcheckError("That run read frames, which are not stored. Use the result that `check` returned.")
    if HIDDEN in str([stored.get(key) for key in (*_SIDES, "fallback")]):
        raise SkewcheckError(f"That run's rules hold private values, which are not stored. {_ASK_FOR_RULES}")
    if result.replay and not _has_saved(result, feature):
        what = f"values of {feature}" if feature else "rows"
        raise SkewcheckError(f"The replayed {what} were not saved, so it takes a replay. {_ASK_FOR_RULES}")
    if result.replay:
        # The saved rows take their place, so the requests need not exist any more.
        stored["serving"] = {**stored["serving"], "requests": REPLAYED}
    if needs_code(result, feature) and '"python": "<' in json.dumps(stored["offline"] if result.replay else stored):
        raise SkewcheckError(
            "That run was given a function, which is not stored. Use the result that `check` returned."
        )
    if needs_code(result, feature) and not _mark(result).exists():
        raise SkewcheckError(f"That run's rules name code, and you have not run them on this machine. {_ASK_FOR_RULES}")
    return load_rules(None, stored)


def _has_saved(result: Result, feature: str | None) -> bool:
    rows = result.replay.rows if result.replay and feature not in result.replay.withheld else None
    return rows.is_file() if isinstance(rows, Path) else rows is not None


def _names_code(setting: Any) -> bool:
    if isinstance(setting, dict):
        return bool(setting.keys() & _CODE_KEYS) or _names_code(list(setting.values()))
    return isinstance(setting, list) and any(map(_names_code, setting))


def _mark(result: Result, keys: tuple[str, ...] = _SIDES) -> Path:
    settings = json.dumps([result.run.rules.get(key) for key in keys], sort_keys=True)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "skewcheck" / "trusted" / hashlib.sha256(settings.encode()).hexdigest()
