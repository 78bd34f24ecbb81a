"""Rough prices of passes and Hessians, in multiply-adds, from which `auto` picks its method."""

from dataclasses import dataclass

from fastgd.data.block import Array
from fastgd.models.problem.column_stats import ColumnStats
from fastgd.models.problem.design import Design

LARGEST_HESSIAN = 4096  # unknowns; its matrix is 128 MiB
LARGEST_BESIDE_LARGER_DATA = 16_384
NEGLIGIBLE = 2e7  # about a millisecond
ROWS_PER_UNKNOWN = 30  # the least for a sampled Hessian, whose error is about sqrt(unknowns / rows)


@dataclass(frozen=True)
class Costs:
    """Prices for one design."""

    design: Design
    entries_per_row: float

    @property
    def one_pass(self) -> float:
        n_outputs, layout = self.design.family.n_outputs, self.design.layout
        row = layout.n_dense * (14 + 2 * n_outputs) + n_outputs * (25 * self.entries_per_row + 100) + 150
        return (
            self.design.n_rows * row * (1 if self.design.in_memory or self.design.source.distributed else 3)
        )

    def can_hold(self, size: int, n_matrices: int = 1) -> bool:
        """Whether square matrices are of modest size, or no larger than dense data in memory."""
        cells, design = n_matrices * size**2, self.design
        if size <= LARGEST_HESSIAN and cells <= 4 * LARGEST_HESSIAN**2:
            return True
        n_dense_cells = design.n_rows * design.layout.n_stored_dense * design.in_memory
        return cells <= min(n_dense_cells, LARGEST_BESIDE_LARGER_DATA**2)

    def hessian_row(self, n_blocks: int) -> float:
        n_dense, entries = self.design.layout.n_dense, self.entries_per_row
        return n_blocks * (n_dense * (n_dense + 8) / 2 + entries * (2 * n_dense + 10 * entries) + 35)

    def hessian_rows(self, n_blocks: int, n_unknowns: int, per_unknown: int = ROWS_PER_UNKNOWN) -> int:
        """How many rows a Hessian should be estimated from: all, or enough to cost about half a pass."""
        n_rows, price = self.design.n_rows, self.hessian_row(n_blocks) + 1
        rows = max(max(0.55 * self.one_pass, NEGLIGIBLE) / price, per_unknown * n_unknowns)
        return n_rows if rows > n_rows * (0.5 if per_unknown == ROWS_PER_UNKNOWN else 0.8) else int(rows)

    def hessian(
        self, n_blocks: int, n_unknowns: int, n_factors: int = 1, per_unknown: int = ROWS_PER_UNKNOWN
    ) -> float:
        """Of estimating some blocks, and factoring `n_factors` matrices of `n_unknowns` rows."""
        if not self.can_hold(n_unknowns, n_factors):
            return float("inf")
        factoring = n_factors * _factoring(n_unknowns)
        return self.hessian_rows(n_blocks, n_unknowns, per_unknown) * self.hessian_row(n_blocks) + factoring

    def whole_hessian(self, n_outputs: int, per_unknown: int = ROWS_PER_UNKNOWN) -> float:
        n_unknowns = n_outputs * self.design.layout.n_coordinates
        return self.hessian(n_outputs * (n_outputs + 1) // 2, n_unknowns, 1, per_unknown)

    def exact_hessian(self, n_outputs: int, n_rows: int) -> float:
        """Of the whole Hessian of so many rows, and its factor."""
        if not self.can_hold(n_unknowns := n_outputs * self.design.layout.n_coordinates):
            return float("inf")
        return n_rows * self.hessian_row(n_outputs * (n_outputs + 1) // 2) + _factoring(n_unknowns)

    def row_space(self) -> float:
        """Of the rows' Gram matrix and its factor. Two sparse rows are taken to share few entries."""
        n_rows = self.design.n_rows
        return n_rows**2 * (self.design.layout.n_dense / 2 + 5 * self.entries_per_row + 100) + _factoring(
            n_rows
        )

    def hessian_is_cheap(self, n_outputs: int, patience: float) -> bool:
        """Whether it costs less than `patience` times the products that it would save on easy data."""
        return self.whole_hessian(n_outputs) < patience * 10 * (self.one_pass + NEGLIGIBLE)


def costs_of(stats: ColumnStats, coordinates: Array) -> Costs:
    """The prices for the design of some coordinates alone."""
    layout = stats.design.layout
    entries = min(
        2 * float(stats.frequency[coordinates[coordinates >= layout.n_dense]].sum()), stats.entries_per_row
    )
    return Costs(stats.design.with_layout(layout.restricted(coordinates)), entries)


def _factoring(n: int) -> float:
    return n**2 * (n / 3 + 300)
