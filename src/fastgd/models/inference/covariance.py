"""The covariance of a summary's coefficients, in factors, since a large one is seldom wanted whole."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastgd.data.block import Array, Csr
from fastgd.models.inference.algebra import product
from fastgd.models.inference.fitted import Arrangement
from fastgd.models.inference.information import Information, Middle
from fastgd.models.inference.rows import Rows
from fastgd.models.problem.layout import Layout


@dataclass(frozen=True)
class Covariance:
    """R M R', plus what the levels of one factor add, plus a diagonal.

    Attributes:
        root, middle: R and M, where a number stands for a multiple of the identity.
        diagonal: For each coefficient.
        levels: Their places among the coefficients.
        border: B, such that they add B R' to their rows and its transpose to their columns.
        scores: Pairs (f, S), such that they add the sum of f S'S to their own block.
    """

    root: Array
    middle: Array | float
    diagonal: Array
    levels: Array
    border: Array | None = None
    scores: tuple[tuple[float, Csr], ...] = ()

    @classmethod
    def inverse_of(cls, information: Information, layout: Layout, arrangement: Arrangement) -> Covariance:
        root = np.ascontiguousarray(arrangement.from_coordinates(layout, information.root.T).T)
        levels, diagonal = (
            arrangement.places(layout.columns[information.partition.levels]),
            np.zeros(len(root)),
        )
        diagonal[levels] = information.level_variances
        return cls(root, 1.0, diagonal, levels)

    def around(self, middle: Middle, information: Information) -> Covariance:
        """The sandwich, of which this is the inverse of the information."""
        if middle.applied is None:
            return Covariance(self.root, middle.core, self.diagonal, self.levels)
        variances, diagonal = information.level_variances, np.zeros(len(self.root))
        if not middle.scores:
            diagonal[self.levels] = middle.diagonal * variances**2
        border = middle.applied[information.partition.levels] * variances[:, None]
        scores = tuple(
            (
                factor,
                sparse.csr_array(
                    (part.data * variances[part.indices], part.indices, part.indptr), part.shape
                ),
            )
            for factor, part in middle.scores
        )
        return Covariance(self.root, middle.core, diagonal, self.levels, border, scores)

    def scaled(self, factor: float) -> Covariance:
        assert self.border is None
        return Covariance(self.root, self.middle * factor, self.diagonal * factor, self.levels)

    def raised(self, variances: Array) -> Covariance:
        return replace(self, diagonal=self.diagonal + variances)

    def variances(self) -> Array:
        variances = np.vecdot(self._times_middle(self.root), self.root) + self.diagonal
        if self.border is not None:
            variances[self.levels] += 2 * np.vecdot(self.border, self.root[self.levels]) + self._of_scores()
        return variances

    def variances_of(self, rows: Rows) -> Array:
        """Of each row's product with the coefficients. No row may have two levels."""
        whitened, diagonal = rows @ self.root, self.diagonal.copy()
        variances = np.vecdot(self._times_middle(whitened), whitened)
        if self.border is not None:
            variances += 2 * np.vecdot(rows.sparse_columns(self.levels) @ self.border, whitened)
            diagonal[self.levels] += self._of_scores()
        return variances + rows.squared() @ diagonal if diagonal.any() else variances

    def among(self, places: Array) -> Array:
        shape = len(places), len(self.root)
        return self.of(sparse.csr_array((np.ones(len(places)), places, np.arange(len(places) + 1)), shape))

    def of(self, combinations: Csr) -> Array:
        """The covariance of the coefficients' products with some rows."""
        whitened = combinations @ self.root
        matrix = product(self._times_middle(whitened), whitened.T, is_symmetric=True)
        if self.diagonal.any():
            matrix += ((combinations * self.diagonal) @ combinations.T).toarray()
        if self.border is not None:
            of_levels = combinations[:, self.levels]
            matrix += product(2 * (of_levels @ self.border), whitened.T)
            for factor, part in self.scores:
                sums = part @ of_levels.T
                matrix += factor * (sums.T @ sums).toarray()
        return (matrix + matrix.T) / 2

    def _times_middle(self, rows: Array) -> Array:
        return product(rows, self.middle) if isinstance(self.middle, np.ndarray) else rows * self.middle

    def _of_scores(self) -> Array:
        squares = (f * np.bincount(part.indices, part.data**2, len(self.levels)) for f, part in self.scores)
        return sum(squares, np.zeros(len(self.levels)))
