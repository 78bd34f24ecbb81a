"""Pictures of runs and of fitted coefficients. Needs the `plot` extra.

Each function draws on `ax`, or on a new figure without one, and returns the axes.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fastgd.errors import DivergenceError
lazy from fastgd.models.inference.summary import Summary

__all__ = ["coefficients", "learning_rates", "loss_curves", "paths"]

Array = NDArray[np.float64]

GRID_POINTS = 80  # along each side of a contour plot


def loss_curves(runs: Any, *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """The loss of each run against its iterations or epochs. A run that blows up leaves by the top.

    Args:
        runs: A run, or a dict from label to run. A run is a fitted estimator, a result of `minimize`, a
            `DivergenceError` or a sequence of losses.
        optimum: If given, the loss above it is drawn, which shows the rate of convergence.

    Example:
        >>> ax = loss_curves({"slow": [4, 3, 2.5], "fast": [4, 1, 0.1]})
    """
    curves = {label: _losses(run) for label, run in _labelled(runs).items()}
    ax = _axes(ax)
    shown = []
    for label, (steps, losses) in curves.items():
        if optimum is not None:
            losses = np.where(losses > optimum, losses - optimum, np.nan)
        # Matplotlib's transforms overflow near the largest float.
        ax.plot(steps, np.minimum(losses, 1e200), marker="." if len(losses) <= 30 else "", label=label)
        shown.append(losses[np.isfinite(losses)])
    _frame_losses(ax, [losses for losses in shown if len(losses)], logarithmic=optimum is not None)
    ax.set(xlabel="iteration or epoch", ylabel="loss" if optimum is None else "loss above the optimum")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _add_legend(ax)
    return ax


def learning_rates(
    run: Callable[[float], Any],
    rates: Iterable[float],
    *,
    optimum: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The loss curve of `run(lr)` at each rate, marked as too small, best, too large or diverging.

    `run` returns anything that `loss_curves` takes, and may raise `DivergenceError`. The best rate is the one
    that ends lowest; among those that end alike, the one that gets there first.

    Example:
        >>> ax = learning_rates(lambda lr: [(1 - 2 * lr) ** (2 * t) for t in range(20)], [0.01, 0.3, 1.1])
    """
    runs = {}
    for rate in sorted(rates):
        try:
            runs[rate] = run(rate)
        except DivergenceError as error:
            runs[rate] = error
    stable = {rate: _losses(result)[1] for rate, result in runs.items() if not _diverged(result)}
    best = _best_rate(stable) if stable else np.nan

    def verdict(rate: float) -> str:
        if rate not in stable:
            return "diverging"
        return "best" if rate == best else "too small" if rate < best else "too large"

    labelled = {f"lr = {rate:g}: {verdict(rate)}": result for rate, result in runs.items()}
    return loss_curves(labelled, optimum=optimum, ax=ax)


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
    points = {label: _path(run) for label, run in _labelled(runs).items()}
    xlim, ylim = _view(fun, points.values()) if bounds is None else bounds
    xs, ys = (np.linspace(low, high, GRID_POINTS) for low, high in (xlim, ylim))
    with np.errstate(all="ignore"):
        heights = np.ma.masked_invalid([[float(fun(np.array([x, y]))) for x in xs] for y in ys])
    ax = _axes(ax)
    if heights.count():
        # Quantiles show a valley's floor as well as its walls.
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.05, 0.97, 14) ** 2))
        ax.contour(xs, ys, heights, levels=levels, colors="0.78", linewidths=0.8, linestyles="solid")
    for label, path in points.items():
        ax.plot(*np.clip(path, -1e100, 1e100).T, marker=".", markersize=4, linewidth=1, label=label)
        ax.plot(*path[0], "ko", markersize=5, zorder=3)
    ax.set(xlim=xlim, ylim=ylim, xlabel="x[0]", ylabel="x[1]")
    _add_legend(ax)
    return ax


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
    ax = _axes(ax, height=min(1.4 + 0.22 * len(rows), 60))
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.errorbar(values[finite], heights[finite], xerr=(upper - values)[finite], fmt="o", markersize=4)
    for height in heights[~finite]:
        reason = "collinear" if np.isnan(lower[height]) else "separated"
        ax.text(
            0.5, height, reason, color="0.4", ha="center", va="center", transform=ax.get_yaxis_transform()
        )
    ax.set_yticks(heights, [_literal(summary.names[row]) for row in rows])
    ax.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"coefficient, with its {100 * summary.level:g}% interval")
    return ax


def _axes(ax: Axes | None, height: float = 4.2) -> Axes:
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1] if ax is None else ax


def _literal(text: str) -> str:
    """A column's name may hold dollar signs, which Matplotlib would read as mathematics."""
    return text.replace("$", r"\$")


def _add_legend(ax: Axes) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best")


def _labelled(runs: Any) -> Mapping[Any, Any]:
    if not isinstance(runs, Mapping) or hasattr(runs, "loss_curve"):  # minimize's result is a dict too
        return {None: runs}
    if not runs:
        raise ValueError("There are no runs to draw.")
    return runs


def _losses(run: Any) -> tuple[NDArray[np.intp], Array]:
    """Steps and losses. An estimator's curve starts after its first step."""
    curve = getattr(run, "loss_curve_", getattr(run, "loss_curve", run))
    if np.ndim(curve) != 1:
        raise ValueError(
            "A run must be a fitted estimator, a result of minimize, a DivergenceError or some losses; "
            f"got {type(run).__name__}. Give several runs as a dict."
        )
    first = int(hasattr(run, "loss_curve_") or isinstance(run, DivergenceError))
    return first + np.arange(len(curve)), np.asarray(curve, np.float64)


def _diverged(run: Any) -> bool:
    losses = _losses(run)[1]
    if isinstance(run, DivergenceError) or not len(losses) or not np.isfinite(losses).all():
        return True
    return bool(losses[-1] > losses[0] + abs(losses[0]))


def _best_rate(curves: Mapping[float, Array]) -> float:
    lowest = min(losses[-1] for losses in curves.values())
    enough = lowest + 1e-6 * max(max(losses[0] for losses in curves.values()) - lowest, 0)
    arrivals = {
        rate: int((losses <= enough).argmax()) for rate, losses in curves.items() if losses[-1] <= enough
    }
    return min(arrivals, key=arrivals.__getitem__)


def _frame_losses(ax: Axes, curves: list[Array], logarithmic: bool) -> None:
    """End the view a little above where the runs start, so that one blowing up flattens no others."""
    if not curves:
        return
    lowest, highest = min(map(np.min, curves)), max(map(np.max, curves))
    start = max((losses[0] for losses in curves if losses[-1] <= losses[0]), default=highest)
    start = min(start, 1e100)
    if lowest >= 0 and start > 0 and (logarithmic or start > 20 * lowest):
        bottom = max(lowest, 1e-16 * start)
        top = min(highest, start * max(start / bottom, 1e4) ** 0.25)
        ax.set_yscale("log")
        ax.set_ylim(bottom / 2, top * 2)
    elif start > lowest:
        top = min(highest, 2 * start - lowest)
        ax.set_ylim(lowest - 0.05 * (top - lowest), top + 0.05 * (top - lowest))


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
