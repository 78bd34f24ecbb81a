"""The covariance that was asked for, with guards where a sandwich would show false certainty."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from fastgd.data.block import Array
from fastgd.models.inference.blind_spots import (
    Numbering,
    cluster_numbers,
    confined_columns,
    find_blind_spots,
    row_numbers,
)
from fastgd.models.inference.clusters import Clusters, repaired
from fastgd.models.inference.covariance import Covariance
from fastgd.models.inference.first_pass import FirstPass
from fastgd.models.inference.information import Middle
from fastgd.models.inference.sandwich import row_scatter

PERFECT_NOTE = "The fit is perfect, so the standard errors show only the rounding error of the coefficients."
SHRUNK_NOTE = (
    "The penalised fit leaves too little in the residuals to measure some coefficients' variance. Where the "
    "sandwich gave under half of the model's own, the model's is shown."
)
REPAIR_NOTE = (
    "The multi-way cluster covariance had a negative eigenvalue, as happens with few clusters. Along such "
    "directions it was replaced by the sum of the one-way covariances, which errs on the large side."
)


@dataclass
class Errors:
    """A covariance with its diagonal.

    Attributes:
        unseen: A mask of the coefficients whose variance the sandwich misses.
        n_clusters: In each way.
    """

    covariance: Covariance
    variances: Array
    unseen: Array
    n_clusters: tuple[int, ...] = ()
    notes: list[str] = field(default_factory=list)

    def raise_to(self, floor: Array, where: Array, note: str) -> None:
        if where.any():
            self.covariance = self.covariance.raised(np.where(where, floor - self.variances, 0))
            self.variances = np.where(where, floor, self.variances)
            self.notes += [] if note in self.notes else [note]


class ErrorAnalysis:
    def __init__(self, first: FirstPass) -> None:
        self.first, self.information, self.request = first, first.information, first.request
        self.inverse = Covariance.inverse_of(first.information, first.design.layout, first.arrangement)

    def errors(self) -> Errors:
        first = self.first
        if not self.request.is_sandwich or not first.design.size:
            # With absorbed effects, fixest corrects for degrees of freedom even if the dispersion is known.
            is_corrected = first.absorbed and not first.has_dispersion and first.df_resid > 0
            errors = self._with(
                self._classical((first.n_obs - 1) / first.df_resid if is_corrected else first.dispersion)
            )
        else:
            errors = self._clustered() if self.request.cov == "cluster" else self._of_rows()
        if first.perfect_noise is not None:
            floor = first.perfect_noise * self._unit_variances
            errors.raise_to(floor, errors.variances < floor, PERFECT_NOTE)
        elif self.request.is_sandwich and self.information.of_data is not None:
            floor = self._classical(first.typical_score).variances()
            errors.raise_to(floor, errors.variances < floor / 2, SHRUNK_NOTE)
        elif self.request.is_sandwich:
            errors.unseen |= errors.variances <= self._noise * self._unit_variances
        return errors

    @cached_property
    def _unit_variances(self) -> Array:
        return self.inverse.variances()

    @cached_property
    def _noise(self) -> float:
        """A scatter that the fit's own inexactness, or rounding, could account for."""
        first = self.first
        return (
            4 * first.decrement
            + min(first.rounding, 1e-6 * first.mean_deviance)
            + 1e-13 * first.mean_deviance
        )

    def _with(self, covariance: Covariance) -> Errors:
        variances = covariance.variances()
        return Errors(covariance, variances, np.zeros(len(variances), bool))

    def _classical(self, dispersion: float) -> Covariance:
        if (of_data := self.information.of_data) is None:
            return self.inverse.scaled(dispersion)
        return self.inverse.around(of_data * dispersion, self.information)

    def _of_rows(self) -> Errors:
        first = self.first
        scatter = row_scatter(first.design, first.estimate, self.information, self.request)
        factor = first.n_obs / first.df_resid if self.request.cov == "HC1" else 1
        errors = self._with(self.inverse.around(scatter * factor, self.information))
        errors.unseen = self._unseen(scatter, row_numbers)
        return errors

    def _clustered(self) -> Errors:
        first, clusters = self.first, Clusters.of(self.first.design, self.first.estimate)
        scatters = list(clusters.scatters(self.information))
        n_ways = len(clusters.ways)
        counts = tuple(count for _, count, _ in scatters[:n_ways])
        if min(counts) < 2:
            raise ValueError("cov='cluster' needs at least two clusters, but every row is in the same one.")
        terms = list(self._cluster_terms(clusters, scatters, min(counts)))
        middle, one_way_sum = reduce(add, terms), reduce(add, terms[:n_ways])
        mended = repaired(middle, one_way_sum) if n_ways > 1 else None
        errors = self._with(self.inverse.around(mended or middle, self.information))
        errors.n_clusters, errors.notes = counts, [REPAIR_NOTE] * bool(mended)
        for index, way in enumerate(clusters.ways):
            errors.unseen |= self._unseen(scatters[index][2], partial(cluster_numbers, index, way.values))
            if first.absorbed:
                confined = confined_columns(first.unprojected, first.absorbed.order, way.codes)
                errors.unseen[first.arrangement.places(confined)] = True
        negative = ~errors.unseen & (errors.variances < 0)
        if n_ways > 1 and negative.any() and not first.is_perfect:
            one_way = self.inverse.around(one_way_sum, self.information)
            errors.raise_to(one_way.variances(), negative, REPAIR_NOTE)
        return errors

    def _cluster_terms(
        self, clusters: Clusters, scatters: list[tuple[int, int, Middle]], fewest: int
    ) -> Iterator[Middle]:
        """Each with its sign and small-sample factor: Stata's, or with absorbed effects fixest's."""
        first, df_resid = self.first, self.first.df_resid
        if absorbed := first.absorbed:
            groups, bound = first.design.block.groups, sum(first.design.source.schema.absorbed_sizes)
            assert groups is not None
            for factor, count in enumerate(absorbed.n_levels):
                if count >= fewest and clusters.contains(groups, factor, bound):
                    df_resid += count - 1
        for size, count, scatter in scatters:
            count = fewest if absorbed else count
            yield scatter * ((-1) ** (size + 1) * count / (count - 1) * (first.n_obs - 1) / df_resid)

    def _unseen(self, scatter: Middle, numbering: Numbering) -> Array:
        """The coefficients that owe most of their model-based variance to the sandwich's blind spots."""
        first, hidden = self.first, np.zeros(len(self.inverse.root))
        if self.information.of_data is not None or first.is_perfect:
            return hidden > 0
        noise = self._noise + 1e-13 * float(scatter.core.trace())
        spots = find_blind_spots(first.design, first.estimate, self.information, scatter, noise, numbering)
        if spots is None:
            return hidden > 0
        for span in spots.spans:
            reported = first.arrangement.from_coordinates(first.design.layout, span.T)
            hidden = np.maximum(hidden, (reported**2).sum(axis=0))
        hidden[self.inverse.levels] += spots.levels * self.information.level_variances
        return hidden > 0.499 * self._unit_variances
