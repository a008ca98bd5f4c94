"""The user's model, whatever its form, as one thing that scores a Polars frame."""

from collections.abc import Collection, Sequence
from pathlib import Path

from skewcheck.errors import SkewcheckError
from skewcheck.impact.models.base import Adapter, Model, ScoringError
from skewcheck.impact.models.endpoints import adapt_endpoint
from skewcheck.impact.models.files import load_file
from skewcheck.impact.models.objects import adapt_object
from skewcheck.impact.user_code import resolve
from skewcheck.rules.impact import ModelRules, Task

__all__ = ["Model", "ScoringError", "load_model"]


def load_model(
    rules: ModelRules, task: Task, columns: Collection[str], features: Sequence[str], may_quote: bool = True
) -> Model:
    """`may_quote` is false when the data has sensitive columns, which a library's errors could repeat."""
    try:
        adapter = _adapt(rules)
    except SkewcheckError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise SkewcheckError(
            f"Could not load the model {rules.describe()}: {reason}. Check that it is whole and fitted, and "
            "set its `format` if its name does not show it."
        ) from error
    return Model(adapter, rules, task, columns, features, may_quote)


def _adapt(rules: ModelRules) -> Adapter:
    if rules.url is not None:
        return adapt_endpoint(rules)
    if rules.path is not None:
        return load_file(Path(rules.path), rules)
    return adapt_object(resolve(rules.python, rules.folder, "model"), rules)
