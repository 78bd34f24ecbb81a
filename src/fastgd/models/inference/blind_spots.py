"""The coefficients whose variance a sandwich cannot see.

If some change of coefficients moves the predictions of only one cluster, the fit zeroes that cluster's score
along it, whatever the noise. The same goes for a single row. The sandwich then leaves that noise out.

To find such changes, give each cluster its own mark m. A change v is confined to one cluster just if m Z v is
itself of the form Z u, so that regressing it on Z leaves nothing. Two more Gram matrices decide that.
"""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgd.data import Block
from fastgd.data.block import Array
from fastgd.data.groups import number_values
from fastgd.models.inference.algebra import Additive, eigenpairs_below, product
from fastgd.models.inference.clusters import ways_of
from fastgd.models.inference.estimate import Estimate
from fastgd.models.inference.gram import Gram
from fastgd.models.inference.information import Information, Middle
from fastgd.models.problem.design import Design

GOLDEN = (5**0.5 - 1) / 2  # its multiples' fractions lie as far apart as any
CONFINED = 1e-7  # a variance of the marks; it is 1/12 along a direction that all clusters share
SCREENED_ROWS = 2048

type Numbering = Callable[[Block], Array]


@dataclass(frozen=True)
class BlindSpots:
    """Changes of the unknowns that are confined to single clusters, each of unit length under H.

    Attributes:
        levels: A mask of the levels that are such a change by themselves.
        spans: Matrices of orthogonal columns. Different matrices may overlap.
    """

    levels: Array
    spans: list[Array]


def row_numbers(block: Block) -> Array:
    return block.place.first_row + np.arange(block.n_rows)


def cluster_numbers(way: int, labels: Array, block: Block) -> Array:
    """The same for a label in every block, given all the `labels`."""
    own = ways_of(block)[way]
    joint = number_values(np.concatenate([labels, own.values]))
    number = np.zeros(len(joint.values), np.int64)
    number[joint.codes[: len(labels)]] = np.arange(len(labels))
    return number[joint.codes[len(labels) :]][own.codes]


def find_blind_spots(
    design: Design,
    estimate: Estimate,
    information: Information,
    scatter: Middle,
    noise: float,
    numbering: Numbering,
) -> BlindSpots | None:
    """Tries only the directions in which the `scatter` is no more than `noise`. Most fits have none."""
    partition, variances = information.partition, information.level_variances
    levels = (variances > 0) & (scatter.diagonal * variances <= noise)
    spans = [information.root @ _vanishing(scatter.core, noise)]
    if scatter.applied is not None:  # the root's columns all move the levels too
        core, root = information.root_without_levels()
        mixed = product(scatter.applied[core].T, root)
        square = product(mixed.T, mixed, is_symmetric=True)
        vanishing = _vanishing(square, noise**2 + 1e-13 * float(square.trace()))
        spans.append(np.zeros((partition.size, vanishing.shape[1])))
        spans[-1][core] = root @ vanishing
    spans = [span for span in spans if span.size]
    if not (spans or levels.any()):
        return None

    marked = design.reduce_blocks(partial(_Marked.of, estimate, numbering))
    for index, span in enumerate(spans):
        moved = marked.once.times(partition, span)
        left = product(span.T, marked.twice.times(partition, span)) - product(
            moved.T, information.solve(moved)
        )
        spans[index] = span @ _vanishing(left, CONFINED)
    levels &= marked.twice.diagonal * variances - (marked.once.diagonal * variances) ** 2 < CONFINED
    return BlindSpots(levels, spans)


def confined_columns(design: Design, order: Array | None, clusters: Array) -> Array:
    """The columns of a design in memory that are constant outside one cluster, among the rows in `order`.

    Projecting out effects that cross the clusters spreads such a column thinly over all of them, which hides
    it from the search above. The usual case is a treatment that a single cluster received.
    """

    def are_confined(step: int, coordinates: Array) -> Array:
        rows = np.arange(0, len(clusters), step) if order is None else order[::step]
        rising = np.argsort(rows)
        values = design.on(replace(design.block, rows=rows[rising])).columns(coordinates)
        own = clusters[::step][rising]
        # Of two rows from different clusters, one holds the constant.
        probes = (values != values[row] for row in (0, (own != own[0]).argmax()))
        return np.any(
            [((own[:, None] == own[off.argmax(axis=0)]) | ~off).all(axis=0) for off in probes], axis=0
        )

    suspects = np.flatnonzero(are_confined(len(clusters) // SCREENED_ROWS + 1, np.arange(design.size)))
    return design.layout.columns[[j for j in suspects if are_confined(1, np.array([j]))[0]]]


def _vanishing(matrix: Array, bound: float) -> Array:
    return eigenpairs_below(matrix, bound)[1]


@dataclass(frozen=True)
class _Marked(Additive):
    """The Hessian with each row's weight times its mark, and times the mark's square."""

    once: Gram
    twice: Gram

    @classmethod
    def of(cls, estimate: Estimate, numbering: Numbering, block: Block) -> _Marked:
        marks = (numbering(block) + 1.0) * GOLDEN % 1
        weight = marks if block.weight is None else marks * block.weight
        return cls(*(estimate.hessian(replace(block, weight=w)) for w in (weight, weight * marks)))
