"""The fits that are made of several fits of a plain loss."""

from collections.abc import Callable
from functools import partial

from fastgd._native.blas import serial_blas
from fastgd.data.block import Array
from fastgd.models.exact.huber_scale import fit_huber
from fastgd.models.exact.independent import fit_independent
from fastgd.models.exact.quantile.fit import fit_quantile
from fastgd.models.first_order.piecewise import descend_on_quantile
from fastgd.models.problem.design import Design
from fastgd.models.problem.piecewise import Huber, Quantile
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import MINI_BATCH_SOLVERS, Settings, Solution


def fit_in_stages(
    design: Design, settings: Settings, warm: Array | None, verbose: bool | str, fit: Callable[..., Solution]
) -> Solution:
    """`fit` takes the first four arguments, for a plain loss."""
    with serial_blas(design.n_rows, design.shape[1]):
        if isinstance(design.family, Huber):
            return fit_huber(design, settings, warm, partial(fit, verbose=verbose))
        if not isinstance(design.family, Quantile):
            return fit_independent(design, settings, warm, partial(fit, verbose=verbose))
        if settings.solver in ("gd", *MINI_BATCH_SOLVERS):
            return descend_on_quantile(design, settings, warm, partial(fit, verbose=verbose))
        with Progress(verbose, design.n_rows, "step", settings.max_iter) as progress:
            return fit_quantile(design, settings, warm, progress, partial(fit, verbose=False))
