"""Generalised linear models: the estimators, and the objective that they hand to the solvers."""

from fastgd.models.api.estimators import GLM, LinearRegression, LogisticRegression

__all__ = ["GLM", "LinearRegression", "LogisticRegression"]
