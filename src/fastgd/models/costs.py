"""Rough prices of passes and Hessians, in multiply-adds, from which `auto` picks its method."""

from dataclasses import dataclass

from fastgd.models.design import Design

LARGEST_HESSIAN = 4096  # unknowns; its matrix is 128 MiB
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
        if n_unknowns > LARGEST_HESSIAN or n_factors * n_unknowns**2 > 4 * LARGEST_HESSIAN**2:
            return float("inf")
        factoring = n_factors * n_unknowns**2 * (n_unknowns / 3 + 300)
        return self.hessian_rows(n_blocks, n_unknowns, per_unknown) * self.hessian_row(n_blocks) + factoring

    def whole_hessian(self, n_outputs: int) -> float:
        return self.hessian(n_outputs * (n_outputs + 1) // 2, n_outputs * self.design.layout.n_slots)

    def hessian_is_cheap(self, n_outputs: int, patience: float) -> bool:
        """Whether it costs less than `patience` times the products that it would save on easy data."""
        return self.whole_hessian(n_outputs) < patience * 10 * (self.one_pass + NEGLIGIBLE)
