"""The folds of cross-validation, as designs that share the rows of the whole."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.data.subsets import BlockKey, RowSubset, SharedReads, block_key
from fastgd.models.problem.design import Design

PREVIEW_ROWS = 50_000


@dataclass
class _Outline:
    """What a splitter needs of one block."""

    key: BlockKey
    y: Array
    has_weight: Array
    groups: Array | None
    kept: Array

    @classmethod
    def of(cls, block: Block) -> list[_Outline]:
        assert block.y is not None
        everywhere = np.ones(block.n_rows, bool)
        has_weight = everywhere if block.weight is None else block.weight > 0
        kept = everywhere if block.place.kept is None else block.place.kept
        return [cls(block_key(block), block.y, has_weight, block.clusters, kept)]


class Folds:
    """Each fold's training rows and held-out rows.

    Attributes:
        reads: Through which the folds' designs reach rows that are not in memory.
        is_partition: Whether each row is held out once, and is trained on in every other fold.
    """

    def __init__(self, design: Design, cv: Any) -> None:
        """`cv` is a count, a splitter, or pairs of indices. Any groups are the blocks' `clusters`."""
        self.reads = SharedReads(design.source)
        blocks = design.reduce_blocks(_Outline.of)
        y, has_weight, kept = (
            np.concatenate([getattr(b, name) for b in blocks]) for name in ("y", "has_weight", "kept")
        )
        grouped = [block.groups for block in blocks if block.groups is not None]
        groups = np.concatenate(grouped) if grouped else None
        classes = design.source.schema.classes
        self._keys, self._ends = (
            [block.key for block in blocks],
            np.cumsum([len(block.y) for block in blocks]),
        )
        self._bits: list[tuple[Array, Array]] = []
        times_held, self.is_partition = np.zeros(len(y), np.int32), True
        labels = None if classes is None else y.astype(np.intp)
        for fold, (train, test) in enumerate(
            _masks(cv, y if labels is None else labels, groups, kept, classes is not None)
        ):
            for mask, name in ((train, "training"), (test, "held-out")):
                if not (mask & has_weight).any():
                    raise ValueError(f"Fold {fold} of cv has no {name} row with any weight; use fewer folds.")
            if labels is not None and classes is not None:
                _require_classes(fold, classes, labels[has_weight], train[has_weight])
            times_held += test
            self.is_partition &= bool((train != test).all())
            self._bits.append((np.packbits(train), np.packbits(test)))
        if not self._bits:
            raise ValueError("cv gave no folds. If it is a generator, it may have been used up; pass a list.")
        self.is_partition &= bool((times_held == 1).all())

    def __len__(self) -> int:
        return len(self._bits)

    def training(self, fold: int, design: Design) -> Design:
        """`design` has the rows that were split, in any layout."""
        part = self._subset(self._bits[fold][0], design)
        if part.in_memory or design.family.is_quadratic:
            return part
        return Design(part.source, part.kernel, part.source.sample(PREVIEW_ROWS, 0))

    def held_out(self, fold: int, design: Design) -> Design:
        return self._subset(self._bits[fold][1], design)

    def _subset(self, bits: Array, design: Design) -> Design:
        mask = np.unpackbits(bits, count=self._ends[-1]).view(bool)
        if design.in_memory:
            return design.on(replace(design.block, rows=np.flatnonzero(mask)))
        masks = dict(zip(self._keys, np.split(mask, self._ends[:-1]), strict=True))
        return Design(RowSubset(self.reads, masks), design.kernel)


def _masks(
    cv: Any, y: Array, groups: Array | None, kept: Array, has_classes: bool
) -> Iterator[tuple[Array, Array]]:
    """A count splits the rows that were kept. Anything else may hold indices, so it sees every row given."""
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
    if isinstance(cv, Integral):
        splitter, kept = _default_splitter(int(cv), groups is not None, has_classes), kept[kept]
    elif isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise ValueError(f"cv must be a number of folds, a splitter or a list of (train, test); got {cv!r}.")
    else:
        splitter = model_selection.check_cv(cv)
    if not kept.all():  # a row that was left out borrows from the one before it
        nearest = np.maximum(kept.cumsum() - 1, 0)
        y, groups = y[nearest], None if groups is None else groups[nearest]
    for train, test in splitter.split(np.empty((len(kept), 0)), y, groups):
        yield _mask(train, len(kept))[kept], _mask(test, len(kept))[kept]


def _default_splitter(n_folds: int, has_groups: bool, has_classes: bool) -> Any:
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2 folds; got {n_folds}.")
    if has_groups:
        return (model_selection.StratifiedGroupKFold if has_classes else model_selection.GroupKFold)(n_folds)
    return (model_selection.StratifiedKFold if has_classes else model_selection.KFold)(n_folds)


def _mask(rows: Any, n_rows: int) -> Array:
    mask, rows = np.zeros(n_rows, bool), np.asarray(rows)
    try:
        mask[rows if rows.size else []] = True
    except IndexError as error:
        raise ValueError(f"cv must give indices among the {n_rows} rows: {error}.") from error
    if rows.dtype != bool and np.count_nonzero(mask) < rows.size:
        raise ValueError("cv names a row twice in one fold; to repeat rows, use sample_weight.")
    return mask


def _require_classes(fold: int, classes: Array, labels: Array, train: Array) -> None:
    in_all, in_fold = (np.bincount(some, minlength=len(classes)) for some in (labels, labels[train]))
    if (lacking := (in_fold == 0) & (in_all > 0)).any():
        label = lacking.argmax()
        raise ValueError(
            f"The training rows of fold {fold} lack the class {classes.tolist()[label]!r}, which has "
            f"{in_all[label]} of all the rows. Use stratified folds, or merge or drop that class."
        )
