"""A path's coefficients and held-out loss, against alpha."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastgd.plot.canvas import add_legend, axes_or_new, literal
lazy from fastgd.models.api.path import Path

MOST_DRAWN = 500
N_COUNTS = 7


def regularization_path(path: Path, *, n_named: int = 8, output: Any = None, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha, which falls to the right. The top axis counts the columns in use.

    Args:
        path: The result of an estimator's `path`, or its `path_`.
        n_named: How many of the largest coefficients get a colour and a name. Up to 500 more are grey.
        output: For several classes or targets, the label or position of the one to draw; by default all.

    Example:
        >>> from fastgd import LinearRegression
        >>> ax = regularization_path(LinearRegression(l1_ratio=1).path([[0, 1], [1, 0], [2, 2]], [1, 3, 4]))
    """
    coefs, outputs = path.coefs.reshape(len(path.alphas), -1, path.coefs.shape[-1]), path.outputs
    if output is not None and len(outputs) > 1:
        if output not in outputs:
            raise ValueError(f"output must be one of {outputs}; got {output!r}.")
        coefs, outputs = coefs[:, outputs.index(output), None], [output]
    sizes = np.maximum(coefs.max(axis=0), -coefs.min(axis=0))
    largest = np.argsort(-sizes, axis=None, kind="stable")[
        : min(np.count_nonzero(sizes), n_named + MOST_DRAWN)
    ]
    lines, columns = np.unravel_index(largest, sizes.shape)
    ax, names = axes_or_new(ax), path.coef_names
    if len(largest) > n_named:
        ax.plot(path.alphas, coefs[:, lines[n_named:], columns[n_named:]], color="0.75", linewidth=0.6)
    named = [ax.plot(path.alphas, coefs[:, k, j])[0] for k, j in zip(lines[:n_named], columns, strict=False)]
    prefixes = [f"{label}: " if len(outputs) > 1 else "" for label in outputs]
    labels = [literal(prefixes[k] + names[j]) for k, j in zip(lines[:n_named], columns, strict=False)]
    if path.cv_loss is not None:
        ax.axvline(path.best_alpha, color="0.3", linestyle="--", linewidth=0.8)
    if named:
        ax.legend(named, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    _label_alphas(ax, path)
    ax.set_ylabel("coefficient")
    return ax


def cross_validation(path: Path, *, ax: Axes | None = None) -> Axes:
    """The mean held-out deviance with a band of one standard error, and the two usual choices of alpha.

    Example:
        >>> from fastgd import LinearRegression
        >>> X, y = [[0], [1], [2], [3], [4], [5]], [1, 3, 4, 8, 8, 11]
        >>> ax = cross_validation(LinearRegression(l1_ratio=1).path(X, y, cv=3))
    """
    if path.cv_loss is None:
        raise ValueError("This path was not cross-validated; call path(..., cv=5).")
    ax, mean, error = axes_or_new(ax), path.cv_mean, path.cv_error
    (line,) = ax.plot(path.alphas, mean, marker=".", markersize=3)
    ax.fill_between(path.alphas, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    for alpha, name, style in ((path.best_alpha, "best", "--"), (path.alpha_1se, "within 1 s.e.", ":")):
        ax.axvline(alpha, color="0.3", linestyle=style, linewidth=1, label=f"{name}: {alpha:.3g}")
    add_legend(ax)
    _label_alphas(ax, path)
    ax.set_ylabel("held-out deviance")
    return ax


def _label_alphas(ax: Axes, path: Path) -> None:
    ax.set(xscale="log", xlabel="alpha")
    ax.xaxis.set_inverted(True)
    counts = path.n_nonzero
    if counts.min() < counts.max():
        at = np.unique(np.linspace(0, len(counts) - 1, N_COUNTS).round().astype(int))
        top = ax.secondary_xaxis("top")
        top.set_xticks(path.alphas[at], [str(count) for count in counts[at]])
        top.minorticks_off()
        top.set_xlabel("columns in use")
