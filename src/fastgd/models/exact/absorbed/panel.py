"""The rows that inform the slopes, sorted for the Schur solver, and the way back to every level's effect."""

from collections.abc import Callable
from copy import replace
from typing import Literal

import numpy as np
from scipy import special

from fastgd._native._fastgd import connected_levels, gather, peel, sort_by_factor, unpeel
from fastgd.data.block import Array, Block
from fastgd.models.exact.curvature.schur import SchurSolver
from fastgd.models.problem.design import Design
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout

INSIDE, LOWEST, HIGHEST, LEFT_OUT = range(4)  # where a row's response lies; see _native/levels.pxi
NEARLY = 1e-15  # how close a separated row's mean comes to the end of its range

LINKS: frozendict[str, Callable[[Array], Array]] = frozendict(
    identity=np.asarray,
    log=np.log,
    inverse=np.reciprocal,
    logit=special.logit,
    probit=special.ndtri,
    cloglog=lambda mean: np.log(-np.log1p(-mean)),
)


class Panel:
    """A design in memory, less the rows that some level's effect fits perfectly whatever the slopes.

    Those are a level's only row, and the rows of a level whose responses are all at one end of their range.
    Leaving some out can make others so, and they go too.

    Attributes:
        counts: For each level, how many rows it has here.
        moved: The block's row for each row here, or None if they are all in place.
        codes: Each row's level in each factor.
        y, prior: The responses, and the weights or None.
    """

    def __init__(self, design: Design, left_out: Array | None = None) -> None:
        block, self.design = design.block, design
        assert block.groups is not None and block.y is not None
        self._codes, self._bounds = block.groups, np.cumsum([0, *design.source.schema.absorbed_sizes])
        self.ends = _ends(block.y, design.family)
        kinds = self.ends.copy()
        if block.weight is not None:
            kinds[block.weight == 0] = LEFT_OUT
        if block.rows is not None:
            kinds[np.isin(np.arange(block.n_rows), block.rows, invert=True)] = LEFT_OUT
        if left_out is not None:
            kinds[left_out] = LEFT_OUT
        peeled, self.counts = peel(self._codes, int(self._bounds[-1]), kinds)
        self.peeled, self._causes = np.ascontiguousarray(peeled.T)
        self.n_singletons = int(np.count_nonzero(self.ends[self.peeled] == INSIDE))
        self.n_separated = len(self.peeled) - self.n_singletons

        present = np.flatnonzero(self.counts)
        edges = np.searchsorted(present, self._bounds)
        self.n_levels = tuple(np.diff(edges).tolist())
        largest = int(np.argmax(self.n_levels))
        span = slice(edges[largest], edges[largest + 1])
        self.groups, self.levels = present[span], np.delete(present, span)
        numbers = np.zeros(len(self.counts), np.int32)
        numbers[self.groups], numbers[self.levels] = np.arange(len(self.groups)), np.arange(len(self.levels))
        starts = np.concatenate([[0], np.cumsum(self.counts[self.groups], dtype=np.int64)])
        n_threads = design.kernel.n_threads
        self.moved, self.codes, others = sort_by_factor(
            self._codes, largest, numbers, starts, kinds, n_threads
        )
        self.solver = SchurSolver(starts, others, len(self.levels), n_threads)
        self.n_rows = len(others)
        self.y = self.take(block.y)
        self.prior = None if block.weight is None else self.take(block.weight)

    @property
    def order(self) -> Array:
        """The block's row for each row here."""
        return np.arange(self.n_rows) if self.moved is None else self.moved

    def sorted(self, values: Array) -> Array:
        """Of some values for each row of the block, those of the rows here. It may be the same array."""
        return values if self.moved is None else gather(values, self.moved, self.design.kernel.n_threads)

    def take(self, values: Array) -> Array:
        """The same as contiguous float64."""
        return np.require(self.sorted(values), np.float64, ["C", "A"])

    def regressors(self) -> tuple[Array, Array]:
        """A line for each column less its mean, and a spare line; and the means."""
        block, layout = self.design.block, self.design.layout
        lines = np.empty((layout.n_columns + 1, self.n_rows))
        means = np.zeros(layout.n_columns)
        columns = block.dense
        if not isinstance(columns, tuple) or block.codes is not None:
            columns = self._rows_of(block, "coordinates").T if layout.n_columns else ()
        with np.errstate(invalid="ignore", over="ignore"):
            for j, column in enumerate(map(self.take, columns)):
                means[j] = column.mean()
                np.subtract(column, means[j], out=lines[j])
        if not np.isfinite(means).all():
            self.design.raise_if_not_finite()
            self.design.raise_if_too_large(means)
        return lines, means

    def _predictors(self, coef: Array) -> Array:
        """For each row of the block, its offset plus the columns times `coef`."""
        return self._rows_of(self.design.block, "predictor", coef[None])[:, 0]

    def effects(self, coef: Array, of_groups: Array, of_levels: Array) -> Array:
        """Every level's effect, given those of the levels that have rows here."""
        effects = np.zeros(len(self.counts))
        effects[self.groups], effects[self.levels] = of_groups, of_levels
        self._normalise(effects)
        first = slice(self._bounds[1])
        is_present = self.counts[first] > 0
        if is_present.any():  # the first factor carries the intercept, also for levels without weight
            effects[first][~is_present] = effects[first][is_present].mean()
        if len(self.peeled):
            block, family = self.design.block, self.design.family
            assert block.y is not None
            rest = self._predictors(coef)[self.peeled]
            if not np.isfinite(rest).all():
                self.design.raise_if_not_finite()
            ends, y = self.ends[self.peeled], block.y[self.peeled].astype(np.float64)
            # Tweedie's loss at zero is a power of the mean, and so falls more slowly than it.
            least = (
                max(NEARLY ** (1 / (2 - family.parameter)), 1e-250)
                if family.loss == "tweedie" and family.parameter < 2
                else NEARLY
            )
            y[ends == LOWEST], y[ends == HIGHEST] = least * min(abs(float(block.y.max())) or 1, 1), 1 - NEARLY
            unpeel(self._codes[self.peeled], self._causes, ends, LINKS[family.link](y) - rest, effects)
        return effects

    def _normalise(self, effects: Array) -> None:
        """Make each later factor's first level zero, in each set that it and the first factor connect."""
        bounds = self._bounds
        for factor in range(1, len(bounds) - 1):
            roots = connected_levels(self.codes, len(effects), factor)
            own = slice(bounds[factor], bounds[factor + 1])
            sets, firsts = np.unique(roots[own], return_index=True)
            shift = np.zeros(len(effects))
            shift[sets] = effects[own][firsts]
            effects[own] -= shift[roots[own]]
            effects[: bounds[1]] += shift[roots[: bounds[1]]]

    def _rows_of(
        self, block: Block, result: Literal["coordinates", "predictor"], coef: Array | None = None
    ) -> Array:
        layout = Layout.plain(self.design.source.schema, block, False)
        kernel = self.design.kernel._replace(layout=layout)
        return kernel.map_rows(replace(block, rows=None), result, coef)


def _ends(y: Array, family: Family) -> Array:
    """Which responses are fitted best by an infinite predictor, and at which end."""
    if family.link == "identity" or not family.can_separate:
        return np.zeros(len(y), np.uint8)
    ends: Array = (y <= 0).view(np.uint8)
    if family.name == "binomial" and family.link != "log":
        ends[y >= 1] = HIGHEST
    return ends
