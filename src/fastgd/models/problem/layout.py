"""The coordinates that the solvers work in, and the way to and from the user's.

The kernels see *coordinates*: first the dense ones, which are shifted and scaled and end with the
intercept, then sparse ones as they are. *Raw* coefficients are those of the design's columns in storage
order, with the intercept last. Both have one row for each output of the model.
"""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgd._native._fastgd import convert_coefficients
from fastgd.data import Block, Schema
from fastgd.data.block import Array


@dataclass(frozen=True, eq=False)
class Layout:
    """Which design column each coordinate holds, and how. See `fg_layout` in csrc/tile/model.h.

    Attributes:
        n_columns: The width of the design.
        n_stored_dense: How many of those columns the blocks hold densely.
        shift, scale: For each dense coordinate.
        chosen: The column in each coordinate, where `n_columns` is the intercept. None for all, in order.
    """

    n_columns: int
    n_stored_dense: int
    has_intercept: bool
    shift: Array
    scale: Array
    chosen: Array | None = None

    @classmethod
    def plain(cls, schema: Schema, block: Block, has_intercept: bool) -> Layout:
        """Every column as it is."""
        n_stored = 0 if block.sparse is not None else schema.n_dense
        shift = np.zeros(n_stored + has_intercept)
        shift[n_stored:] = -1
        return cls(schema.n_columns, n_stored, has_intercept, shift, np.ones(len(shift)))

    @property
    def n_dense(self) -> int:
        return len(self.shift)

    @property
    def n_coordinates(self) -> int:
        return self.n_columns + self.has_intercept if self.chosen is None else len(self.chosen)

    @property
    def is_all_dense(self) -> bool:
        """Whether every column of the design has a dense coordinate."""
        return self.n_dense == self.n_columns + self.has_intercept

    @property
    def intercept(self) -> slice:
        """The intercept's coordinate, or no coordinate."""
        return slice(self.n_dense - self.has_intercept, self.n_dense)

    @cached_property
    def columns(self) -> Array:
        """The column in each coordinate."""
        if self.chosen is not None:
            return self.chosen
        return np.concatenate([self._dense_columns, np.arange(self.n_stored_dense, self.n_columns)])

    @cached_property
    def coordinate_scale(self) -> Array:
        return np.concatenate([self.scale, np.ones(self.n_coordinates - self.n_dense)])

    @cached_property
    def coordinate_of(self) -> Array | None:
        """The coordinate of each sparsely stored column, or None if they follow the dense ones in order."""
        if self.chosen is None:
            return None
        coordinates = np.full(self.n_columns + 1, -1, np.int32)
        coordinates[self.chosen] = np.arange(self.n_coordinates)
        return coordinates[self.n_stored_dense :]

    @cached_property
    def dense_subset(self) -> list[int] | None:
        """The densely stored columns that have coordinates, or None for all."""
        if self.chosen is None:
            return None
        subset = self.chosen[self.chosen < self.n_stored_dense]
        return None if len(subset) == self.n_stored_dense else subset.tolist()

    def standardised(self, shift: Array, scale: Array) -> Layout:
        """The same coordinates, with each dense one's z replaced by (z - shift) * scale."""
        return replace(self, shift=self.shift + shift / self.scale, scale=self.scale * scale)

    def scaled_like(self, other: Layout) -> Layout:
        """These coordinates, with the shifts and scales of another's dense ones."""
        return replace(self, shift=other.shift, scale=other.scale)

    def promoted(self, coordinates: Array) -> Layout:
        """With some sparse coordinates made dense, so that they can be centred. Only tiles are densified."""
        at = self.intercept.start
        chosen = np.insert(np.delete(self.columns, coordinates), at, self.columns[coordinates])
        shift, scale = (
            np.insert(self.shift, at, np.zeros(len(coordinates))),
            np.insert(self.scale, at, np.ones(len(coordinates))),
        )
        return replace(self, shift=shift, scale=scale, chosen=chosen)

    def restricted(self, coordinates: Array) -> Layout:
        """With only the given coordinates, which must be sorted and include any intercept."""
        dense = coordinates[coordinates < self.n_dense]
        return replace(
            self, shift=self.shift[dense], scale=self.scale[dense], chosen=self.columns[coordinates]
        )

    @property
    def promoted_columns(self) -> Array:
        """The sparsely stored columns that have dense coordinates."""
        return self._dense_columns[self.n_stored_dense : self.intercept.start]

    def dense_part(self, columns: Array, n_columns: int) -> Layout:
        """The dense coordinates alone, in a design of `n_columns`, of which this one's are `columns`."""
        chosen = self._dense_columns.copy()
        chosen[: self.intercept.start], chosen[self.intercept] = (
            columns[chosen[: self.intercept.start]],
            n_columns,
        )
        return replace(self, n_columns=n_columns, chosen=chosen)

    def with_sparse(self, columns: Array) -> Layout:
        """The way back from `dense_part`. The `columns` are sorted, and include the dense ones."""
        layout = replace(self, n_columns=len(columns), chosen=None)
        if not len(promoted := np.searchsorted(columns, self.promoted_columns)):
            return layout
        order = np.arange(len(columns) + self.has_intercept)
        stored, rest = np.split(np.delete(order[: len(columns)], promoted), [self.n_stored_dense])
        return replace(layout, chosen=np.concatenate([stored, promoted, order[len(columns) :], rest]))

    def to_raw(self, coef: Array) -> Array:
        return convert_coefficients(self, coef.reshape(-1, self.n_coordinates), True)

    def from_raw(self, raw: Array) -> Array:
        return convert_coefficients(self, raw, False)

    @cached_property
    def _dense_columns(self) -> Array:
        if self.chosen is not None:
            return self.chosen[: self.n_dense]
        columns = np.arange(self.n_dense)
        columns[self.intercept] = self.n_columns
        return columns

    @property
    def sparse_columns(self) -> Array | slice:
        return (
            slice(self.n_stored_dense, self.n_columns) if self.chosen is None else self.chosen[self.n_dense :]
        )

    def __reduce__(self) -> tuple[object, ...]:
        # Leaves out the cached arrays, which would travel with every Dask pass.
        return Layout, (
            self.n_columns,
            self.n_stored_dense,
            self.has_intercept,
            self.shift,
            self.scale,
            self.chosen,
        )
