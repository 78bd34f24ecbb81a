"""How a fitted model's mean changes with one column."""

from typing import Any

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes

from fastgd.data.block import Array
from fastgd.plot.canvas import add_legend, axes_or_new, literal
lazy from fastgd.models.inference.summary import Summary

GRID_POINTS = 200
MOST_TICKS = 30


def effect(model: Any, X: Any, name: str, summary: Summary | None = None, *, ax: Axes | None = None) -> Axes:
    """The fitted mean against one column, with its confidence band; for a factor, an interval at each level.

    Every term that uses the column changes with it. The other columns are held at their median or commonest
    value. With absorbed effects, the band covers the change from the column's own such value.

    Args:
        model: A fitted estimator.
        X: A data frame or array in memory, whose values set the range and the typical row. A sample will do.
        name: The column to vary, such as "age", or "x0" for the first column of an array.
        summary: The one whose covariance and level to use. By default `model.summary(X)`.

    Example:
        >>> from fastgd import LinearRegression
        >>> X, y = np.arange(4.0)[:, None], [1, 3, 4, 8]
        >>> model = LinearRegression().fit(X, y)
        >>> ax = effect(model, X, "x0", model.summary(X, y))
    """
    model._require_fit()
    inputs = [model._schema.input_name(position) for position in range(model.n_features_in_)]
    if name not in inputs:
        raise ValueError(f"The model has no column named {name!r}; its columns are {', '.join(inputs[:20])}.")
    table, values = _varied(X, name, inputs)
    is_factor = values.dtype.kind not in "iuf" or inputs.index(name) in model._schema.categorical_positions
    is_factor |= values.dtype.kind in "iu" and len(values) <= MOST_TICKS
    summary = model.summary(X) if summary is None else summary
    # The first row is the typical one, which is not drawn.
    ends = model._intervals(table, summary)[1:]
    means = getattr(model, "predict_proba", model.predict)(table)[1:]
    labels = [literal(str(label)) for label in getattr(model, "classes_", [])]
    if ends.ndim == 2:
        ends, means = ends[:, None], means.reshape(len(means), -1)[:, -1:]

    ax = axes_or_new(ax)
    places = np.arange(len(values)) if is_factor else values
    for k, mean in enumerate(means.T):
        label, (lower, upper) = labels[k] if len(labels) > 2 else None, ends[:, k].T
        (line,) = ax.plot(places, mean, "o" if is_factor else "-", markersize=4, label=label)
        if is_factor:
            ax.vlines(places, lower, upper, color=line.get_color())
        else:
            ax.fill_between(places, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    if is_factor:
        step = len(values) // (MOST_TICKS + 1) + 1
        ticks = [literal(str(value)) for value in values[::step]]
        ax.set_xticks(places[::step], ticks, rotation=90 if sum(map(len, ticks)) > 50 else 0)
    quantity = f"probability of {labels[1]}" if len(labels) == 2 else "probability" if labels else "mean"
    ax.set(xlabel=literal(name), ylabel=f"{quantity}, with its {100 * summary.level:g}% interval")
    add_legend(ax)
    return ax


def _varied(X: Any, name: str, inputs: list[str]) -> tuple[Any, Array]:
    """A typical row and then copies of it with other values of one column, in X's own type; and those values.

    Every value is taken from some row of X, so that types and levels are the ones that the model knows.
    """
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        if (X := np.asarray(X)).ndim != 2:
            raise ValueError(
                "X must be a data frame or a dense array in memory; a sample of the rows will do."
            )
        columns, at = [_present(column, np.isnan(column.astype(float))) for column in X.T], inputs.index(name)
        rows = _rows(columns, at)
        return X[rows, np.arange(X.shape[1])], X[rows[1:, at], at]
    series = [frame[:, position] for position in range(len(frame.columns))]
    names = frame.columns if name in frame.columns else inputs
    at = names.index(name)
    rows = _rows([_present(_comparable(column), column.is_null().to_numpy()) for column in series], at)
    parts = [nw.maybe_reset_index(column[rows[:, j].tolist()].to_frame()) for j, column in enumerate(series)]
    return nw.concat(parts, how="horizontal").to_native(), series[at][rows[1:, at].tolist()].to_numpy()


def _comparable(column: nw.Series[Any]) -> Array:
    """Numbers as they are, and anything else as text that sorts in the order that its type declares."""
    if column.dtype.is_numeric():
        return column.to_numpy()
    declares = column.dtype == nw.Enum or (
        column.dtype == nw.Categorical and not column.implementation.is_polars()
    )
    levels = column.cat.get_categories().to_list() if declares else []
    ranks = {level: f"{rank:09}" for rank, level in enumerate(levels)}
    return np.array([ranks.get(value) or str(value) for value in column.to_list()])


def _present(values: Array, is_missing: Array) -> tuple[Array, Array, Array]:
    """The distinct values in order, a row that holds each, and how many do."""
    rows = np.flatnonzero(~is_missing | is_missing.all())
    distinct, first, counts = np.unique(values[rows], return_index=True, return_counts=True)
    return distinct, rows[first], counts


def _rows(columns: list[tuple[Array, Array, Array]], at: int) -> Array:
    """For each cell of the table to be predicted, the row of X that it comes from."""
    typical = [
        rows[
            np.searchsorted(counts.cumsum(), counts.sum() / 2)
            if values.dtype.kind in "iuf"
            else counts.argmax()
        ]
        for values, rows, counts in columns
    ]
    values, varied, _ = columns[at]
    if values.dtype.kind in "iuf" and len(values) > GRID_POINTS:
        varied = varied[np.unique(np.searchsorted(values, np.linspace(values[0], values[-1], GRID_POINTS)))]
    rows = np.tile(typical, (1 + len(varied), 1))
    rows[1:, at] = varied
    return rows
