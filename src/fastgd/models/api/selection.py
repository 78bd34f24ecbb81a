"""Paths of fits over alpha, and the choice among them by cross-validation."""

import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgd._native.blas import serial_blas
from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.errors import warn
from fastgd.models.api.absorbing import AS_COLUMNS
from fastgd.models.api.base import Fit, LinearModel
from fastgd.models.api.findings import warn_of
from fastgd.models.api.fitting import fit_design, used_part
from fastgd.models.api.path import Path
from fastgd.models.exact.grid import checked_grid
from fastgd.models.exact.path import PathFit
from fastgd.models.exact.staged_paths import prepare_path
from fastgd.models.problem.design import Design
from fastgd.models.problem.folds import Folds
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings

N_ALPHAS = 100
MOST_DEPTH = 3
STILL_FALLING = 0.99  # the ratio of the held-out loss at the last alpha to that a tenth of the grid before


class SelectionMixin(LinearModel):
    """The estimators' methods that fit many penalties."""

    alpha_: float
    _path_: dict[str, Any]

    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        alphas: Any = N_ALPHAS,
        cv: Any = None,
        groups: Any = None,
    ) -> Path:
        """Fit the model for many alphas, with its other settings as they are. The estimator is not changed.

        Args:
            X, y, sample_weight, offset: As for `fit`.
            alphas: Positive numbers, or how many to space evenly on a log scale. For an L1 penalty the
                first is the least that holds every coefficient at zero.
            cv: To cross-validate: a number of folds, a scikit-learn splitter, or a list of (train, test).
            groups: A label for each row, or a column's name. With a number of folds, no group is split.
        """
        grid = checked_grid(alphas)
        if groups is not None and cv is None:
            raise ValueError("groups has no use without cv; give cv=5, or a splitter.")
        model = self._unfitted_copy()
        model.alpha = 1.0
        settings = Settings.of(model)
        settings.require_exact_solver("path")
        source = model._open_first(X, y, sample_weight, offset, settings, clusters=groups)
        if source.schema.absorbed:
            raise ValueError(f"A path cannot absorb effects. {AS_COLUMNS}")
        design = model._for_path(model._design(source, settings), settings, grid)
        fit = model._fit_path(design, settings, grid, cv, deepens=False)
        warn_of(copy.replace(fit.solutions[0], trouble=None), source.schema)
        model._keep(Fit(design, fit.solutions[0]), None)
        return Path(model, model._arrays(fit, source.schema))

    @property
    def path_(self) -> Path:
        """The cross-validated path from which `alpha_` was chosen."""
        if "_path_" not in vars(self):
            raise AttributeError("path_ exists after a fit with alpha='cv' or 'cv1se'.")
        template = copy.copy(self)
        del template._path_, template.alpha_
        return Path(template, self._path_)

    def _solve(self, design: Design, settings: Settings) -> Fit:
        if settings.selection is None:
            return super()._solve(design, settings)
        if self.cv is None:
            raise ValueError(f"alpha={self.alpha!r} needs cv: a number of folds, or a splitter.")
        design = self._for_path(design, settings, N_ALPHAS)
        fit = self._fit_path(design, settings, N_ALPHAS, self.cv, deepens=True)
        arrays = self._arrays(fit, design.source.schema)
        path = Path(self, arrays)
        alpha = path.best_alpha if settings.selection == "cv" else path.alpha_1se
        warm = fit.raw[fit.alphas.tolist().index(alpha)]
        solution = fit_design(design, copy.replace(settings, alpha=alpha, selection=None), warm, False)
        return Fit(design, solution, {"alpha_": alpha, "_path_": arrays})

    def _for_path(self, design: Design, settings: Settings, grid: int | Array) -> Design:
        """With any parameter of the family settled, so that the losses at all alphas can be compared."""
        return design

    def _fit_path(
        self, design: Design, settings: Settings, grid: int | Array, cv: Any, *, deepens: bool
    ) -> PathFit:
        """`deepens` starts again with smaller alphas if the best seems to lie beyond the last."""
        part, columns = used_part(design, settings)
        with serial_blas(design.n_rows, design.size):
            folds = None if cv is None else Folds(part, cv)
            prepared = prepare_path(part, settings, folds, partial(fit_design, verbose=False))
            for depth in range(1, MOST_DEPTH + 1):
                alphas = prepared.grid(grid, depth) if isinstance(grid, int) else grid
                n_fits = len(alphas) * (1 + len(folds or ()))
                with Progress(self.verbose, design.n_rows, "fit", n_fits) as progress:
                    fit = prepared.fit(alphas, progress.advance)
                if not (deepens and fit.cv_loss is not None and _is_still_falling(fit.cv_loss.mean(axis=0))):
                    break
        if fit.trouble:
            message = f"{len(fit.trouble)} of the path's {n_fits} fits did not converge. Of the first: "
            warn(message + fit.trouble[0], ConvergenceWarning)
        if columns is not None:
            fit.raw, used = np.zeros((*fit.raw.shape[:2], design.layout.n_columns + 1)), fit.raw
            for whole, raw, solution in zip(fit.raw, used, fit.solutions, strict=True):
                output, column = raw.nonzero()
                whole[output, columns[column]] = raw[output, column]
                solution.raw = whole
        return fit

    def _arrays(self, fit: PathFit, schema: Schema) -> dict[str, Any]:
        """A path's stored form."""
        raw = fit.raw if self._has_labels or schema.n_targets is not None else fit.raw[:, 0]
        return {
            "alphas": fit.alphas,
            "coefs": raw[..., :-1] if schema.order is None else raw.take(schema.order, axis=-1),
            "intercepts": raw[..., -1].copy(),
            "gaps": np.array([solution.gap for solution in fit.solutions]),
            "converged": np.array([solution.converged for solution in fit.solutions]),
            "objectives": np.array([solution.loss_curve[-1] for solution in fit.solutions]),
            "parameters": np.array([solution.parameter for solution in fit.solutions]),
            "methods": [solution.method for solution in fit.solutions],
            "cv_loss": fit.cv_loss,
        }

    def _unfitted_copy(self) -> SelectionMixin:
        """Unlike scikit-learn's `clone`, it takes a generator of folds."""
        return type(self)(**self.get_params(deep=False))


def _is_still_falling(loss: Array) -> bool:
    return bool(loss.argmin() == len(loss) - 1 and loss[-1] < STILL_FALLING * loss[-1 - len(loss) // 10])
