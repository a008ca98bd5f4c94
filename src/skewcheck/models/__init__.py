"""The user's model, whatever its form, as one thing that scores a Polars frame."""

from collections.abc import Collection, Sequence
from pathlib import Path

from skewcheck.common.errors import SkewcheckError
from skewcheck.common.user_code import UserCodeError, quote_of, resolve, running_user_code
from skewcheck.models.base import Adapter, Model, ScoringError
from skewcheck.models.endpoints import adapt_endpoint
from skewcheck.models.files import as_input, load_file, model_file
from skewcheck.models.objects import adapt_object
from skewcheck.rules.impact import Task
from skewcheck.rules.model_source import ModelRules

__all__ = ["Model", "ScoringError", "load_model"]


def load_model(
    rules: ModelRules, task: Task, columns: Collection[str], features: Sequence[str], may_quote: bool = True
) -> Model:
    """`may_quote` is false when the rules hide values, which a library's errors could repeat."""
    try:
        file = model_file(Path(rules.path)) if rules.path is not None else None
        files = [as_input(file)] if file else []
        with running_user_code():
            adapter = _adapt(rules, file)
    except SkewcheckError:
        raise
    except Exception as error:
        quote = quote_of(error)
        raise UserCodeError(
            f"Could not load the model {rules.describe()}{quote}. Check that it is whole and fitted, and "
            "set its `format` if its name does not show it.",
            quote,
        ) from error
    return Model(adapter, rules, task, columns, features, may_quote, files)


def _adapt(rules: ModelRules, file: Path | None) -> Adapter:
    if rules.url is not None:
        return adapt_endpoint(rules)
    if file:
        return load_file(file, rules)
    return adapt_object(resolve(rules.python, rules.folder, "model"), rules)
