"""A block of rows in the form that the native passes read."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.sparse import csr_array, csr_matrix

type Array = NDArray[Any]
type Csr = csr_array[Any] | csr_matrix[Any]

# The fields of a block, beside the design's numbers, that hold one entry for each row.
ROW_FIELDS = ("codes", "y", "weight", "offset", "clusters", "groups", "own_offset")


class Place(NamedTuple):
    """Where some rows came from, for error messages."""

    origin: str | None = None
    first_row: int = 0
    kept: Array | None = None  # a mask of those rows that were not left out
    parts: tuple[tuple[int, Any], ...] = ()  # for rows from several places, the length and place of each

    def row(self, index: int | np.integer[Any]) -> str:
        for length, part in self.parts:
            if index < length:
                return str(part.row(index))
            index -= length
        if self.kept is not None:
            index = np.flatnonzero(self.kept)[index]
        return f"row {self.first_row + int(index)}" + (f" of {self.origin}" if self.origin else "")

    @property
    def suffix(self) -> str:
        return f" in {self.origin}" if self.origin else ""


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of the design, with their responses.

    The design's columns are in *storage order*: the dense columns and then the level columns, or the
    columns of `sparse`. Numeric arrays are native-endian bool, (u)int8-64, float32 or float64, with any
    strides, and aligned but for a dense matrix. They are often the user's own, so nothing may write to them.

    Attributes:
        n_rows: The length of every array.
        dense: A 2-D array, or a tuple of columns, each with its own dtype. None without numeric columns.
        sparse: A CSR matrix of valid structure, whose indices may be unsorted or repeated. Never beside
            `dense` or `codes`.
        codes: C-order int32, a column for each categorical: the index among all the level columns of the
            schema, or -1 for a reference or unseen level.
        y: The response, or class indices.
        weight: Non-negative weights.
        offset: A known term of the linear predictor.
        clusters: Labels of any type. For several kinds of cluster, a structured array with a field for each.
        rows: Sorted int64 indices. If given, only these rows count.
        place: Where the rows came from, and which of their neighbours were left out.
        n_dropped: How many of those had a missing value.
        groups: C-order int32, a column for each absorbed factor: the index among all their levels.
        own_offset: Beside `groups`, the offset without the fitted effects, which `offset` includes.
    """

    n_rows: int
    dense: Array | tuple[Array, ...] | None = None
    sparse: Csr | None = None
    codes: Array | None = None
    y: Array | None = None
    weight: Array | None = None
    offset: Array | None = None
    clusters: Array | None = None
    rows: Array | None = None
    place: Place = Place()  # noqa: RUF009
    n_dropped: int = 0
    groups: Array | None = None
    own_offset: Array | None = None

    @property
    def null_offset(self) -> Array | None:
        """The offset of a model without columns or effects."""
        return self.offset if self.groups is None else self.own_offset

    @property
    def n_stored(self) -> int:
        """The number of rows before any were left out."""
        return self.n_rows if self.place.kept is None else len(self.place.kept)

    def counted(self, values: Array) -> Array:
        """Of one value for each row, those of the rows that count."""
        return values if self.rows is None else values[self.rows]


def take(block: Block, rows: Array) -> Block:
    """Copy the given rows into a new block, whose dense part is one 2-D array."""
    fields = {name: values[rows] for name in ROW_FIELDS if (values := getattr(block, name)) is not None}
    if isinstance(block.dense, tuple):
        fields["dense"] = np.stack([column[rows] for column in block.dense]).T
    elif block.dense is not None:
        fields["dense"] = block.dense[rows]
    if block.sparse is not None:
        fields["sparse"] = block.sparse[rows]
    return Block(len(rows), **fields)


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join blocks that have the same fields."""
    fields: dict[str, Any] = {}
    if isinstance(blocks[0].dense, tuple):
        columns: list[Any] = [block.dense for block in blocks]
        fields["dense"] = tuple(map(np.concatenate, zip(*columns, strict=True)))
    if any(block.sparse is not None for block in blocks):  # a Dask array may mix dense and sparse chunks
        chunks: list[Any] = [block.dense if block.sparse is None else block.sparse for block in blocks]
        fields["sparse"] = sparse.vstack([sparse.csr_array(chunk) for chunk in chunks], format="csr")
    for name in ROW_FIELDS if fields else ("dense", *ROW_FIELDS):
        if getattr(blocks[0], name) is not None:
            fields[name] = np.concatenate([getattr(block, name) for block in blocks])
    return Block(sum(block.n_rows for block in blocks), **fields)


def joined(blocks: Sequence[Block]) -> Block:
    """`concatenate`, remembering where each row came from and which were left out."""
    kept = None
    if any(block.place.kept is not None for block in blocks):
        masks = [np.ones(b.n_rows, bool) if b.place.kept is None else b.place.kept for b in blocks]
        kept = np.concatenate(masks)
    place = Place(kept=kept, parts=tuple((block.n_rows, block.place) for block in blocks))
    return replace(concatenate(blocks), place=place, n_dropped=sum(block.n_dropped for block in blocks))
