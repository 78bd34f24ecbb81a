"""Stored models. The files in stored/ stand for users' own: never write them again."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import fastgd

STORED = Path(__file__).parent / "stored"


def table(rows):
    """Rows that depend on no random generator."""
    i = np.arange(*rows)
    X = pd.DataFrame({"kind": np.array(["a", "b", "c"])[i * i % 7 % 3], "size": 1000 + 37.0 * (i % 11)})
    return X, (i * 5 % 13 + i % 11) // 8


def tokens(rows):
    """Wide sparse rows, whose first column is far from zero."""
    i = np.arange(*rows)
    columns = np.column_stack([np.zeros_like(i), 1 + i * i % 7, 8 + i * 37 % 150])
    values = np.column_stack([1000 + i % 11, 1 + i % 2, np.ones_like(i)]).astype(float)
    X = sparse.csr_array((values.ravel(), columns.ravel(), 3 * np.arange(len(i) + 1)), (len(i), 170))
    return X, (i * 5 % 13 + i % 11 + 3 * (i * i % 7)) // 16 > 0


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def test_a_stored_model_predicts_and_goes_on_as_it_did(path, isa):
    stored = pickle.loads(path.read_bytes())
    model, (X, y) = stored["model"], (tokens if "sparse" in path.stem else table)((200, 260))
    predict = getattr(model, "predict_proba", model.predict)

    ignored = {"dispersion": None} if stored["parameters"].get("family") == "tweedie" else {}
    assert model.get_params() == type(model)().get_params() | stored["parameters"] | ignored
    assert set(model.get_params()) <= set(vars(model))
    assert model.coef_names_ == stored["names"]
    np.testing.assert_allclose(predict(X), stored["predictions"], rtol=1e-12)
    if "std_errors" in stored:
        np.testing.assert_allclose(
            model.summary(*table((0, 200))).std_errors, stored["std_errors"], rtol=1e-8
        )
    else:  # automatic rates and scales differ a little between releases
        before, expected = model.coef_, stored["next_coef"]
        difference = np.abs(model.partial_fit(X, y).coef_ - expected).sum() / np.abs(before - expected).sum()
        assert difference < (0.25 if "sparse" in path.stem else 0.02)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=lambda path: path.stem)
def test_a_stored_model_has_all_that_a_new_one_has(path):
    model, (X, y) = (
        pickle.loads(path.read_bytes())["model"],
        (tokens if "sparse" in path.stem else table)((0, 200)),
    )
    assert set(vars(clone(model).partial_fit(X, y))) <= set(vars(model))
    np.testing.assert_array_equal(fastgd.from_json(model.to_json()).predict(X), model.predict(X))


def policies(rows):
    """With gaps, and with levels that are numbers and dates."""
    i, (X, y) = np.arange(*rows), table(rows)
    day = pd.Categorical(pd.Timestamp("2024-01-01") + pd.to_timedelta(i % 4, "D"))
    return X.assign(day=day, zone=i // 3 % 5, log_years=i % 9 / 10, age=np.where(i % 17, i % 23, np.nan), y=y)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_a_model_stored_as_json_predicts_as_it_did(path):
    stored, X = json.loads(path.read_text()), policies((200, 220))
    model = fastgd.from_json(json.dumps(stored["model"]))
    predict = getattr(model, "decision_function", model.predict)
    expected = np.array(stored["predictions"], float)
    assert model.coef_names_ == stored["names"]
    np.testing.assert_allclose(predict(X), expected, rtol=1e-10)
    np.testing.assert_allclose(predict(X.to_dict("records")[0]), expected[:1], rtol=1e-10)
    if "std_errors" in stored:
        np.testing.assert_allclose(
            model.summary(policies((0, 200))).std_errors, stored["std_errors"], rtol=1e-6
        )
    if "alphas" in stored:
        np.testing.assert_array_equal(model.path_.alphas, stored["alphas"])


def test_the_stored_form_names_only_public_classes_and_holds_no_rows():
    small, large = (
        pickle.dumps(fastgd.LogisticRegression(solver="adam").partial_fit(*table((0, n))))
        for n in (200, 20_000)
    )
    assert len(large) < len(small) + 50
    assert {str(text) for _, text, _ in pickletools.genops(small) if "fastgd" in str(text)} == {"fastgd"}


def test_a_later_format_is_refused():
    state = fastgd.GLM().fit(*table((0, 200))).__getstate__() | {"format_version": 99}
    with pytest.raises(ValueError, match="upgrade"):
        fastgd.GLM().__setstate__(state)
