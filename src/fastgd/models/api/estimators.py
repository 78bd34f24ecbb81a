"""The estimators."""

from collections.abc import Mapping
from copy import replace
from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastgd.data import Block, Schema, Source
from fastgd.data.block import Array
from fastgd.models.api.base import Fit
from fastgd.models.api.fitting import fit_design
from fastgd.models.api.parameters import with_parameters
from fastgd.models.api.scores import accuracy, deviance_explained, mean_r2
from fastgd.models.api.selection import SelectionMixin
from fastgd.models.api.statistics import StatisticsMixin
from fastgd.models.exact.dispersion import fit_dispersion, with_pilot_dispersion
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import GAUSSIAN, Family, class_family, named_family
from fastgd.models.problem.piecewise import Targets
from fastgd.models.problem.settings import Settings

MOST_CLASSES = 10_000

_refit = partial(fit_design, verbose=False)


class Estimator(StatisticsMixin, SelectionMixin):
    """Every method that the estimators share. A subclass names its loss in `_family_for`."""


class _Regressor(RegressorMixin, Estimator):
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Take one epoch of mini-batch steps on these rows, going on from where the last call ended."""
        return self._partial_fit(X, y, sample_weight, offset)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The fitted value of each row: the mean of y, or the quantile that was asked for."""
        return self._predict("mean", X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the deviance that the model explains; for least squares, R²."""
        return deviance_explained(self._predictor("predictor", X), self._open(X, y, sample_weight, offset))


@with_parameters
class LinearRegression(_Regressor):
    """Least squares, ridge, lasso and elastic net.

    Minimises sum(w * (y - X @ coef - intercept)² / 2) / sum(w)
    + alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|²). Columns need no scaling. y may have a
    column for each of several targets.

    Args:
        formula: The model in terms of a table's columns, such as "y ~ bs(x, df=5) + a * b | firm". It is code
            that runs.
        absorb: Names of factors to absorb as fixed effects, like those after a formula's bar.
        categorical: Names or positions of columns of numbers or dates to take as categories, as text is.
        missing: "raise" refuses missing values, "drop" leaves their rows out, and "indicate" fills them in
            and adds a coefficient that marks them.
        alpha: The strength of the penalty; or "cv" or "cv1se" to choose it by cross-validation, which sets
            `alpha_` and `path_`.
        l1_ratio: The penalty's share that is L1: 0 for ridge, 1 for the lasso.
        cv: The folds for alpha="cv": a number, a scikit-learn splitter, or a list of (train, test) indices.
        standardize: Whether to penalise each coefficient per standard deviation of its column.
        penalty_factor: A factor of each column's penalty, as a list or a dict by name; 0 for no penalty.
        bounds: (low, high) for every coefficient, or a list or dict of those; None is no limit.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        solver: "auto", "newton" (or "irls"), "lbfgs", full-batch "gd", or one of the mini-batch solvers
            "sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam" and "adamw".
        lr: For "gd" and the mini-batch solvers: "auto", a number, or a function of the step count.
        batch_size: Rows in each mini-batch step; 1 is stochastic descent.
        max_iter: The most iterations, or epochs for a mini-batch solver.
        tol: Stop when the objective is within this share of its optimum. 0 runs `max_iter`.
        precondition: Whether to scale, centre and decorrelate the columns internally, and to start near the
            optimum. With this and `shuffle` off, the iterates are the textbook's, from zero.
        shuffle: Whether mini-batch solvers visit the rows in a new order in each epoch.
        solver_options: The solver's own settings, such as {"betas": (0.9, 0.99)} or {"memory": 20}.
        warm_start: Whether `fit` starts from the last fit's coefficients.
        random_state: The seed of the shuffle.
        n_threads: None for every core. The result does not depend on it.
        verbose: Whether to show a progress bar; "auto" does in a terminal or notebook, after two seconds.

    Attributes:
        coef_, intercept_, coef_names_: The coefficients, in scikit-learn's shapes, and their names.
        fixed_effects_, n_singletons_, n_separated_: With absorbed effects: each level's, and the rows left
            out because they were alone in a level or were predicted perfectly.
        n_iter_, converged_, loss_curve_: How the fit went; the curve has the objective after each iteration.
        gap_: A bound on how far the objective is above its optimum, as a share of that; NaN if there is none.
        method_: The method that ran.
        n_dropped_: How many rows were left out for missing values.

    Example:
        >>> model = LinearRegression().fit([[0], [500], [1000]], [1, 1001, 2001])
        >>> model.coef_.round(6), round(model.intercept_, 6)
        (array([2.]), 1.0)
    """

    __module__ = "fastgd"  # the name that stored models refer to
    _is_least_squares = True

    _takes_several_targets = True

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R², or for several targets the mean of theirs."""
        self._require_fit()
        if self._schema.n_targets is None:
            return super().score(X, y, sample_weight, offset)
        return mean_r2(self._predictor("predictor", X), self._open(X, y, sample_weight, offset))

    def _family_for(self, schema: Schema) -> Family:
        return GAUSSIAN if schema.n_targets is None else Targets(n_outputs=schema.n_targets)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@with_parameters
class GLM(_Regressor):
    """A generalised linear model, whose loss is half the unit deviance.

    Args:
        family: "gaussian", "binomial" (y is a proportion, with the trials as weights), "poisson", "gamma",
            "tweedie" or "negative_binomial".
        link: None for the family's usual one: identity, logit, and log for the rest. Gaussian also has "log";
            binomial "probit", "cloglog" and "log"; gamma "inverse".
        power: Tweedie's, whose variance is proportional to mean ** power. None for 1.5.
        dispersion: The negative binomial's, whose variance is mean + dispersion * mean². None estimates it by
            maximum likelihood.

    The other parameters and the attributes are `LinearRegression`'s, with the negative binomial's
    `dispersion_` as well.

    Example:
        >>> model = GLM(family="poisson").fit([[0], [0], [1], [1]], [1, 3, 5, 7])
        >>> model.predict([[0], [1]]).round(6)
        array([2., 6.])
    """

    __module__ = "fastgd"

    family: str = field(default="gaussian", kw_only=False)
    link: str | None = field(default=None, kw_only=False)
    power: float | None = None
    dispersion: float | None = None

    def _family_for(self, schema: Schema) -> Family:
        return named_family(self.family, self.link, self.power, self.dispersion)

    @property
    def _estimates_parameter(self) -> bool:
        return self.family == "negative_binomial" and self.dispersion is None

    def _solve(self, design: Design, settings: Settings) -> Fit:
        solve = super()._solve
        if not self._estimates_parameter:
            return solve(design, settings)
        fit = solve(
            design if settings.selection else with_pilot_dispersion(design, settings, _refit), settings
        )
        # A penalty that was chosen from the data stays as it is while the dispersion settles.
        settings = replace(settings, alpha=fit.attributes.get("alpha_", settings.alpha))
        fit.design, fit.solution = fit_dispersion(fit.design, settings, fit.solution, _refit)
        return fit

    def _for_path(self, design: Design, settings: Settings, grid: int | Array) -> Design:
        if not self._estimates_parameter:
            return design
        coarse = self._fit_path(
            design, settings, min(grid, 5) if isinstance(grid, int) else grid[-1:], None, deepens=False
        )
        weakest = replace(settings, alpha=float(coarse.alphas[-1]), selection=None)
        return fit_dispersion(design, weakest, coarse.solutions[-1], _refit)[0]

    def _partial_fit(self, *arguments: Any, **options: Any) -> Self:
        if self._estimates_parameter:
            raise ValueError(
                "Estimating the negative binomial's dispersion needs all the rows at once. Give partial_fit "
                "one as dispersion=, such as the dispersion_ of a fit to some of the rows."
            )
        return super()._partial_fit(*arguments, **options)

    @property
    def dispersion_(self) -> float:
        """The negative binomial's, as given or estimated. It is 1 / theta in R."""
        self._require_fit()
        if self._family.name != "negative_binomial":
            raise AttributeError("Only the negative binomial has dispersion_; see summary().dispersion.")
        return self._family.parameter

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@with_parameters
class _Classifier(ClassifierMixin, Estimator):
    _has_labels = True

    class_weight: Mapping[Any, float] | str | None = None

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Take one epoch of mini-batch steps on these rows, going on from where the last call ended.

        The first call must give `classes`, unless its own y holds them all.
        """
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} needs all the rows at once; give a dict instead."
            )
        return self._partial_fit(X, y, sample_weight, offset, classes)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The linear predictor for the second class (logistic log-odds); for more classes, one for each."""
        return self._predict("predictor", X, offset)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest label of each row."""
        return self._predict("label", X, offset)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows whose label is predicted."""
        predictor = self._predictor("label", X)
        return accuracy(predictor, self._open(X, y, sample_weight, offset, other_labels=True))

    def _count_classes(self, schema: Schema) -> int:
        assert schema.classes is not None
        n_classes = len(schema.classes)
        if n_classes < 2:
            raise ValueError(
                f"y holds only one class, {schema.classes.tolist()[0]!r}, and a classifier needs two. "
                "For a stream, name them all in partial_fit(classes=...)."
            )
        if n_classes > MOST_CLASSES:
            raise ValueError(
                f"y holds {n_classes} classes, and the limit is {MOST_CLASSES}. If y is a quantity, use "
                "LinearRegression or GLM."
            )
        return n_classes

    def _class_weight_for(self, source: Source) -> Array | None:
        given, classes = self.class_weight, source.schema.classes
        assert classes is not None
        if given is None:
            return None
        if isinstance(given, str) and given == "balanced":
            totals = source.reduce(partial(_class_totals, len(classes)))
            return totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        if not isinstance(given, Mapping):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {given!r}.")
        labels = classes.tolist()
        # A fold may lack a class; but a stray key beside a class with no weight is a misspelling.
        if (stray := set(given) - set(labels)) and set(labels) - set(given):
            raise ValueError(f"class_weight names {stray.pop()!r}, which is not among the classes {labels}.")
        weights = np.array([given.get(label, 1) for label in labels], np.float64)
        if not (np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError(f"class_weight must be finite and not negative; got {given!r}.")
        return weights


@with_parameters
class LogisticRegression(_Classifier):
    """Logistic regression for two classes, and softmax regression for more. Labels may be of any type.

    Args:
        class_weight: A dict from label to weight, or "balanced" to give each class the same total weight.

    The other parameters and the attributes are `LinearRegression`'s, with `classes_` as well. scikit-learn's
    `C` is 1 / (alpha * the sum of the weights).

    Example:
        >>> model = LogisticRegression().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
        >>> model.predict_proba([[0]]).round(3)
        array([[0.667, 0.333]])
    """

    __module__ = "fastgd"

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probability of each of `classes_`, for each row."""
        self._require_fit()
        return self._predict("mean" if self._family.n_outputs > 1 else "probabilities", X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`."""
        return self._predict("log_probabilities", X, offset)

    def _family_for(self, schema: Schema) -> Family:
        return class_family(self._count_classes(schema))


def _class_totals(n_classes: int, block: Block) -> Array:
    assert block.y is not None
    return np.bincount(block.y.astype(np.intp), block.weight, n_classes)
