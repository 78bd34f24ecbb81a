"""How a fitted model's mean changes with one column."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from matplotlib.axes import Axes

from fastgd.data.block import Array
from fastgd.data.factors import Factor, factorize
from fastgd.data.frames import read_series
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
        at = inputs.index(name)
        rows = _rows([_Values.of_numbers(column.astype(np.float64)) for column in X.T], at)
        return X[rows, np.arange(X.shape[1])], X[rows[1:, at], at]
    names = inputs if name not in frame.columns and len(frame.columns) == len(inputs) else frame.columns
    if name not in names:
        raise ValueError(f"X has no column named {name!r}.")
    series, at = [frame[:, position] for position in range(len(names))], names.index(name)
    rows = _rows([_Values.of_series(column) for column in series], at)
    parts = [nw.maybe_reset_index(column[rows[:, j].tolist()].to_frame()) for j, column in enumerate(series)]
    return nw.concat(parts, how="horizontal").to_native(), series[at][rows[1:, at].tolist()].to_numpy()


class _Values(NamedTuple):
    """A column's distinct values in order: a row that holds each, how many do, and any `numbers`."""

    rows: Array
    counts: Array
    numbers: Array | None

    @classmethod
    def of_numbers(cls, column: Array) -> _Values:
        rows = np.flatnonzero(~np.isnan(column) | np.isnan(column).all())
        numbers, first, counts = np.unique(column[rows], return_index=True, return_counts=True)
        return cls(rows[first], counts, numbers)

    @classmethod
    def of_series(cls, series: nw.Series[Any]) -> _Values:
        if series.dtype.is_numeric():
            return cls.of_numbers(series.cast(nw.Float64).to_numpy())
        is_typed = series.dtype in (nw.Categorical, nw.Enum, nw.String)
        column = read_series(series.to_native()) if is_typed else None
        factor = column if isinstance(column, Factor) else factorize(series.to_numpy())
        ranks = (
            np.arange(len(factor.values))
            if factor.declared
            else np.argsort(np.argsort(factor.values.astype(str)))
        )
        return cls.of_numbers(np.append(ranks, np.nan)[factor.codes])._replace(numbers=None)

    def typical_row(self) -> int:
        if self.numbers is None:
            return int(self.rows[self.counts.argmax()])
        return int(self.rows[np.searchsorted(self.counts.cumsum(), self.counts.sum() / 2)])

    def spread_rows(self) -> Array:
        if self.numbers is None or len(self.numbers) <= GRID_POINTS:
            return self.rows
        grid = np.linspace(self.numbers[0], self.numbers[-1], GRID_POINTS)
        return self.rows[np.unique(np.searchsorted(self.numbers, grid))]


def _rows(columns: list[_Values], at: int) -> Array:
    """For each cell of the table to be predicted, the row of X that it comes from."""
    varied = columns[at].spread_rows()
    rows = np.tile([column.typical_row() for column in columns], (1 + len(varied), 1))
    rows[1:, at] = varied
    return rows
