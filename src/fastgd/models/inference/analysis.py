"""Standard errors for a fitted model, and the checks that they would mean something."""

import math
from copy import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from fastgd._native.blas import serial_blas
from fastgd.data.block import Array
from fastgd.models.api.estimators import LinearRegression
from fastgd.models.exact.curvature.costs import LARGEST_HESSIAN
from fastgd.models.inference.information import Information, Totals, sum_block
from fastgd.models.inference.likelihoods import log_likelihood, null_deviance
from fastgd.models.inference.sandwich import cluster_scatter, row_scatter
from fastgd.models.inference.summary import Summary
from fastgd.models.problem.column_stats import ColumnStats, column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.settings import Settings
from fastgd.models.problem.unknowns import Unknowns
from fastgd.solvers.factorisation import EPSILON

if TYPE_CHECKING:
    from fastgd.models.api.base import LinearModel

COVARIANCES = ("classical", "HC0", "HC1", "cluster")
FARTHEST = 0.1  # from the optimum, in standard errors

SAME_DATA = "Pass the X, y, sample_weight and offset that the model was fitted to"
REFIT = "refit with solver='auto' and the default tol and max_iter (warm_start=True starts from this fit)"
PENALISED_NOTE = (
    "These are sandwich-form errors of the L2-penalised estimator. It is biased towards zero, so tests and "
    "intervals are about its own mean. Degrees of freedom are effective ones."
)
SEPARATED_NOTE = "An infinite standard error marks a coefficient that predicts some outcomes perfectly."
COLLINEAR_NOTE = "A standard error of nan marks a coefficient that is collinear with others."


def summarise(model: LinearModel, design: Design, settings: Settings, cov: str, level: float) -> Summary:
    """The summary of a fitted model on `design`, which must hold the data that it was fitted to."""
    _check_request(model, design, settings, cov, level)
    design = design.with_kernel(replace(design.kernel, expected=cov == "classical"))
    with serial_blas(design.n_rows, design.size):
        stats = column_stats(design, pilot_rows(design), settings.alpha)
        return _Analysis(model, stats, settings).summary(cov, float(level))


def _check_request(model: LinearModel, design: Design, settings: Settings, cov: str, level: float) -> None:
    if cov not in COVARIANCES:
        raise ValueError(f"cov must be one of {', '.join(COVARIANCES)}; got {cov!r}.")
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    if settings.has_l1:
        raise ValueError(
            "Standard errors are not valid under an L1 penalty, which chose the columns from these data. "
            "Refit the chosen columns with alpha=0 on other rows, or use l1_ratio=0."
        )
    n_unknowns = max(design.shape[0] - 1, 1) * design.shape[1]
    if n_unknowns > LARGEST_HESSIAN:
        raise ValueError(
            f"The covariance of {n_unknowns:,} coefficients is too large; the limit is {LARGEST_HESSIAN:,}. "
            "Use fewer columns or classes, or merge rare levels."
        )
    if design.family != model._family:
        raise ValueError("The family has changed since the fit; call fit again.")
    if not model.converged_:
        raise ValueError(f"The fit did not converge, so standard errors would not be valid; {REFIT}.")
    if cov == "classical" and design.kernel.class_weight is not None:
        raise ValueError(
            "Classical errors would count class weights as more rows. Use cov='HC1' or cov='cluster'."
        )


class _Analysis:
    """The first pass over the data, and what follows from it. Vectors are in scaled coordinates."""

    def __init__(self, model: LinearModel, stats: ColumnStats, settings: Settings) -> None:
        self.model, self.stats, self.settings = model, stats, settings
        self.design = design = stats.design
        layout = design.layout
        self.unknowns = Unknowns(design.shape, 0 if design.shape[0] > 1 else None)
        self.raw = model._raw()
        self.coef = layout.from_raw(self.raw)
        schema = design.source.schema
        order = np.arange(schema.n_columns) if schema.order is None else schema.order
        self.order = np.concatenate([[-1], order]) if layout.has_intercept else order
        self.null_predictor = float(layout.to_raw(stats.null)[0, -1]) if layout.has_intercept else 0.0

    def summary(self, cov: str, level: float) -> Summary:
        design, family, block = self.design, self.design.family, self.stats.sample.block
        if (cov == "cluster") != (block.clusters is not None):
            raise ValueError("cov='cluster' and clusters= go together; give both or neither.")
        totals = self._totals()
        sums, response = totals.sums, totals.response
        l2 = sums.weight * Penalty.on_raw_coefficients(design.layout, self.settings.alpha, 0.0).l2
        information = Information(self.stats, self.unknowns, self.coef, sums, l2)

        df_resid = response.n_obs - information.rank
        if df_resid <= 0 and (family.estimates_dispersion or cov != "classical"):
            raise ValueError(
                f"{response.n_obs:g} observations leave no degrees of freedom beside {information.rank:g} "
                "coefficients. Use more rows or fewer columns; weights count as repeats of their rows, so "
                "scale relative weights to a mean of 1."
            )
        dispersion = totals.pearson / df_resid if family.estimates_dispersion else 1.0
        gradient = self.unknowns.restrict((sums.gradient + l2 * self.coef).ravel()) @ information.root
        self._check_optimal(float(gradient @ gradient), dispersion, information)

        middle, n_clusters = self._middle(cov, totals, information, dispersion)
        root = self._reported(self._to_raw(information.root.T))
        covariance = dispersion * (root.T @ root) if middle is None else root.T @ middle @ root
        std_errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
        separated = self._reported(self._separated(information, information.root @ gradient, sums.loss))[0]
        collinear = self._reported(self._collinear(information))[0]
        std_errors[separated], std_errors[collinear] = np.inf, np.nan
        covariance[separated | collinear] = covariance[:, separated | collinear] = np.nan

        deviance, df_test = 2 * max(sums.loss, 0.0), df_resid if n_clusters is None else n_clusters - 1
        contrasts = self.raw if len(self.raw) == 1 else self.raw[1:] - self.raw[0]
        notes = {PENALISED_NOTE: l2.any(), SEPARATED_NOTE: separated.any(), COLLINEAR_NOTE: collinear.any()}
        return Summary(
            title=self._title(),
            names=self._names(),
            params=self._reported(contrasts[None])[0],
            cov=(covariance + covariance.T) / 2,
            std_errors=std_errors,
            cov_type=cov,
            level=level,
            df_test=df_test if isinstance(self.model, LinearRegression) else None,
            n_obs=response.n_obs,
            n_clusters=n_clusters,
            rank=information.rank,
            df_model=information.rank - len(contrasts) * design.layout.has_intercept,
            deviance=deviance,
            null_deviance=null_deviance(
                design, self.settings, response, sums.weight, self.null_predictor, block.offset is not None
            ),
            loglike=log_likelihood(design, response, sums.weight, deviance, dispersion),
            dispersion=dispersion,
            notes=[note for note, applies in notes.items() if applies],
        )

    def _totals(self) -> Totals:
        function = partial(sum_block, self.design.kernel, self.coef, self.unknowns.pairs, self.null_predictor)
        totals = self.design.reduce_blocks(function)
        if not (math.isfinite(totals.sums.loss) and np.isfinite(totals.sums.gradient).all()):
            self.design.raise_if_not_finite()
            raise ValueError(f"The model's loss on these data is not finite. {SAME_DATA}.")
        if totals.n_certain:
            raise ValueError(
                f"The fitted probability is 1 in {totals.n_certain} rows, on the edge of the "
                "log link's range, where standard errors are not valid. Use link='logit', or for ratios "
                f"family='poisson' with cov='HC0'. If these are other data: {SAME_DATA}."
            )
        return totals

    def _check_optimal(self, decrement: float, dispersion: float, information: Information) -> None:
        """Newton's decrement over the dispersion is the squared distance to go, in standard errors."""
        if decrement <= FARTHEST**2 * dispersion:
            return
        layout, max_abs = self.design.layout, self.stats.max_abs
        # A perfect fit has no dispersion, and is as far from its optimum as rounding the predictors puts it.
        largest = max_abs / layout.coordinate_scale
        largest[: layout.intercept.start] += np.abs(layout.shift[: layout.intercept.start])
        predictor = (np.abs(self.raw[:, layout.columns]) @ largest).max()
        rounding = 16 * EPSILON * predictor + (0 if self.design.family.is_quadratic else 1e-9)
        curvature = (information.diagonal.reshape(-1, layout.n_coordinates) / max_abs**2).max()
        if decrement <= FARTHEST**2 * dispersion + curvature * rounding**2:
            return
        distance = math.sqrt(decrement / dispersion) if dispersion else math.inf
        raise ValueError(
            f"The coefficients are {distance:.2g} standard errors from the optimum for these data, so "
            f"the errors would not be valid. {SAME_DATA}; if you did, {REFIT}."
        )

    def _middle(
        self, cov: str, totals: Totals, information: Information, dispersion: float
    ) -> tuple[Array | None, int | None]:
        """M in the covariance R M R', or None for the dispersion times I; and the number of clusters."""
        n_obs, df_resid = totals.response.n_obs, totals.response.n_obs - information.rank
        if cov == "classical":
            return None if information.of_data is None else dispersion * information.of_data, None
        if cov != "cluster":
            repeat = not totals.response.n_proportions
            scatter = row_scatter(self.design, self.coef, self.unknowns, information, weights_repeat=repeat)
            return scatter * (n_obs / df_resid if cov == "HC1" else 1), None
        scatter, n_clusters = cluster_scatter(self.design, self.coef, information)
        if n_clusters < 2:
            raise ValueError("cov='cluster' needs at least two clusters, but every row is in the same one.")
        return scatter * (n_clusters / (n_clusters - 1) * (n_obs - 1) / df_resid), n_clusters

    def _separated(self, information: Information, step: Array, loss: float) -> Array:
        """A mask over raw coefficients. The Newton `step` points to where separation leads."""
        layout, mask = self.design.layout, self._mask()
        if len(self.model._separated):
            mask[..., self.model._separated] = True
            # The fit names the intercept of centred columns, which need not be the user's.
            moved = _moved(layout, step.reshape(-1, layout.n_coordinates), self.stats.max_abs, 1e-4)
            mask[..., -1] = moved[-1]
            mask |= loss < 1e-3 and self.design.family.name in ("binomial", "multinomial")  # every row is
            mask |= self._flat(information)
        return mask

    def _collinear(self, information: Information) -> Array:
        layout, mask = self.design.layout, self._mask()
        mask[..., layout.columns[information.null_space.zero_columns]] = True
        for direction in information.null_space.basis.T:
            mask |= _moved(layout, direction[None], self.stats.max_abs, 1e-9)
        return mask if len(self.model._separated) else mask | self._flat(information)

    def _flat(self, information: Information) -> Array:
        layout, mask = self.design.layout, self._mask()
        for direction in information.flat:
            mask |= _moved(layout, direction.reshape(-1, layout.n_coordinates), self.stats.max_abs, 1e-4)
        return mask

    def _mask(self) -> Array:
        return np.zeros((1, len(self.unknowns.outputs), self.raw.shape[1]), bool)

    def _to_raw(self, vectors: Array) -> Array:
        """From rows over the unknowns to rows x outputs x raw coefficients."""
        shape = len(vectors), len(self.unknowns.outputs), self.raw.shape[1]
        return self.design.layout.to_raw(vectors).reshape(shape)

    def _reported(self, raw: Array) -> Array:
        """From rows x outputs x raw coefficients to rows in the order of the table."""
        return raw.take(self.order, axis=2).reshape(len(raw), raw.shape[1] * len(self.order))

    def _names(self) -> list[str]:
        names = ["intercept"] * self.design.layout.has_intercept + self.model.coef_names_
        classes = self.design.source.schema.classes
        if classes is None or len(classes) == 2:
            return names
        return [f"{label}: {name}" for label in classes[1:] for name in names]

    def _title(self) -> str:
        family, classes = self.design.family, self.design.source.schema.classes
        title = f"{type(self.model).__name__}: {family.name} family, {family.link} link"
        if classes is None:
            return title
        return f"{title}; {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}"


def _moved(layout: Layout, direction: Array, max_abs: Array, least: float) -> Array:
    """The raw coefficients that have more than the `least` share in a direction (outputs x coordinates)."""
    size = np.abs(direction) * max_abs
    direction = np.where(size > least * size.max(), direction, 0)
    raw = np.abs(layout.to_raw(direction))
    # The intercept is a sum over the shifts of centred columns, which may cancel.
    terms = np.abs(direction[:, : layout.n_dense]) @ np.abs(layout.scale * layout.shift)
    raw[:, -1] *= raw[:, -1] > max(least, 1e-7) * terms
    return raw.max(axis=0) > 0
