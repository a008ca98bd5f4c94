"""Loads the user's model, whatever its form, as one thing that scores a Polars frame."""

from skewcheck.models.adapter import ScoringError
from skewcheck.models.model import LoadedModel, Model, load_model

__all__ = ["LoadedModel", "Model", "ScoringError", "load_model"]
