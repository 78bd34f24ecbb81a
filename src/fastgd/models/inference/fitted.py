"""What inference is told of a fitted model, and what is asked of it."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from fastgd.data import Schema
from fastgd.data.block import Array
from fastgd.models.inference.equations import EstimatingEquation
from fastgd.models.problem.design import Design
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.settings import Settings
from fastgd.models.problem.unknowns import Unknowns

COVARIANCES = ("classical", "quasi", "HC0", "HC1", "HC3", "cluster")
WEIGHTS = ("precision", "frequency", "sampling")


@dataclass(frozen=True)
class Request:
    """The options of `summary`, checked."""

    cov: str
    weights: str
    level: float

    @classmethod
    def of(cls, cov: str | None, weights: str, level: float, has_clusters: bool) -> Request:
        if not isinstance(weights, str) or weights not in WEIGHTS:
            raise ValueError(
                f"weights says what kind sample_weight is, and must be one of {', '.join(WEIGHTS)}; "
                f"got {weights!r}."
            )
        if cov is None:
            cov = "HC1" if weights == "sampling" else "classical"
        if cov not in COVARIANCES:
            raise ValueError(f"cov must be one of {', '.join(COVARIANCES)}; got {cov!r}.")
        if (cov == "cluster") != has_clusters:
            raise ValueError("cov='cluster' and clusters= go together; give both or neither.")
        request = cls(cov, weights, checked_level(level))
        if weights == "sampling" and not request.is_sandwich:
            raise ValueError("Sampling weights say nothing of a row's variance; use cov='HC1' or clusters.")
        return request

    @property
    def is_sandwich(self) -> bool:
        return self.cov not in ("classical", "quasi")

    @property
    def weights_repeat(self) -> bool:
        return self.weights == "frequency"

    @property
    def uses_expected_curvature(self) -> bool:
        return not self.is_sandwich or self.cov == "HC3"


def checked_level(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The order of a summary's coefficients: class by class, the intercept and then those of `coef_`."""

    schema: Schema
    has_intercept: bool

    @cached_property
    def order(self) -> Array:
        """The raw coefficient at each place in one class's run."""
        schema = self.schema
        order = np.arange(schema.n_columns) if schema.order is None else schema.order
        return np.concatenate([[schema.n_columns], order]) if self.has_intercept else order

    @property
    def reference(self) -> int:
        """The class that the others are compared with."""
        return self.schema.reference_class

    @cached_property
    def compared(self) -> list[int]:
        """The other classes."""
        n_classes = 2 if self.schema.classes is None else len(self.schema.classes)
        return [k for k in range(n_classes) if k != self.reference]

    @property
    def size(self) -> int:
        return len(self.compared) * len(self.order)

    def unknowns(self, shape: tuple[int, int]) -> Unknowns:
        return Unknowns(shape, self.reference if shape[0] > 1 else None)

    def params(self, raw: Array) -> Array:
        if len(raw) == 1:
            return raw[0, self.order] * (-1 if self.reference else 1)
        return (raw[self.compared] - raw[self.reference])[:, self.order].ravel()

    def reported(self, raw: Array) -> Array:
        """From rows x compared classes x raw coefficients to rows in this order."""
        return raw.take(self.order, axis=2).reshape(len(raw), raw.shape[1] * len(self.order))

    def from_coordinates(self, layout: Layout, vectors: Array) -> Array:
        """From rows over the unknowns to rows in this order."""
        shape = len(vectors), len(self.compared), layout.n_columns + 1
        return self.reported(layout.to_raw(vectors).reshape(shape) if vectors.size else np.zeros(shape))

    def places(self, columns: Array | list[int]) -> Array:
        """Where some raw coefficients are, for each compared class in turn."""
        places = self._places[columns]
        if len(self.compared) == 1:
            return places
        return (len(self.order) * np.arange(len(self.compared))[:, None] + places).ravel()

    @cached_property
    def _places(self) -> Array:
        places = np.empty(self.schema.n_columns + 1, np.intp)
        places[self.order] = np.arange(len(self.order))
        return places

    def names(self) -> list[str]:
        by_column, classes = [*self.schema.names(), "intercept"], self.schema.classes
        names = [by_column[column] for column in self.order.tolist()]
        if classes is None or len(classes) == 2:
            return names
        return [f"{label}: {name}" for label in classes[self.compared] for name in names]

    def comparison(self) -> str | None:
        if (classes := self.schema.classes) is None:
            return None
        compared = classes[self.compared[0]] if len(classes) == 2 else "each class"
        return f"{compared} against {classes[self.reference]}"


@dataclass(frozen=True)
class Fitted:
    """A model with the data that it was fitted to.

    Attributes:
        name: Of the estimator.
        raw: Outputs x (columns in storage order, then the intercept).
        separated: The columns that the fit found to separate the outcomes.
        is_least_squares: Whether to give t tests, R² and F.
        estimated_parameter: Whether the family's parameter came from the data.
        effects_in_regressors: What a fit with absorbed effects kept, to project them out again quickly.
    """

    name: str
    design: Design
    settings: Settings
    raw: Array
    separated: Array
    is_least_squares: bool
    estimated_parameter: bool
    equation: EstimatingEquation | None = None
    effects_in_regressors: Array | None = None
