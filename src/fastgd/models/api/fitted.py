"""What a fitted model holds, and how it predicts and is stored."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fastgd._native.runtime import native_threads
from fastgd.data import Block, Schema, open_source
from fastgd.data.block import Array
from fastgd.data.records import only_record
from fastgd.models.api import persistence
from fastgd.models.api.parameters import Parameters
from fastgd.models.api.prediction import Predictor
from fastgd.models.api.serving import predict_record
from fastgd.models.first_order.stream import AnyStream
from fastgd.models.problem.families import Family
lazy from fastgd.models.api import json_form

if TYPE_CHECKING:
    from fastgd._native.passes import _RowResult


class FittedModel(Parameters):
    """The state that `LinearModel` fits."""

    _has_labels: ClassVar[bool] = False

    intercept_: Any
    n_iter_: int
    n_dropped_: int
    n_singletons_: int
    n_separated_: int
    converged_: bool
    gap_: float
    method_: str
    loss_curve_: list[float]
    _schema: Schema
    _family: Family
    _stream: AnyStream | None
    _n_rows: int
    _collinear: Array
    _separated: Array
    _effects: Array

    @cached_property
    def coef_(self) -> Array:
        """A fit sets this. A sparse stream's is worked out when read, since that visits every column."""
        self._require_fit()
        return self._shown(self._stream_coefficients(), self._schema)

    def _stream_coefficients(self, only: Array | None = None) -> Array:
        assert self._stream and self._stream.sparse
        return self._stream.sparse.coefficients(native_threads(self.n_threads), only)

    def _shown(self, coef: Array, schema: Schema) -> Array:
        """From storage order to `coef_`'s order and shape."""
        coef = np.ascontiguousarray(coef) if schema.order is None else coef.take(schema.order, axis=1)
        return coef if self._has_labels or schema.n_targets is not None else coef[0]

    @property
    def coef_names_(self) -> list[str]:
        """A name for each of `coef_`'s columns, such as `distance` or `carrier[AA]`."""
        self._require_fit()
        names, order = self._schema.names(), self._schema.order
        return names if order is None else [names[column] for column in order]

    @property
    def fixed_effects_(self) -> dict[str, dict[Any, float]]:
        """For each absorbed factor, each level's effect. The levels of an interaction are tuples."""
        self._require_fit()
        if self._schema.formula is None or not self._schema.absorbed:
            raise AttributeError("Only a model with absorbed effects has fixed_effects_.")
        return self._schema.formula.fixed_effects()

    def _coefficients(self) -> tuple[Array, Array]:
        """Those of the columns in storage order, and the intercepts."""
        self._require_fit()
        shape = (self._family.n_outputs, self._schema.n_columns)
        coef = np.ascontiguousarray(self.coef_, np.float64).reshape(shape)
        if self._schema.order is not None:
            in_table_order, coef = coef, np.empty(shape)
            coef[:, self._schema.order] = in_table_order
        return coef, np.array(self.intercept_, np.float64, ndmin=1)

    def _predictor(self, result: _RowResult, X: Any = None) -> Predictor:
        """For any rows, or for `X` alone, which spares a sparse stream the columns that X does not use."""
        self._require_fit()
        is_csr = sparse.issparse(X) and X.format == "csr"
        if "coef_" not in vars(self) and is_csr and X.nnz < X.shape[-1] == self._schema.n_columns:
            coef = self._stream_coefficients(X.indices[: X.nnz])
            intercepts = np.array(self.intercept_, np.float64, ndmin=1)
        else:
            coef, intercepts = self._coefficients()
        return Predictor(self._schema, self._family, coef, intercepts, result, native_threads(self.n_threads))

    def _raw(self) -> Array:
        return np.column_stack(self._coefficients())

    def _predict(self, result: _RowResult, X: Any, offset: Any) -> Any:
        self._require_fit()
        if type(X) is not np.ndarray and (record := only_record(X)) is not None:
            one = predict_record(
                self._schema, self._family, self.coef_, self.intercept_, result, record, offset
            )
            if one is not None:
                return one
        predictor = self._predictor(result, X)
        return self._map(predictor.labels if result == "label" else predictor, X, offset)

    def _map(self, function: Callable[[Block], Array], X: Any, offset: Any) -> Any:
        return open_source(X, offset=offset, schema=self._schema, n_threads=self.n_threads).map(function)

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first.")

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def to_json(self) -> str:
        """The model and its settings as text that `fastgd.from_json` opens, now and in later releases."""
        return json_form.to_json(self)

    def __getstate__(self) -> dict[str, Any]:
        coef = {"coef_": self.coef_} if self.__sklearn_is_fitted__() else {}
        return persistence.to_state(self.__dict__ | coef)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(persistence.from_state(state))
