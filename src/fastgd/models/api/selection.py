"""Paths of fits over alpha, and the choice among them by cross-validation."""

from fastgd.models.api.base import LinearModel


class SelectionMixin(LinearModel):
    """The estimators' methods that fit many penalties."""
