"""What `score` returns, summed block by block."""

from functools import partial

import numpy as np

from fastgd.data import Block, Source
from fastgd.data.block import Array
from fastgd.models.api.prediction import Predictor
from fastgd.models.exact.null_loss import INTERCEPT_ONLY, at_constant, least_mean_loss
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.passes import weighted_totals
from fastgd.models.problem.residuals import SAMPLE_ROWS, exact_quantile


def accuracy(predictor: Predictor, source: Source) -> float:
    right, total = source.reduce(partial(_right_and_total, predictor))
    return float(right / total)


def deviance_explained(predictor: Predictor, source: Source) -> float:
    """One minus the deviance over that of an intercept and the offset alone; for least squares, R²."""
    kernel = Kernel(predictor.family, INTERCEPT_ONLY, predictor.n_threads)
    loss, y_total, weight, n_with_offset = source.reduce(partial(_loss_and_totals, kernel, predictor))
    if n_with_offset:
        preview = None if source.block else source.sample(SAMPLE_ROWS, 0)
        return _explained(loss / weight, least_mean_loss(Design(source, kernel, preview)))
    intercept = predictor.family.predictor_of(y_total / weight, source.n_rows)
    return _explained(
        loss, Design(source, kernel).reduce_blocks(partial(at_constant, kernel, intercept)).loss
    )


def _right_and_total(predictor: Predictor, block: Block) -> Array:
    return weighted_totals(predictor.class_indices(block) == block.y, block.weight)


def _loss_and_totals(kernel: Kernel, predictor: Predictor, block: Block) -> Array:
    block = kernel.prepare(block)
    assert block.y is not None
    fitted = Block(block.n_rows, y=block.y, weight=block.weight, offset=predictor(block))
    totals = weighted_totals(block.y, block.weight)
    return np.array([at_constant(kernel, 0.0, fitted).loss, *totals, block.null_offset is not None])


def mean_r2(predictor: Predictor, source: Source) -> float:
    """The mean over several targets of each one's R². The null model has an intercept and the offset."""
    totals = source.reduce(_totals)
    squares = source.reduce(partial(_squares, predictor, totals[0] / totals[1]))
    return float(np.mean([_explained(*pair) for pair in squares.T]))


def pinball_explained(predictor: Predictor, source: Source) -> float:
    """One minus the pinball loss over that of the best intercept with the offset."""
    level = predictor.family.parameter
    constant = exact_quantile(source.reduce, source.sample(SAMPLE_ROWS, 0), _net_response, level)
    return _explained(*source.reduce(partial(_pinball_losses, predictor, constant)))


def _explained(loss: float, null_loss: float) -> float:
    return float(1 - loss / null_loss) if null_loss > 0 else float(loss == 0)


def _net_response(block: Block) -> Array:
    assert block.y is not None
    y = np.asarray(block.counted(block.y), np.float64)
    return y if block.offset is None else (y.T - block.counted(block.offset)).T


def _total(block: Block, by_row: Array) -> Array:
    return by_row.sum(axis=0) if block.weight is None else block.weight @ by_row


def _totals(block: Block) -> Array:
    y = _net_response(block)
    return np.array([_total(block, y), _total(block, np.ones(y.shape))])


def _squares(predictor: Predictor, means: Array, block: Block) -> Array:
    errors = predictor.residuals(block), _net_response(block) - means
    return np.array([_total(block, error**2) for error in errors])


def _pinball_losses(predictor: Predictor, constant: float, block: Block) -> Array:
    errors = predictor.residuals(block), _net_response(block) - constant
    return np.array([_total(block, error * (predictor.family.parameter - (error < 0))) for error in errors])
