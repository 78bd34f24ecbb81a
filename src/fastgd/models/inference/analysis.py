"""Puts a fitted model's summary together."""

import math
from typing import Any

import numpy as np

from fastgd._native._fastgd import get_threads
from fastgd._native.blas import serial_blas
from fastgd.data.block import Array
from fastgd.errors import CovarianceWarning, warn
from fastgd.models.exact.absorbed.within import Within
from fastgd.models.inference.algebra import THREADS
from fastgd.models.inference.first_pass import FirstPass
from fastgd.models.inference.fitted import Fitted, Request
from fastgd.models.inference.likelihoods import log_likelihood, null_deviance
from fastgd.models.inference.standard_errors import REPAIR_NOTE, ErrorAnalysis, Errors
from fastgd.models.inference.summary import Summary
from fastgd.models.inference.undetermined import separated_and_collinear

PENALISED_NOTE = (
    "These are sandwich-form errors of the L2-penalised estimator. It is biased towards zero, so tests and "
    "intervals are about its own mean. Degrees of freedom are effective ones."
)
SEPARATED_NOTE = "An infinite standard error marks a coefficient that predicts some outcomes perfectly."
COLLINEAR_NOTE = "A standard error of nan marks a coefficient that is collinear with others."


def summarise(fitted: Fitted, request: Request) -> Summary:
    if fitted.settings.has_l1:
        raise ValueError(
            "Standard errors are not valid under an L1 penalty, which chose the columns from these data. "
            "Refit the chosen columns with alpha=0 on other rows, or use l1_ratio=0."
        )
    if not request.is_sandwich and fitted.design.kernel.class_weight is not None:
        raise ValueError(
            "Classical errors would count class weights as more rows. Use cov='HC1' or cov='cluster'."
        )
    n_threads = fitted.settings.n_threads or get_threads()
    with serial_blas(fitted.design.n_rows, fitted.design.size), THREADS.set(n_threads):
        first = FirstPass(fitted, request)
        return _summary(first, ErrorAnalysis(first).errors())


def _summary(first: FirstPass, errors: Errors) -> Summary:
    fitted, request, arrangement, absorbed = first.fitted, first.request, first.arrangement, first.absorbed
    separated, collinear = separated_and_collinear(
        first.stats, first.information, arrangement, fitted.separated, first.step, first.totals.sums.loss
    )
    if absorbed:  # without the rows that it separates, a column is redundant
        collinear &= ~separated
    names, unseen = arrangement.names(), errors.unseen & ~(separated | collinear)
    std_errors = np.sqrt(np.maximum(errors.variances, 0))
    std_errors[separated], std_errors[collinear | unseen] = np.inf, np.nan

    notes = {
        PENALISED_NOTE: first.information.of_data is not None,
        SEPARATED_NOTE: separated.any(),
        COLLINEAR_NOTE: collinear.any(),
    }
    warnings = [_unseen_note(names, unseen, request)] if unseen.any() else []
    for message in warnings + [note for note in errors.notes if note == REPAIR_NOTE]:
        warn(message, CovarianceWarning)

    has_t_tests = fitted.is_least_squares or request.cov == "quasi"
    df_test = min(errors.n_clusters) - 1 if errors.n_clusters else first.df_resid
    n_intercepts = 1 if absorbed else len(arrangement.compared) * arrangement.has_intercept
    return Summary(
        title=_title(first),
        names=names,
        params=arrangement.params(fitted.raw),
        std_errors=std_errors,
        cov_type=request.cov,
        weights=request.weights if _has_weights(first) else None,
        level=request.level,
        df_test=df_test if has_t_tests else None,
        n_obs=first.n_obs,
        cluster_counts=errors.n_clusters,
        rank=first.rank,
        df_model=first.rank - n_intercepts,
        notes=[
            *_absorbed_notes(absorbed),
            *(note for note in notes if notes[note]),
            *errors.notes,
            *warnings,
        ],
        covariance=errors.covariance,
        unseen=unseen,
        term_places={name: arrangement.places(columns) for name, columns in first.terms.items()},
        n_nuisance=int(fitted.estimated_parameter),
        is_least_squares=fitted.is_least_squares,
        is_penalised=first.information.of_data is not None,
        **_measures_of_fit(first),
    )


def _has_weights(first: FirstPass) -> bool:
    """Whether any weight is other than 0 or 1."""
    total = first.totals.sums.weight
    is_repeated = first.request.weights_repeat and first.stats.sample.block.weight is not None
    return is_repeated or not first.n_obs == total == first.totals.response.squared_weight


def _measures_of_fit(first: FirstPass) -> dict[str, Any]:
    request, totals, absorbed = first.request, first.totals, first.absorbed
    if first.fitted.equation:
        return dict.fromkeys(("deviance", "null_deviance", "loglike", "dispersion"), math.nan)
    family, response, weight = first.design.family, totals.response, totals.sums.weight
    has_offset = first.stats.sample.block.null_offset is not None
    deviance, loglike = 2 * max(totals.sums.loss, 0.0), math.nan
    is_quasi = request.cov == "quasi" and not family.estimates_dispersion
    is_sampled = request.weights == "sampling" and _has_weights(first)
    if not (is_quasi or is_sampled):  # neither has a likelihood
        are_precisions = not request.weights_repeat and _has_weights(first)
        loglike = log_likelihood(first.design, totals.response, deviance, first.dispersion, are_precisions)
    scale = first.n_obs / weight if is_sampled else 1.0
    return {
        "deviance": scale * deviance,
        "null_deviance": scale
        * null_deviance(first.design, response, weight, first.null_predictor, has_offset),
        "within_deviance": scale * absorbed.within_squares if absorbed and family.is_quadratic else None,
        "loglike": loglike,
        "dispersion": first.dispersion * (scale if first.has_dispersion else 1),
    }


def _title(first: FirstPass) -> str:
    fitted, family = first.fitted, first.design.family
    if fitted.equation:
        return fitted.name
    title = f"{fitted.name}: {family.name} family, {family.link} link"
    if family.name in ("tweedie", "negative_binomial"):
        title += f", {'power' if family.name == 'tweedie' else 'dispersion'} {family.parameter:.5g}"
        title += " (estimated)" * fitted.estimated_parameter
    comparison = first.arrangement.comparison()
    return title if comparison is None else f"{title}; {comparison}"


def _unseen_note(names: list[str], unseen: Array, request: Request) -> str:
    places = np.flatnonzero(unseen)
    listed = ", ".join(names[place] for place in places[:5])
    more = f" and {len(places) - 5:,} more" if len(places) > 5 else ""
    unit = "cluster" if request.cov == "cluster" else "row"
    return (
        f"The standard error is nan for {listed}{more}. The fit cancels the residuals of the {unit}s that "
        f"such a coefficient rests on, as when it belongs to a single {unit}, so cov={request.cov!r} cannot "
        "measure its variance."
    )


def _absorbed_notes(absorbed: Within | None) -> list[str]:
    if absorbed is None:
        return []
    sizes = zip(absorbed.design.source.schema.absorbed, absorbed.n_levels, strict=True)
    note = f"Absorbed: {', '.join(f'{name} ({count:,} levels)' for name, count in sizes)}."
    if absorbed.n_singletons:
        note += f" Rows left out as the only ones of their level: {absorbed.n_singletons:,}."
    if absorbed.n_separated:
        note += f" Rows left out as perfectly predicted: {absorbed.n_separated:,}."
    return [note]
