"""The coefficients that the data leave infinite or open. Each mask is over a summary's coefficients."""

import numpy as np

from fastgd.data.block import Array
from fastgd.models.inference.fitted import Arrangement
from fastgd.models.inference.information import Information
from fastgd.models.problem.column_stats import ColumnStats


def separated_and_collinear(
    stats: ColumnStats,
    information: Information,
    arrangement: Arrangement,
    named: Array,
    step: Array,
    loss: float,
) -> tuple[Array, Array]:
    """The fit `named` some separating columns, and the Newton `step` points to where separation leads."""
    layout, null = stats.design.layout, information.null_space
    if not (len(named) or len(information.flat) or null.zero_columns.size or null.basis.size):
        return np.zeros(arrangement.size, bool), np.zeros(arrangement.size, bool)
    separated, collinear = masks = np.zeros((2, layout.n_columns + 1), bool)
    collinear[layout.columns[null.zero_columns]] = True
    for direction in null.basis.T:
        collinear |= _moved(stats, direction, 1e-6 if information.partition.n_levels else 1e-9)
    if len(named):
        separated[named] = True
        # The fit names the intercept of centred columns, which need not be the user's.
        separated[-1] = _moved(stats, step, 1e-4)[-1]
        separated |= loss < 1e-3 and stats.design.family.is_categorical  # every row is
    for direction in information.flat:
        masks[0 if len(named) else 1] |= _moved(stats, direction, 1e-4)
    reported = np.tile(masks[:, arrangement.order], len(arrangement.compared))
    return reported[0], reported[1]


def _moved(stats: ColumnStats, direction: Array, least: float) -> Array:
    """The raw coefficients that have more than the `least` share in a direction, for any output."""
    layout = stats.design.layout
    direction = direction.reshape(-1, layout.n_coordinates)
    size = np.abs(direction) * stats.max_abs
    direction = np.where(size > least * size.max(), direction, 0)
    raw = np.abs(layout.to_raw(direction))
    # The intercept is a sum over the shifts of centred columns, which may cancel.
    terms = np.abs(direction[:, : layout.n_dense]) @ np.abs(layout.scale * layout.shift)
    raw[:, -1] *= raw[:, -1] > max(least, 1e-7) * terms
    return raw.max(axis=0) > 0
