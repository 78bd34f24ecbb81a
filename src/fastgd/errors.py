"""The errors and warnings that are fastgd's own."""

import os
import warnings
from collections.abc import Sequence


class DivergenceError(ArithmeticError):
    """Training blew up, which almost always means that the learning rate is too large.

    Attributes:
        loss_curve: The objective after each epoch or iteration up to then.
    """

    def __init__(self, message: str, loss_curve: Sequence[float] = ()) -> None:
        super().__init__(message)
        self.loss_curve = list(loss_curve)


class SeparationWarning(UserWarning):
    """Some columns predict outcomes perfectly, so their best coefficients are infinite."""


class CollinearityWarning(UserWarning):
    """Some columns are combinations of others, so the data do not determine their coefficients."""


class CovarianceWarning(UserWarning):
    """The data cannot support the sandwich covariance that was asked for, so part of it was changed."""


def warn(message: str, category: type[Warning]) -> None:
    """Raise a warning that points at the user's line, however deep in fastgd it arises."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
