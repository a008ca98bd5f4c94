"""Loads the user's model, whatever its form, as one thing that scores a Polars frame."""

from skewcheck.models.adapter import ScoringError, as_text
from skewcheck.models.model import LoadedModel, Model, load_model

__all__ = ["LoadedModel", "Model", "ScoringError", "as_text", "load_model"]
