"""Coefficients with their confidence intervals."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from fastgd.plot.canvas import axes_or_new, literal
lazy from fastgd.models.inference.summary import Summary


def coefficients(summary: Summary, *, names: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """Each coefficient with its confidence interval. One without a finite interval is named, but not drawn.

    Args:
        summary: The result of an estimator's `summary`.
        names: Which coefficients to draw, from the top. By default all but the intercepts.

    Example:
        >>> from fastgd import LinearRegression
        >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
        >>> ax = coefficients(LinearRegression().fit(X, y).summary(X, y))
    """
    if names is None:
        rows = [row for row, name in enumerate(summary.names) if name.rpartition(": ")[2] != "intercept"]
    else:
        names = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in names if name not in summary.names]:
            raise ValueError(f"The summary has no coefficient named {unknown[0]!r}; see its names.")
        rows = [summary.names.index(name) for name in names]
    values, (lower, upper) = summary.params[rows], summary.conf_int[rows].T
    heights, finite = np.arange(len(rows)), np.isfinite(lower)
    ax = axes_or_new(ax, height=min(1.4 + 0.22 * len(rows), 60))
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.errorbar(values[finite], heights[finite], xerr=(upper - values)[finite], fmt="o", markersize=4)
    for height in heights[~finite]:
        reason = "collinear" if np.isnan(lower[height]) else "separated"
        reason = "variance not measured" if summary.unseen[rows[height]] else reason
        ax.text(
            0.5, height, reason, color="0.4", ha="center", va="center", transform=ax.get_yaxis_transform()
        )
    ax.set_yticks(heights, [literal(summary.names[row]) for row in rows])
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"coefficient, with its {100 * summary.level:g}% interval")
    return ax
