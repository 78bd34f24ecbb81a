"""Generalised linear models: the estimators, and the objective that they hand to the solvers."""

from fastgd.models.api.estimators import GLM, LinearRegression, LogisticRegression
from fastgd.models.api.margin import LinearSVC
from fastgd.models.api.robust import HuberRegressor, QuantileRegressor

__all__ = [
    "GLM",
    "HuberRegressor",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "QuantileRegressor",
]
