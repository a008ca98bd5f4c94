"""Telling a first release from a mistyped or lost active model, which would let any candidate through."""

from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

from skewcheck.common.errors import SkewcheckError
from skewcheck.result.gate import GateResult
from skewcheck.rules.model import Rules
from skewcheck.rules.model_source import ModelRules

# Two letters swapped in a name of six are this alike; `ranker` and `ranker_v2` are less so.
_ALIKE = 0.82
# What lies beside a model under its name, and is no other format of it.
_COMPANIONS = (".yaml", ".yml", ".py", ".sql", ".md", ".log", ".csv", ".parquet")


def is_absent(model: ModelRules) -> bool:
    # A link that points nowhere is a fault, and not a first release.
    return model.path is not None and not (Path(model.path).exists() or Path(model.path).is_symlink())


def check_first_release(rules: Rules, candidate: ModelRules, active: ModelRules) -> None:
    """Raises where the active file is not there and something shows that there is, or was, an active model."""
    if not is_absent(active):
        return
    path = Path(str(active.path))
    # Where the path leaves what exists: at the file, or at one of its folders.
    missing = next(part for part in (path, *path.parents) if part.parent.is_dir())
    if twin := _lookalike(missing, candidate):
        doubt = f"Did you mean {twin}? For a first release, move that out of the folder."
    elif earlier := _last_contest(rules):
        doubt = f"There was one on {earlier}. Check the path; to start afresh, give the rules another `name`."
    else:
        return
    raise SkewcheckError(f"The active model, {path}, does not exist. {doubt}")


def _lookalike(path: Path, candidate: ModelRules) -> str | None:
    def likeness(other: Path) -> float:
        return SequenceMatcher(None, path.stem.casefold(), other.stem.casefold().removesuffix(".previous")).ratio()

    others = [
        other
        for other in sorted(path.parent.glob("*"))
        if str(other) != candidate.path and (other.suffix == path.suffix or other.suffix not in _COMPANIONS)
    ]
    nearest = max(others, key=likeness, default=None)
    return nearest.name if nearest and likeness(nearest) >= _ALIKE else None


def _last_contest(rules: Rules) -> str | None:
    """The newest decision on record that had an active model or made one, as its date and that model."""
    for file in sorted((rules.home / "gate").glob("*/result.json"), reverse=True):
        with suppress(SkewcheckError):
            gate = GateResult.load(file).gate
            if gate.active and (gate.active.scored or gate.promoted):
                return f"{file.parent.name}, {gate.active.name}"
    return None
