"""The steps of a run over the contours of its function."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fastgd.plot.canvas import add_legend, axes_or_new, labelled_runs

type Array = NDArray[np.float64]

GRID_POINTS = 80  # along each side of a contour plot


def paths(fun: Callable[[Array], float], runs: Any, *, bounds: Any = None, ax: Axes | None = None) -> Axes:
    """The steps of each run over the contours of a function of two variables.

    Args:
        fun: Takes an array of two numbers.
        runs: A run, or a dict from label to run. A run is a result of `minimize(..., keep_path=True)`, or an
            array with a row for each point.
        bounds: ((left, right), (bottom, top)). By default, around the paths that do not run away.

    Example:
        >>> ax = paths(lambda x: x[0] ** 2 + 10 * x[1] ** 2, [[5, 5], [4, -2], [3, 1]])
    """
    points = {label: _path(run) for label, run in labelled_runs(runs).items()}
    xlim, ylim = _view(fun, points.values()) if bounds is None else bounds
    xs, ys = (np.linspace(low, high, GRID_POINTS) for low, high in (xlim, ylim))
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid([[float(fun(np.array([x, y]))) for x in xs] for y in ys])
    ax = axes_or_new(ax)
    if heights.count():
        # Quantiles show a valley's floor as well as its walls.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.05, 0.97, 14) ** 2))
        ax.contour(xs, ys, heights, levels=levels, colors="0.78", linewidths=0.8, linestyles="solid")
    for label, path in points.items():
        ax.plot(*np.clip(path, -1e100, 1e100).T, marker=".", markersize=4, linewidth=1, label=label)
        ax.plot(*path[0], "ko", markersize=5, zorder=3)
    ax.set(xlim=xlim, ylim=ylim, xlabel="x[0]", ylabel="x[1]")
    add_legend(ax)
    return ax


def _path(run: Any) -> Array:
    if isinstance(run, Mapping) and run.get("path") is None:
        raise ValueError("This result has no path; call minimize with keep_path=True.")
    path = np.asarray(run["path"] if isinstance(run, Mapping) else run, np.float64)
    if path.ndim < 2 or not len(path) or path[0].size != 2:
        raise ValueError(f"A path needs a row of two numbers for each point; got shape {path.shape}.")
    return path.reshape(-1, 2)


def _view(fun: Callable[[Array], float], runs: Iterable[Array]) -> Array:
    kept = []
    for path in runs:
        with np.errstate(all="ignore"):
            ran_away = not fun(path[-1].copy()) <= fun(path[0].copy())
        kept.append(path[:3] if ran_away else path)
    points = np.concatenate(kept)
    points = points[np.isfinite(points).all(axis=1)]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.15 * np.maximum(high - low, 0.1 * (high - low).max() or 1)
    return np.column_stack([low - margin, high + margin])
