"""Loss curves."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fastgd.errors import DivergenceError
from fastgd.plot.canvas import add_legend, axes_or_new, labelled_runs

type Array = NDArray[np.float64]


def loss_curves(runs: Any, *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """The loss of each run against its iterations or epochs. A run that blows up leaves by the top.

    Args:
        runs: A run, or a dict from label to run. A run is a fitted estimator, a result of `minimize`, a
            `DivergenceError` or a sequence of losses.
        optimum: If given, the loss above it is drawn, which shows the rate of convergence.

    Example:
        >>> ax = loss_curves({"slow": [4, 3, 2.5], "fast": [4, 1, 0.1]})
    """
    curves = {label: _losses(run) for label, run in labelled_runs(runs).items()}
    ax = axes_or_new(ax)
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
    add_legend(ax)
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
