"""What every picture needs: axes, labels and a legend."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None, height: float = 4.2) -> Axes:
    return plt.subplots(figsize=(6.4, height), layout="constrained")[1] if ax is None else ax


def literal(text: str) -> str:
    """A column's name may hold dollar signs, which Matplotlib would read as mathematics."""
    return text.replace("$", r"\$")


def add_legend(ax: Axes) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best")


def labelled_runs(runs: Any) -> Mapping[Any, Any]:
    if not isinstance(runs, Mapping) or hasattr(runs, "loss_curve"):  # minimize's result is a dict too
        return {None: runs}
    if not runs:
        raise ValueError("There are no runs to draw.")
    return runs
