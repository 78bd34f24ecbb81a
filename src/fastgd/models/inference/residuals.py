"""What a fitted model leaves of each row."""

from dataclasses import dataclass

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.models.inference.estimate import weighted
from fastgd.models.problem.design import Kernel
from fastgd.models.problem.families import Family

KINDS = ("deviance", "pearson", "response")


@dataclass(frozen=True, eq=False)
class Residuals:
    """A picklable function of a block. `coef` is in the kernel's coordinates."""

    kernel: Kernel
    coef: Array
    kind: str

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}; got {self.kind!r}.")

    def __call__(self, block: Block) -> Array:
        kernel, family = self.kernel, self.kernel.family
        mean = kernel.map_rows(block, "mean", self.coef)
        difference = _outcomes(block, family.n_outputs) - mean
        if self.kind == "response":
            residuals = difference
        elif self.kind == "pearson":
            residuals = pearson_residuals(family, kernel.prepare(block), mean)
        else:
            block = kernel.prepare(block)
            residuals = _root_weighted(np.sqrt(2 * np.maximum(self._losses(block), 0)), block)
            residuals *= np.sign(difference) if family.n_outputs == 1 else 1
        return residuals[:, 0] if residuals.shape[1] == 1 else residuals

    def _losses(self, block: Block) -> Array:
        if self.kernel.family.n_outputs == 1:
            return self.kernel.map_rows(block, "terms", self.coef)[:, :1]
        assert block.y is not None
        logs = self.kernel.map_rows(block, "log_probabilities", self.coef)
        return -np.take_along_axis(logs, block.y.astype(np.intp)[:, None], axis=1)


def pearson_residuals(family: Family, block: Block, mean: Array) -> Array:
    """Rows x outputs, as `mean` is. Their squares add up to Pearson's statistic."""
    deviation = np.sqrt(np.maximum(family.variance(mean), 1e-300))
    return _root_weighted((_outcomes(block, family.n_outputs) - mean) / deviation, block)


def _outcomes(block: Block, n_outputs: int) -> Array:
    assert block.y is not None
    return block.y[:, None] if n_outputs == 1 else block.y[:, None] == np.arange(n_outputs)


def _root_weighted(values: Array, block: Block) -> Array:
    return weighted(values, None if block.weight is None else np.sqrt(block.weight, dtype=np.float64))
