"""What `path` returns."""

import copy
from typing import Any

import numpy as np
lazy import pandas as pd

from fastgd.data.block import Array


class Path:
    """A model fitted for each of many alphas. Every array but `cv_loss` has alpha as its first axis.

    Attributes:
        alphas: From the largest down.
        coefs, intercepts: Each alpha's `coef_` and `intercept_`.
        gaps, converged: Its `gap_` and `converged_`.
        objectives: Its penalised mean loss.
        cv_loss: Folds x alphas: the weighted mean deviance on the held-out rows. None without `cv`.

    Example:
        >>> from fastgd import LinearRegression
        >>> path = LinearRegression(l1_ratio=1).path([[-1], [0], [1]], [-3, 0, 3], alphas=[2, 1])
        >>> path.coefs.round(6), path.n_nonzero
        (array([[0. ],
               [1.5]]), array([0, 1]))
    """

    def __init__(self, template: Any, arrays: dict[str, Any]) -> None:
        """`template` is a fitted estimator with the right columns and settings, and any coefficients."""
        self._template, self._arrays = template, arrays
        self.alphas: Array = arrays["alphas"]
        self.coefs: Array = arrays["coefs"]
        self.intercepts: Array = arrays["intercepts"]
        self.gaps: Array = arrays["gaps"]
        self.converged: Array = arrays["converged"]
        self.objectives: Array = arrays["objectives"]
        self.cv_loss: Array | None = arrays["cv_loss"]

    @property
    def coef_names(self) -> list[str]:
        """A name for each entry of the last axis of `coefs`."""
        return list(self._template.coef_names_)

    @property
    def outputs(self) -> list[Any]:
        """The classes or the targets' positions that have coefficients of their own, or else just [0]."""
        n_outputs, classes = self.intercepts[0].size, getattr(self._template, "classes_", None)
        return list(range(n_outputs)) if classes is None or n_outputs == 1 else list(classes.tolist())

    @property
    def n_nonzero(self) -> Array:
        """For each alpha, the number of columns that the model uses, in any class."""
        return np.array([np.atleast_2d(coef).any(axis=0).sum() for coef in self.coefs])

    @property
    def cv_mean(self) -> Array:
        """For each alpha, the mean of `cv_loss` over the folds."""
        return np.mean(self._require_cv(), axis=0)

    @property
    def cv_error(self) -> Array:
        """The standard error of `cv_mean`; zero if there is one fold."""
        loss = self._require_cv()
        with np.errstate(invalid="ignore"):
            return np.std(loss, axis=0) / np.sqrt(max(len(loss) - 1, 1))

    @property
    def best_alpha(self) -> float:
        """The alpha with the least `cv_mean`."""
        return float(self.alphas[self.cv_mean.argmin()])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose `cv_mean` is within one standard error of the least."""
        mean = self.cv_mean
        return float(self.alphas[(mean <= mean.min() + self.cv_error[mean.argmin()]).argmax()])

    def model(self, alpha: float) -> Any:
        """The fitted estimator for one of `alphas`."""
        index = int(np.abs(self.alphas - alpha).argmin())
        if not abs(self.alphas[index] - alpha) <= 1e-6 * self.alphas[index]:
            raise ValueError(
                f"{alpha!r} is not among this path's alphas; the nearest is alphas[{index}] = "
                f"{float(self.alphas[index])!r}. For another, fit a model with that alpha."
            )
        model = copy.deepcopy(self._template)
        model.alpha = float(self.alphas[index])
        model.coef_, model.intercept_ = self.coefs[index].copy(), self.intercepts[index].copy()
        model.gap_, model.converged_ = float(self.gaps[index]), bool(self.converged[index])
        model.n_iter_, model.loss_curve_ = 1, [float(self.objectives[index])]
        model.method_ = self._arrays["methods"][index]
        if not np.isnan(parameter := float(self._arrays["parameters"][index])):
            model._family = copy.replace(model._family, parameter=parameter)
        return model

    def to_frame(self) -> pd.DataFrame:
        """A row for each alpha, with `n_nonzero`, any `cv_mean` and `cv_error`, and the coefficients.

        With several outputs there is a row for each of those as well.
        """
        n_outputs = self.intercepts[0].size
        first = {"alpha": self.alphas, "n_nonzero": self.n_nonzero}
        if self.cv_loss is not None:
            first |= {"cv_mean": self.cv_mean, "cv_error": self.cv_error}
        columns = {name: values.repeat(n_outputs) for name, values in first.items()}
        if n_outputs > 1:
            name = "class" if hasattr(self._template, "classes_") else "target"
            columns[name] = np.tile(self.outputs, len(self.alphas))
        columns["intercept"] = self.intercepts.ravel()
        coefs = pd.DataFrame(self.coefs.reshape(self.intercepts.size, -1), columns=self.coef_names)
        return pd.concat([pd.DataFrame(columns), coefs], axis=1)

    def _require_cv(self) -> Array:
        if self.cv_loss is None:
            raise AttributeError("This path was not cross-validated; call path(..., cv=5).")
        return self.cv_loss

    def __repr__(self) -> str:
        chosen = "" if self.cv_loss is None else f", best {self.best_alpha:.4g}"
        return (
            f"<Path of {type(self._template).__name__}: {len(self.alphas)} alphas from "
            f"{self.alphas[0]:.4g} to {self.alphas[-1]:.4g}{chosen}>"
        )
