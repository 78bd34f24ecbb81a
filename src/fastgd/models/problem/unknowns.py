"""The coefficients that a dense Hessian covers."""

from functools import cache

import numpy as np

from fastgd.data.block import Array


class Unknowns:
    """The outputs whose coefficients a Hessian covers.

    Softmax is unchanged by adding one vector to every class's coefficients, so its Hessian is singular. A
    `reference` class is held still to remove that freedom, and steps are then centred over the classes,
    which is where an L2 penalty wants them.
    """

    def __init__(self, shape: tuple[int, int], reference: int | None = None) -> None:
        self.shape = shape
        self.reference = reference
        self.outputs = tuple(k for k in range(shape[0]) if k != reference)
        self.pairs = _pairs(self.outputs)
        self.size = len(self.outputs) * shape[1]

    def restrict(self, vectors: Array) -> Array:
        """From the last axis over all coefficients to the last axis over the unknowns."""
        if self.reference is None:
            return vectors
        lead = vectors.shape[:-1]
        return vectors.reshape(*lead, *self.shape)[..., self.outputs, :].reshape(*lead, -1)

    def extend(self, vectors: Array) -> Array:
        if self.reference is None:
            return vectors
        lead = vectors.shape[:-1]
        whole = np.zeros((*lead, *self.shape))
        whole[..., self.outputs, :] = vectors.reshape(*lead, -1, self.shape[1])
        return (whole - whole.mean(axis=-2, keepdims=True)).reshape(*lead, -1)

    def assemble(self, blocks: Array, weight: float, l2: Array) -> Array:
        """The penalised mean loss's Hessian, from the sums for `pairs`, which it may overwrite."""
        n, n_coordinates = len(self.outputs), self.shape[1]
        blocks /= weight
        if self.shape[0] == 1:
            blocks.reshape(-1)[:: n_coordinates + 1] += l2
            return blocks[0]
        rows, columns = np.tril_indices(n)
        share = (rows == columns) - (0 if self.reference is None else 1 / self.shape[0])
        blocks.reshape(len(blocks), -1)[:, :: n_coordinates + 1] += share[:, None] * l2
        matrix = np.empty((n, n_coordinates, n, n_coordinates))
        matrix[rows, :, columns] = matrix[columns, :, rows] = blocks
        return matrix.reshape(n * n_coordinates, -1)

    def diagonal(self, matrix: Array) -> Array:
        """Over all outputs and coordinates; infinite for the reference."""
        if self.reference is None:
            return matrix.diagonal().reshape(self.shape).copy()
        whole = np.full(self.shape, np.inf)
        whole[self.outputs, :] = matrix.diagonal().reshape(-1, self.shape[1])
        return whole


@cache
def _pairs(outputs: tuple[int, ...]) -> Array:
    return np.array([(k, other) for k in outputs for other in outputs if other <= k], np.int32)
