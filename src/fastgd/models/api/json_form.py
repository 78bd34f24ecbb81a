"""A stored model as JSON: the same state as a pickle holds, in text that is safe to open."""

import json
import zlib
from typing import Any

import numpy as np

from fastgd import models
from fastgd.data.source import example_row
from fastgd.models.api import json_values, persistence
from fastgd.models.api.parameters import Parameters
lazy from fastgd.data.formula import calls_python

_NOT_STORED = frozenset({"format_version", "_metadata_request"})  # the second is a pipeline's routing
_ERRORS_OF_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError)


def to_json(model: Any) -> str:
    name = type(model).__name__
    if _estimator_class(name) is not type(model):
        raise TypeError(f"{name} is not one of fastgd's own estimators, so it can only be pickled.")
    state = {}
    for key, value in model.__getstate__().items():
        try:
            if key not in _NOT_STORED:
                state[key] = json_values.encode(value)
        except TypeError as error:
            raise ValueError(
                f"The model's {key} holds a {error}, which JSON cannot store. If it is a setting, replace it "
                "with set_params, which leaves the fit as it is; or pickle the model."
            ) from None
    text = json.dumps(state, allow_nan=False, separators=(",", ":"))
    head = {"fastgd": name, "format_version": persistence.FORMAT_VERSION, "checksum": _checksum(text)}
    return f'{json.dumps(head)[:-1]}, "state": {text}}}'


def from_json(text: str | bytes, *, trusted: bool = False) -> Any:
    """The model that `to_json` stored. No code from the text is run.

    Args:
        text: The JSON itself, as text or as bytes.
        trusted: Whether to open a model whose formula calls Python beyond arithmetic and the known
            transforms. That code runs whenever the model is used, so say so only of a file that you trust.

    Raises:
        ValueError: If the text is damaged, is of a later format, or needs `trusted`.

    Example:
        >>> import fastgd
        >>> model = fastgd.LinearRegression().fit([[0], [1]], [1, 3])
        >>> fastgd.from_json(model.to_json()).predict([[2]]).round(6)
        array([5.])
    """
    if not isinstance(text, str | bytes | bytearray):
        raise TypeError(f"from_json takes the JSON itself, such as path.read_text(); got {text!r:.80}.")
    try:
        document = json.loads(text, object_hook=json_values.decode)
        version, name = document["format_version"], document["fastgd"]
        if version not in range(1, persistence.FORMAT_VERSION + 1):
            raise _RefusedError(persistence.later_format(version))
        kind = _estimator_class(name)
        if kind is None:
            raise _RefusedError(f"This release of fastgd has no estimator {name!r}; upgrade fastgd.")
        model = kind.__new__(kind)
        model.__setstate__({**document["state"], "format_version": version})
        if trusted is not True and (code := _python_in(model)):
            raise _RefusedError(
                f"The model's formula, {code!r}, calls Python code, which would run when the model is used. "
                "If you trust the file, pass trusted=True."
            )
        if document["checksum"] != _checksum(text, "state"):
            raise ValueError("its checksum does not match")
        _check_whole(model, kind)
    except _RefusedError as error:
        raise ValueError(str(error)) from None
    except (*_ERRORS_OF_DAMAGE, SyntaxError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"The text is not a stored fastgd model, or is damaged: {cause:.200}.") from error
    return model


class _RefusedError(Exception):
    """The text may well be intact, but is not to be opened."""


def _checksum(text: str | bytes | bytearray, key: str | None = None) -> str:
    """Of the values, so that other programs may lay the text out anew, or write 1.0 as 1."""
    values = json.loads(text, parse_int=float)
    canonical = json.dumps(values if key is None else values[key], sort_keys=True)
    return f"{zlib.crc32(canonical.encode()):08x}"


def _estimator_class(name: str) -> Any:
    kind = getattr(models, name) if name in models.__all__ else None
    return kind if isinstance(kind, type) and issubclass(kind, Parameters) else None


def _python_in(model: Any) -> str | None:
    """The formula, if either the one that was fitted or the one that a refit would use calls Python."""
    fitted = model._schema.formula if model.__sklearn_is_fitted__() else None
    given = vars(model).get("formula")
    if (fitted is not None and fitted.calls_python) or (isinstance(given, str) and calls_python(given)):
        return str(given)
    return None


def _check_whole(model: Any, kind: Any) -> None:
    """The checksum finds accidents; this finds a state that no fit would have left."""
    parameters, stored = set(kind._get_param_names()), set(vars(model))
    if lacking := parameters - stored:
        raise KeyError(min(lacking))
    if clashing := [name for name in stored - parameters - {"coef_"} if hasattr(kind, name)]:
        raise ValueError(f"{clashing[0]!r} is no attribute of a model")
    if model.__sklearn_is_fitted__():
        schema, family = model._schema, model._family
        if len(model.coef_names_) != np.shape(vars(model)["coef_"])[-1]:
            raise ValueError("it does not have a coefficient for each column")
        if schema.classes is not None and len(schema.classes) != max(2, family.n_outputs):
            raise ValueError("it does not have coefficients for each class")
        model._predictor("predictor")(example_row(schema, ()))
