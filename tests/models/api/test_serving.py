"""One record at a time, and models as JSON."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold, RepeatedKFold

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression, schedules
from fastgd.models.api import fitted, json_form


def make_table(n=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "g": rng.choice(list("abc"), n),
            "x": rng.uniform(1, 3, n),
            "k": rng.integers(0, 4, n),
            "day": pd.Categorical(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3, n), "D")),
            "lift": rng.random(n) < 0.5,
            "years": rng.uniform(0.5, 1, n),
        }
    )
    return frame.assign(y=rng.poisson(frame["x"] + (frame["g"] == "b")))


TABLE = make_table()
X, Y = TABLE.drop(columns="y"), TABLE["y"]
FORMULAS = [
    "y ~ x * g + C(k):x + lift",
    "y ~ bs(x, df=4):poly(years, 2) + I(g == 'a') + offset(np.log(years))",
    "y ~ C(g, Sum) * scale(x) + day:C(k // 2)",
    "y ~ x | g + k:day",
    "y ~ I(~(k > 1) * x**2) + np.where(x > 2, years, 0):sqrt(k) + I(~lift) + I(x - x.mean())",
]
MODELS = {
    "numbers": lambda: LinearRegression().fit(TABLE[["x", "k", "y"]], "y"),
    "offset": lambda: GLM("poisson", categorical="k").fit(TABLE, "y", offset="years"),
    "binary": lambda: LogisticRegression(class_weight={True: 2.0}).fit(X, Y > 2),
    "softmax": lambda: LogisticRegression(alpha=0.1).fit(X, np.array(["low", "mid", "top"])[Y.clip(upper=2)]),
    "gaps": lambda: LinearRegression(missing="indicate").fit(X.assign(x=X["x"][5:], g=X["g"][:-5]), Y),
    "path": lambda: LinearRegression(alpha="cv", l1_ratio=1, cv=KFold(3), bounds={"x": (0, np.inf)}).fit(
        X, Y
    ),
    "targets": lambda: LinearRegression().fit(TABLE, ["y", "years"]),
    "huber": lambda: fastgd.HuberRegressor().fit(X, Y),
    "quantile": lambda: fastgd.QuantileRegressor(quantile=0.7).fit(X, Y),
    "margin": lambda: fastgd.LinearSVC(alpha=0.1).fit(X, Y.clip(upper=2)),
    "stream": lambda: LinearRegression(alpha=0.1, lr=schedules.cosine(0.01, 100)).partial_fit(X, Y),
    **{text: lambda text=text: GLM("poisson", formula=text).fit(TABLE) for text in FORMULAS},
}
METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]()


def assert_same(actual, expected):
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    if expected.dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-11, atol=1e-13)
    else:
        assert_array_equal(actual, expected)


def test_one_row_in_any_form_needs_no_table(model, monkeypatch):
    methods = [getattr(model, name) for name in METHODS if hasattr(model, name)]
    expected = [method(X) for method in methods]
    for method, whole in zip(methods, expected, strict=True):
        assert_same(method(X.to_dict("records")), whole)
    monkeypatch.setattr(fitted, "open_source", None)
    for index in range(12):
        row = X.iloc[[index]]
        plain = row.astype({"day": "datetime64[us]"})
        for form in (row, row.to_dict("records")[0], pl.from_pandas(plain), pa.table(plain)):
            for method, whole in zip(methods, expected, strict=True):
                assert_same(method(form), whole[index : index + 1])


def test_records_with_gaps_and_other_types():
    record = {"x": Decimal(2), "g": "b", "k": np.int8(1), "day": "2024-01-02", "lift": True, "years": 1}
    row = pd.DataFrame([record | {"day": pd.Timestamp("2024-01-02"), "x": 2.0}] * 2)
    model = MODELS["gaps"]()
    assert_same(model.predict(record), model.predict(row)[:1])
    assert_same(model.predict(record | {"x": None, "g": None}), model.predict(row.assign(x=None, g=None))[:1])
    assert np.isnan(LinearRegression(missing="drop").fit(X, Y).predict(record | {"x": np.nan})).all()
    ridge = LinearRegression(alpha=0.1).fit(X, Y)
    assert_same(ridge.predict(record | {"g": "new"}), ridge.predict(row.assign(g="new"))[:1])
    assert_same(ridge.predict(record, offset=2), ridge.predict(row)[:1] + 2)
    ridge.coef_[:] = 0
    assert ridge.predict(record) == ridge.intercept_


@pytest.mark.parametrize("name", ["offset", FORMULAS[0]])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "null"),
        ({"x": np.inf}, "infinity"),
        ({"x": "1.5"}, "must hold numbers"),
        ({"x": [1, 2]}, "list of dicts"),
        ({"g": "new"}, "not seen in training"),
        ({"g": 1}, "another type"),
        ({"g": None}, "null"),
    ],
)
def test_a_bad_record_is_named(name, change, message):
    model, record = MODELS[name](), X.to_dict("records")[0]
    with pytest.raises(ValueError, match=message):
        model.predict(record | change)
    del record["x"]
    with pytest.raises(ValueError, match="missing:\n- x"):
        model.predict(record)


def test_json_holds_all_that_a_pickle_does(model):
    text = model.to_json()
    relaid = json.dumps(json.loads(text, parse_constant=pytest.fail), indent=1, sort_keys=True)
    for opened in (fastgd.from_json(text), fastgd.from_json(relaid.encode())):
        assert type(opened) is type(model) and repr(opened) == repr(model)
        assert vars(opened).keys() == vars(pickle.loads(pickle.dumps(model))).keys()
        assert_array_equal(opened.predict(X), model.predict(X))
        assert json.loads(opened.to_json()) == json.loads(text)


def test_a_model_from_json_goes_on():
    wide = sparse.random_array((300, 500), density=0.02, rng=0, format="csr")
    for data in (X, wide):
        model = LogisticRegression(alpha=0.01).partial_fit(data, Y > 2)
        opened = fastgd.from_json(model.to_json())
        assert_allclose(
            opened.partial_fit(data, Y > 2).coef_, model.partial_fit(data, Y > 2).coef_, rtol=1e-9
        )
    for name in ("offset", FORMULAS[3]):
        model = MODELS[name]()
        assert str(fastgd.from_json(model.to_json()).summary(TABLE)) == str(model.summary(TABLE))
    model = MODELS["path"]()
    assert_array_equal(fastgd.from_json(model.to_json()).path_.cv_loss, model.path_.cv_loss)


def test_settings_in_json():
    model = GLM("gamma", cv=RepeatedKFold(n_splits=2), penalty_factor={"$x": 1, 2: 0.5}, categorical=("a",))
    assert repr(fastgd.from_json(model.to_json())) == repr(model)
    with pytest.raises(ValueError, match=r"lr holds a function.*set_params"):
        LinearRegression(lr=lambda t: 0.1).to_json()


def test_a_formula_that_calls_python_needs_trust():
    model = LinearRegression(formula="y ~ x.astype(int)").fit(TABLE)
    harmless = pickle.loads(pickle.dumps(model)).set_params(formula="y ~ x")
    for stored in (model, harmless, LinearRegression(formula=model.formula)):
        with pytest.raises(ValueError, match="trusted=True"):
            fastgd.from_json(stored.to_json())
    assert_array_equal(fastgd.from_json(model.to_json(), trusted=True).predict(X), model.predict(X))


def test_damaged_text_is_a_value_error():
    text, rng = MODELS["offset"]().to_json(), np.random.default_rng(0)
    digits = [at for at, character in enumerate(text[:-1]) if character == "." and text[at + 1].isdigit()]
    damaged = ["", "[]", "null", "{}", "[" * 100_000, *(text[:at] for at in rng.integers(len(text), size=20))]
    damaged += [f"{text[: at + 1]}{(int(text[at + 1]) + 1) % 10}{text[at + 2 :]}" for at in digits]
    for each in damaged:
        with pytest.raises(ValueError, match="damaged"):
            fastgd.from_json(each)
    for change in ({"format_version": 99}, {"fastgd": "minimize"}):
        with pytest.raises(ValueError, match="upgrade"):
            fastgd.from_json(json.dumps(json.loads(text) | change))


@pytest.mark.parametrize(
    "change",
    [
        {"coef_": {"$array": {"dtype": "float64", "shape": [1], "values": [1]}}},
        {"intercept_": [1, 2]},
        {"_family": {"name": "other", "link": "log"}},
        {"_schema": None},
        {"predict": 1},
        {"cv": {"$splitter": ["GridSearchCV", {}]}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_state_that_no_fit_leaves_is_refused(change):
    document = json.loads(MODELS["offset"]().to_json())
    document["state"] |= change
    document["checksum"] = json_form._checksum(json.dumps(document["state"]))
    with pytest.raises(ValueError, match="damaged"):
        fastgd.from_json(json.dumps(document))
