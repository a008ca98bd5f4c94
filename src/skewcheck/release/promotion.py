"""Putting the candidate's file in the active one's place. Until the last rename, the active file is only read."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.files import replacing
from skewcheck.models.files import digest_of
from skewcheck.rules.model_source import ModelRules


def is_absent(model: ModelRules) -> bool:
    # A link that points nowhere is a fault, and not a first release.
    return model.path is not None and not (Path(model.path).exists() or Path(model.path).is_symlink())


@dataclass(frozen=True)
class Promotion:
    candidate: Path
    active: Path
    candidate_digest: str | None
    active_digest: str | None

    @classmethod
    def plan(cls, candidate: ModelRules, active: ModelRules) -> "Promotion":
        """Before the models are loaded, so that what is promoted is known to be what was tested."""
        paths = []
        for role, source in (("candidate", candidate), ("active model", active)):
            if source.path is None or Path(source.path).is_dir():
                raise SkewcheckError(
                    f"--promote replaces one file with another, and the {role}, {source.describe()}, is no file. "
                    "Leave the flag out, and release when the gate exits 0."
                )
            paths.append(Path(source.path))
        new, old = paths
        if new.suffix.lower() != old.suffix.lower() and not (candidate.format and candidate.format == active.format):
            raise SkewcheckError(
                f"--promote would put {new.name} under the name {old.name}, which is that of another format. "
                "Give --active the same suffix, or give both models their `format`."
            )
        return cls(new, old, _digest(new), _digest(old))

    @property
    def previous(self) -> Path | None:
        """None if no other model is replaced: a release that is run twice must not lose the one to roll back to."""
        is_replaced = self.active_digest not in (None, self.candidate_digest)
        return self.active.with_stem(f"{self.active.stem}.previous") if is_replaced else None

    def carry_out(self) -> None:
        with replacing(self.active) as scratch:
            # First, since in a rollback the candidate is the previous file itself.
            _copy(self.candidate, scratch, self.candidate_digest, like=self.active)
            if self.previous:
                with replacing(self.previous) as kept:
                    _copy(self.active, kept, self.active_digest, like=self.active)
            if _digest(self.active) != self.active_digest:
                raise _changed(self.active)


def _copy(source: Path, target: Path, digest: str | None, like: Path) -> None:
    """With the permissions of the file that the service reads now."""
    like = like if like.exists() else source
    target.touch(0o600)
    shutil.copyfile(source, target)
    if _digest(target) != digest:
        raise _changed(source)
    if hasattr(os, "chown"):
        for owner, group in ((-1, like.stat().st_gid), (like.stat().st_uid, -1)):
            with suppress(PermissionError):
                os.chown(target, owner, group)
    # Its owner must be able to open it for the flush to disk.
    target.chmod(like.stat().st_mode | 0o600)


def _digest(path: Path) -> str | None:
    try:
        return digest_of(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SkewcheckError(f"Could not read {path}: {error.strerror}.") from error


def _changed(path: Path) -> SkewcheckError:
    return SkewcheckError(f"{path} changed while the gate ran, so nothing was promoted. Run the gate again.")
