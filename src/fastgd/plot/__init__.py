"""Pictures of runs and of fitted models. Needs the `plot` extra.

Each function draws on `ax`, or on a new figure without one, and returns the axes.
"""

from fastgd.plot.contours import paths
from fastgd.plot.effects import effect
from fastgd.plot.intervals import coefficients
from fastgd.plot.losses import learning_rates, loss_curves
from fastgd.plot.regularization import cross_validation, regularization_path

__all__ = [
    "coefficients",
    "cross_validation",
    "effect",
    "learning_rates",
    "loss_curves",
    "paths",
    "regularization_path",
]
