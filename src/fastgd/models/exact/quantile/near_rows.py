"""The rows that may change sides, gathered in memory. Each of the others adds a linear term to the loss."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array, concatenate, take
from fastgd.data.source import MemorySource
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.residuals import counted_weights, residuals


@dataclass
class Neighbourhood:
    """The rows whose residual at `centre` is at most `reach`, or has another sign at one of the `trials`.

    It names no row, so it means the same wherever the blocks are.
    """

    centre: Array
    reach: float
    trials: list[Array] = field(default_factory=list)

    def gather(self, design: Design) -> Design:
        blocks = design.reduce_blocks(partial(self._of_block, design.kernel))
        block = blocks[0] if len(blocks) == 1 else concatenate(blocks)
        return Design(MemorySource(design.source.schema, block), design.kernel, prepared=True)

    def _of_block(self, kernel: Kernel, block: Block) -> list[Block]:
        residual = residuals(kernel, self.centre, block)
        is_near = ~((residual > self.reach) | (residual < -self.reach))
        for trial in self.trials:
            is_near |= (residuals(kernel, trial, block) > 0) != (residual > 0)
        if (weight := counted_weights(block)) is not None:
            is_near &= weight > 0
        rows = np.flatnonzero(is_near)
        return [take(block, rows if block.rows is None else block.rows[rows])]

    def extend(self, sample: Design, trial: Array, share: float) -> None:
        """Add the rows that change sides first on the way to `trial`, up to about a `share` of all."""
        before, after = (residuals(sample.kernel, x, sample.block) for x in (self.centre, trial))
        crosses = (before > 0) != (after > 0)
        when = np.sort(before[crosses] / (before[crosses] - after[crosses]))
        allowed = int(share * sample.n_rows) + np.count_nonzero(np.abs(before[crosses]) <= self.reach) + 1
        self.trials.append(
            trial if len(when) <= allowed else self.centre + when[allowed] * (trial - self.centre)
        )
