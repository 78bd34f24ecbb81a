"""Fits for many alphas, on all the rows and on each fold."""

import threading
from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from fastgd._native._fastgd import get_threads
from fastgd.data.block import Array
from fastgd.data.subsets import RowSubset
from fastgd.models.exact.fit import Prepared
from fastgd.models.exact.grid import lasso_grid, ridge_grid
from fastgd.models.exact.l1.fit import goal_of, separated_columns, solutions_of
from fastgd.models.exact.l1.loss import Quadratic
from fastgd.models.exact.l1.models import losses, restricted
from fastgd.models.exact.l1.path import PathSolver
from fastgd.models.exact.l1.room import MATRICES, Room
from fastgd.models.exact.l1.solver import Goal, Solver
from fastgd.models.problem.column_stats import column_stats, pilot_rows
from fastgd.models.problem.design import Design
from fastgd.models.problem.folds import Folds
from fastgd.models.problem.passes import GRAM, Request, Sums
from fastgd.models.problem.penalty import Penalty
from fastgd.models.problem.progress import Progress
from fastgd.models.problem.settings import Settings, Solution

GOAL = Goal(gap=1e-6, decrement=2e-7, cheap_decrement=1e-13)
MOST_SHARING_A_READ = 11


@dataclass
class PathFit:
    """A solution for each alpha.

    Attributes:
        raw: Alphas first. Each solution's `raw` is a view of it.
        cv_loss: Twice the mean loss on each fold's held-out rows, folds x alphas.
        trouble: That of each fit that did not converge, in the folds too.
    """

    alphas: Array
    raw: Array
    solutions: list[Solution]
    cv_loss: Array | None
    trouble: list[str]


class PreparedPath:
    """What every alpha and fold shares: the columns' scales, the model without them, and Gram matrices."""

    def __init__(self, design: Design, settings: Settings, folds: Folds | None) -> None:
        self._given, self._folds = design, folds
        self._settings = settings = replace(settings, alpha=1.0, selection=None)
        self._stats = stats = column_stats(design, pilot_rows(design), 1.0)
        self._design = design = stats.design
        self._unit = unit = Penalty.of(settings, design)
        self._require_penalised_columns()
        self._room = Room(design) if folds is None else Room(design, folds.reads.raise_if_cancelled)
        self._at_once = MOST_SHARING_A_READ
        if design.in_memory:
            self._at_once = 1 if folds is None else min(settings.n_threads or get_threads(), len(folds) + 1)
        solver = self._solver(design)
        self._parts: list[Sums] = []
        if (
            folds
            and folds.is_partition
            and design.family.is_quadratic
            and solver.sets.takes_all_folds(len(folds))
            and 8 * len(folds) * design.size**2 < self._room.size
        ):
            self._parts = folds.reads.run(
                [partial(self._gram_of, fold) for fold in range(len(folds))],
                self._at_once if not design.in_memory else 1,
            )
            solver.loss.quadratic = Quadratic.of(stats.null, reduce(add, self._parts))
        # The smallest weight keeps these coordinates out of the working set, and adds nothing.
        rest = unit.clip(np.zeros(design.shape[1]))
        free = np.array([[-np.inf], [np.inf]]) if unit.bounds is None else unit.bounds
        held = Penalty(
            np.zeros(len(rest)), 1e-100 * ~unit.unpenalised, np.where(unit.unpenalised, free, rest)
        )
        solver.start(held, stats.null)
        null = solver.solve(held, Goal(decrement=1e-19))
        self._separated = separated_columns(solver, held, null)
        assert solver.at is not None
        self._null, self._quadratic, self._columns = solver.at, solver.loss.quadratic, solver.sets.columns

    def _require_penalised_columns(self) -> None:
        if self._unit.unpenalised.all() and self._design.layout.n_columns:
            raise ValueError("Every penalty_factor is 0, so alpha has no effect; fit the model instead.")

    def grid(self, count: int, depth: int = 1) -> Array:
        """A greater `depth` reaches smaller alphas."""
        if self._unit.l1 is not None:
            return lasso_grid(count, self._stats, self._unit, self._null.gradient, depth)
        sums = self._stats.sample.differentiate(self._null.coef, Request(brief=True))
        assert sums.total_curvature is not None
        return ridge_grid(
            count, self._stats, self._unit, float(sums.total_curvature.max()) / sums.weight, depth
        )

    def fit(self, alphas: Array, on_fit: Callable[[float], None]) -> PathFit:
        folds, design = self._folds, self._design
        raw = np.zeros((len(alphas), design.shape[0], design.layout.n_columns + 1))
        result = PathFit(alphas, raw, [], None if folds is None else np.empty((len(folds), len(alphas))), [])

        reporting = threading.Lock()

        def follow(fold: int | None) -> None:
            done = 0
            for solutions, held_out_loss in self._follow(fold, alphas):
                if folds is not None:
                    folds.reads.raise_if_cancelled()
                if fold is not None and result.cv_loss is not None:
                    result.cv_loss[fold, done : done + len(solutions)] = np.nan_to_num(
                        2 * held_out_loss(), nan=np.inf, posinf=np.inf
                    )
                for solution in solutions:
                    if fold is None:
                        np.copyto(raw[done], solution.raw, where=solution.raw != 0)  # leaves pages untouched
                        result.solutions.append(replace(solution, raw=raw[done], separated=self._separated))
                    if solution.trouble:
                        result.trouble.append(solution.trouble)
                    with reporting:
                        on_fit(solution.loss_curve[-1])
                    done += 1

        if folds is None:
            follow(None)
        else:
            folds.reads.run([partial(follow, fold) for fold in (None, *range(len(folds)))], self._at_once)
        return result

    def _follow(
        self, fold: int | None, alphas: Array
    ) -> Iterator[tuple[list[Solution], Callable[[], Array]]]:
        """Some solutions at a time, with a function for their mean losses on the fold's held-out rows."""
        settings, (design, test) = self._settings, self._designs_of(fold)
        solver, held_out = self._solver(design), None
        if not self._suits(solver):
            yield from self._one_by_one(
                design.with_layout(self._given.layout), test.with_layout(self._given.layout), alphas
            )
            return
        solver.sets.columns = self._columns
        if design.family.is_quadratic and (self._parts or solver.sets.takes_all):
            self._room.take(8 * MATRICES * design.size**2)
        unit = Penalty.of(settings, design) if fold is not None and settings.standardize else self._unit
        if fold is None:
            solver.loss.quadratic, solver.at = self._quadratic, self._null
        else:
            if self._parts:
                others = reduce(add, self._parts[:fold] + self._parts[fold + 1 :])
                solver.loss.quadratic = Quadratic.of(self._stats.null, others)
                held_out = Quadratic.of(self._stats.null, self._parts[fold])
            solver.start(unit, self._null.coef)
        goal = goal_of(settings, GOAL if fold is None else GOAL._replace(cheap_decrement=1e-10))
        for points in PathSolver(solver, unit, goal, self._room).follow(alphas):
            solutions = solutions_of(solver, points, settings.tol, goal, with_raw=fold is None)
            yield solutions, partial(_mean_losses, test, points.coordinates, points.coef, held_out)

    def _designs_of(self, fold: int | None) -> tuple[Design, Design]:
        """The rows to fit to and to score on."""
        design, folds = self._design, self._folds
        if folds is not None and fold is not None:
            return folds.training(fold, design), folds.held_out(fold, design)
        if folds is not None and not design.in_memory:
            return Design(RowSubset(folds.reads), design.kernel, design.preview), design
        return design, design

    def _suits(self, solver: Solver) -> bool:
        """A ridge leaves out no column, so the path solver needs the whole Hessian to be worth having."""
        if self._settings.solver == "lbfgs":
            return False
        return (
            not self._unit.is_smooth
            or solver.sets.whole_price < 200 * solver.sets.one_pass
            or solver.sets.takes_all
        )

    def _one_by_one(
        self, design: Design, test: Design, alphas: Array
    ) -> Iterator[tuple[list[Solution], Callable[[], Array]]]:
        prepared, warm = Prepared(design, self._settings), None
        for alpha in alphas:
            solution = prepared.solve(float(alpha), warm, Progress(False, design.n_rows, "pass", None))
            warm = solution.raw
            yield (
                [solution],
                partial(_mean_losses, test, np.arange(test.shape[1]), test.layout.from_raw(warm)[None], None),
            )

    def _solver(self, design: Design) -> Solver:
        return Solver(replace(self._stats, design=design), n_solves=100)

    def _gram_of(self, fold: int) -> Sums:
        assert self._folds is not None
        return self._folds.held_out(fold, self._design).differentiate(self._stats.null, GRAM)


def _mean_losses(test: Design, coordinates: Array, coef: Array, quadratic: Quadratic | None) -> Array:
    if quadratic is not None and (known := quadratic.at(coef)) is not None:
        return known[0]
    sums = losses(restricted(test, coordinates), coef, with_gradient=False)
    return sums.totals / sums.weight
