"""Minimising the user's own function."""

from .gradient_check import GradientCheck, check_gradient
from .likelihood import LikelihoodFit, mle
from .minimizer import minimize
from .scipy_adapter import scipy_method

__all__ = ["GradientCheck", "LikelihoodFit", "check_gradient", "minimize", "mle", "scipy_method"]
