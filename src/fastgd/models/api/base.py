"""The one implementation behind the estimators."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from fastgd.data import Block, Schema, Source, open_source
from fastgd.data.block import Array
from fastgd.data.missing import NoRowsError
from fastgd.data.schema import Reference
from fastgd.models.api import absorbing
from fastgd.models.api.findings import warn_of
from fastgd.models.api.fitted import FittedModel
from fastgd.models.api.fitting import fit_design
from fastgd.models.first_order.stream import AnyStream
from fastgd.models.first_order.streaming import Earlier, fit_batch
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import Family
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.settings import Settings, Solution
lazy from fastgd.data.formula import FormulaSchema, open_formula, reopen_formula

PREVIEW_ROWS = 200_000  # copied from data that are not in memory; a quarter as many over a network
MOST_COEFFICIENTS = 2**28  # the solvers hold about a dozen copies, of 2 GiB each at this size


@dataclass
class Fit:
    """A solved design, with any further attributes that the model should get, such as `alpha_`."""

    design: Design
    solution: Solution
    attributes: dict[str, Any] = field(default_factory=dict)


class LinearModel(FittedModel):
    """Minimises the weighted mean loss plus alpha * (l1_ratio * |coef|_1 + (1 - l1_ratio) / 2 * |coef|²)."""

    _takes_several_targets: ClassVar[bool] = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this fails or is interrupted, any earlier fit stays as it was.

        Args:
            X: An array, sparse matrix, data frame, scan of files or Dask collection.
            y: The response. Where X is a table, this and the next two may each be a column's name,
                which `predict`, `score` and `summary` then use again.
            sample_weight: Non-negative weights; whole numbers act as repeats of the row.
            offset: A known term of the linear predictor, such as the log of an exposure.
        """
        settings = Settings.of(self)
        source = self._open_first(X, y, sample_weight, offset, settings)
        fit = self._solve(self._design(source, settings), settings)
        warn_of(fit.solution, source.schema)
        self._keep(fit, None)
        return self

    def _solve(self, design: Design, settings: Settings) -> Fit:
        """Fit without changing the model. A subclass that chooses a setting from the data wraps this."""
        return Fit(design, fit_design(design, settings, self._warm_coefficients(design), self.verbose))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any = None) -> Self:
        settings = Settings.of(self)
        is_first = not self.__sklearn_is_fitted__()
        n_dropped = 0 if is_first else self.n_dropped_
        try:
            if is_first:
                source = self._open_first(
                    X, y, sample_weight, offset, settings, classes=classes, keep_declared=True
                )
            else:
                new_levels = self._schema.reference == "none"  # which a penalty makes possible
                source = self._open(X, y, sample_weight, offset, classes=classes, new_levels=new_levels)
            design = self._design(source, settings)
        except NoRowsError as error:  # a batch may well have none that count
            if not is_first:
                self.n_dropped_ += error.n_dropped
            return self
        if source.schema.absorbed:
            raise ValueError(f"Absorbing effects needs all the rows at once. {absorbing.AS_COLUMNS}")
        design = self._for_stream(design)
        earlier = None if is_first else self._earlier()
        if earlier and (grown := source.schema).n_columns != self._schema.n_columns:
            earlier = earlier.widened(self._schema.columns_in(grown), grown.n_columns)
        result = fit_batch(design, settings, earlier)
        if result is not None:
            solution, stream = result
            if not is_first:  # in place, or a long stream would spend its time copying the curve
                self.loss_curve_ += solution.loss_curve
                solution.loss_curve = self.loss_curve_
            self._keep(Fit(design, solution, {"n_dropped_": n_dropped + source.n_dropped}), stream)
        return self

    def _for_stream(self, design: Design) -> Design:
        """A batch's design, with the loss that the stream goes on with."""
        if self.__sklearn_is_fitted__() and design.family != self._family:
            raise ValueError("The family has changed since the last call; use a new model, or call fit.")
        return design

    def _earlier(self) -> Earlier:
        coef = self._coefficients()[0] if "coef_" in vars(self) else None
        return Earlier(coef, np.array(self.intercept_, np.float64, ndmin=1), self._stream, self._n_rows)

    @property
    def penalty(self) -> str | None:
        """The penalty's name in scikit-learn, by which `SelectFromModel` knows a lasso."""
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, "elasticnet") if self.alpha else None

    def _family_for(self, schema: Schema) -> Family:
        raise NotImplementedError

    def _class_weight_for(self, source: Source) -> Array | None:
        return None

    def _open_first(
        self, X: Any, y: Any, weight: Any, offset: Any, settings: Settings, **options: Any
    ) -> Source:
        reference: Reference = (
            "none" if settings.alpha else "all" if settings.fit_intercept else "all_but_first"
        )
        opener: Callable[..., Source] = open_source
        if self.formula is not None or self.absorb is not None:
            opener = partial(open_formula, self.formula, self.absorb, intercept=settings.fit_intercept)
        return opener(
            X,
            y,
            weight,
            offset,
            labels=self._has_labels,
            several_targets=self._takes_several_targets,
            missing=self.missing,
            categorical=self.categorical,
            reference=reference,
            n_threads=self.n_threads,
            **options,
        )

    def _open(self, X: Any, y: Any, *vectors: Any, **options: Any) -> Source:
        """Data with a response, matched to the model's columns. Names given to `fit` are used again."""
        if self._schema.formula is not None and self._schema.formula.reader.parts.response is not None:
            schema = cast("FormulaSchema", self._schema)
            return reopen_formula(schema, X, y, *vectors, n_threads=self.n_threads, **options)
        if (y := self._schema.response if y is None else y) is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        return open_source(X, y, *vectors, schema=self._schema, n_threads=self.n_threads, **options)

    def _design(self, source: Source, settings: Settings) -> Design:
        family = self._family_for(source.schema)
        block: Block = source.block or source.sample(PREVIEW_ROWS // (4 if source.distributed else 1), 0)
        if source.schema.absorbed:
            absorbing.check_absorbing(source.schema, family, settings)
        if self._has_labels and family.n_outputs > 1 and block.offset is not None:
            raise ValueError(
                "One offset for every class would favour none of them; use it with two classes only."
            )
        if family.n_outputs * source.schema.n_columns > MOST_COEFFICIENTS:
            raise ValueError(
                f"{family.n_outputs} outputs for {source.schema.n_columns} columns is more than the limit of "
                f"{MOST_COEFFICIENTS:,} coefficients. Use fewer columns or classes."
            )
        has_intercept = settings.fit_intercept and source.schema.has_intercept
        if not (source.schema.n_columns or has_intercept or source.schema.absorbed):
            raise ValueError(
                "X has no columns to fit on, and fit_intercept is False or the formula has none."
            )
        layout = Layout.plain(source.schema, block, has_intercept)
        kernel = Kernel(family, layout, settings.n_threads, self._class_weight_for(source))
        return Design(source, kernel, None if block is source.block else block)

    def _warm_coefficients(self, design: Design) -> Array | None:
        """The last fit's coefficients, matched to this design's columns."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        raw, schema = self._raw(), design.source.schema
        is_resized = schema.formula is None and schema.n_features_in != self._schema.n_features_in
        if len(raw) != design.shape[0] or is_resized:
            raise ValueError(
                "warm_start needs the columns and classes of the last fit; set it to False for others."
            )
        if schema.feature_names is None or self._schema.feature_names is None:
            return raw if raw.shape[1] == schema.n_columns + 1 else None
        known = {name: column for column, name in enumerate(self._schema.names())}
        columns = np.array([known.get(name, -2) for name in schema.names()] + [-1])
        return raw.take(columns, axis=1) * (columns != -2)

    def _keep(self, fit: Fit, stream: AnyStream | None) -> None:
        design, solution = fit.design, fit.solution
        schema, raw = design.source.schema, solution.raw
        if schema.formula is not None:
            schema = cast("FormulaSchema", schema).fitted(solution.effects and solution.effects.values)
        has_rows = self._has_labels or schema.n_targets is not None
        fitted = {
            "intercept_": raw[:, -1].copy() if has_rows else float(raw[0, -1]),
            "n_dropped_": design.source.n_dropped,
            "n_iter_": len(solution.loss_curve),
            "converged_": solution.converged,
            "gap_": solution.gap,
            "method_": solution.method,
            "loss_curve_": solution.loss_curve,
            "n_features_in_": schema.n_features_in,
            "_schema": schema,
            "_family": design.family,
            "_stream": stream,
            "_n_rows": design.n_rows,
            "_collinear": solution.collinear,
            "_separated": solution.separated,
            **fit.attributes,
        }
        if effects := solution.effects:
            fitted["n_singletons_"] = effects.n_singletons
            fitted["n_separated_"] = effects.n_separated + effects.n_by_columns
            fitted["_effects"] = effects.in_regressors
        if not (stream and stream.sparse):
            fitted["coef_"] = self._shown(raw[:, :-1], schema)
        if schema.classes is not None:
            fitted["classes_"] = schema.classes
        if schema.feature_names is not None:
            fitted["feature_names_in_"] = np.array(schema.feature_names, dtype=object)
        stale = [name for name in vars(self) if name.endswith("_") and name not in fitted]
        self.__dict__.update(fitted)
        for name in stale:
            delattr(self, name)
