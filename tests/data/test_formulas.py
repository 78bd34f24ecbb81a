"""Formulas against statsmodels and hand-built columns, in every container."""

import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import fastgd
from fastgd import GLM, LinearRegression, LogisticRegression
from fastgd.data.formula import calls_python

pytestmark = pytest.mark.usefixtures("streamed")


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "k": rng.integers(2000, 2004, n),
            "g": rng.choice(["a", "b", "c"], n),
            "h": rng.choice(["u", "v"], n),
            "w": rng.integers(1, 4, n),
        }
    )
    table["y"] = table.x * (table.g == "b") + np.sin(table.z) + rng.normal(size=n)
    table["claims"] = rng.poisson(table.z * np.exp(0.3 * table.x))
    return table


def fit(formula, table, **parameters):
    return LinearRegression(formula=formula, **parameters).fit(table)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + g",
        "0 + g + h",
        "g * h * C(k)",
        "g:h",
        "g / h",
        "x * z",
        "x * g",
        "x:g",
        "0 + x:g:h + z",
        "bs(z, df=5) * h",
        "bs(z, df=4):bs(x, df=4)",
        "cr(z, df=4, constraints='center')",
        "np.log(z) + I(x**2) + I(g == 'a')",
        "C(g, Sum) * h + C(k, Helmert)",
        "0 + C(g, Sum)",
        "C(z > 3):x",
    ],
)
def test_fits_span_the_columns_of_statsmodels(table, terms):
    model, expected = fit(f"y ~ {terms}", table), smf.ols(f"y ~ {terms}", table).fit()
    assert_allclose(model.predict(table), expected.fittedvalues, atol=1e-7)
    assert len(model.coef_) + (model.intercept_ != 0) == np.linalg.matrix_rank(expected.model.exog)
    assert len(set(model.coef_names_)) == len(model.coef_)


@pytest.mark.parametrize(
    "terms", ["x * g + g:h + h", "C(g, Treatment('b')) + z", "C(g, levels=['c', 'a', 'b'])"]
)
def test_names_and_coefficients(table, terms):
    model, expected = fit(f"y ~ {terms}", table), smf.ols(f"y ~ {terms}", table).fit().params
    expected.index = expected.index.str.replace("[T.", "[")
    assert_allclose(model.coef_, expected[model.coef_names_], atol=1e-9)


def test_factors_stay_codes(table):
    model = fit("y ~ z + g * h", table)
    block = model._open(table, None).block
    assert len(block.dense) == 1 and block.codes.shape == (600, 3)
    assert fit("y ~ x * C(k):g", table)._open(table, None).block.sparse.nnz <= 3 * 600


@pytest.mark.parametrize(
    "arguments",
    [
        "df=6",
        "df=3",
        "df=4, degree=1",
        "knots=[2, 2, 3], degree=2",
        "df=5, include_intercept=True, upper_bound=9",
    ],
)
def test_splines_are_those_of_formulaic(table, arguments):
    new = table.assign(z=np.linspace(0, 7, 600))
    matrix = formulaic.model_matrix(f"0 + bs(z, {arguments}, extrapolation='extend')", table)
    columns = fit(f"y ~ 0 + bs(z, {arguments})", table)._open(new, None).block.dense
    assert_allclose(np.transpose(columns), matrix.model_spec.get_model_matrix(new), atol=1e-11)


def test_codes_in_a_csv_file_stay_text(table, tmp_path):
    table["g"] = table.g.map({"a": "01", "b": "02", "c": "x"})
    model, digits = fit("y ~ x | g", table), table[table.g != "x"]
    digits.to_csv(tmp_path / "new.csv")
    assert_allclose(model.predict(fastgd.scan_csv(tmp_path / "new.csv")), model.predict(digits))


def test_offsets_weights_and_zero_exposure(table):
    expected = smf.glm(
        "claims ~ x + g", table, family=sm.families.Poisson(), exposure=table.z, var_weights=table.w
    )
    expected = expected.fit(tol=1e-12)
    longer = pd.concat([table, table[:3].assign(z=0.0, claims=0)])
    model = GLM("poisson", formula="claims ~ x + g + offset(np.log(z))").fit(longer, sample_weight="w")
    assert_allclose(
        model.predict(longer.drop(columns=["claims", "w"])), [*expected.mu, 0, 0, 0], rtol=1e-6, atol=1e-300
    )
    assert (
        model.score(table) == model.score(table, sample_weight=table.w) != model.score(table, sample_weight=1)
    )


def test_labels_and_computed_responses(table):
    expected = LogisticRegression().fit(table[["x", "h"]], table.g)
    model = LogisticRegression(formula="g ~ x + h").fit(table)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert list(model.predict(table)) == list(expected.predict(table))
    assert LogisticRegression(formula="I(y > 0) ~ x").fit(table).classes_.tolist() == [False, True]
    assert fit("np.log(z) ~ x", table).feature_names_in_.tolist() == ["x"]


def test_y_beside_a_formula(table):
    expected = fit("y ~ x + g", table).coef_
    assert_allclose(LinearRegression(formula="~ x + g").fit(table, "y").coef_, expected)
    assert_allclose(LinearRegression(formula="y ~ x + g").fit(table[["x", "g"]], table.y).coef_, expected)
    model = LinearRegression(formula="y ~ bs(z, df=4) + g")
    assert_allclose(cross_val_score(model, table, table.y, scoring="r2"), cross_val_score(model, table))
    with pytest.raises(ValueError, match="y holds other values"):
        model.fit(table, table.z)


def test_a_dot_is_every_column_without_another_use(table):
    model = GLM("poisson", formula="claims ~ . - y + offset(np.log(z)) | k").fit(table, sample_weight="w")
    assert model.coef_names_ == ["x", "g[b]", "g[c]", "h[v]"]


@pytest.mark.parametrize(
    "terms",
    [
        "I(center(x)**2) + scale(z)",
        "I(center(x) * center(x))",
        "poly(x, 3) + bs(z, df=5) + cc(z, df=3, constraints='center')",
        "I((x - x.mean()) ** 2 / np.std(z)) + bs(z, knots=np.quantile(z, [0.3, 0.6]))",
        "x * g + C(k, Sum)",
    ],
)
def test_one_row_is_predicted_with_the_training_state(table, terms):
    model = fit(f"y ~ {terms}", table)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.predict(table[7:8]), model.predict(table)[7:8], rtol=1e-12)
    json.dumps(model.__getstate__()["_schema"], default=np.ndarray.tolist)


@pytest.mark.parametrize("term", ["np.cumsum(x)", "np.argsort(x)", "np.roll(x, 1)"])
def test_a_transform_that_mixes_rows_is_refused(table, term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit(f"y ~ {term}", table)


@pytest.mark.parametrize("kind", ["polars", "arrow", "parquet", "dask"])
@pytest.mark.parametrize(
    "terms", ["bs(z, df=5) + scale(x) + g * C(k)", "x * g", "x:g:C(k)", "center(x) | g:h + k"]
)
def test_every_container_gives_one_model(table, kind, terms, tmp_path):
    table = table.sort_values(["g", "z"], ignore_index=True)  # so that no part is like the whole
    table.loc[5, "x"] = np.nan
    if kind == "parquet":
        for start in range(0, 600, 150):
            table[start : start + 150].to_parquet(tmp_path / f"{start:03}.parquet")
        data = fastgd.scan_parquet(tmp_path)
    elif kind == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=4)
    else:
        data = pl.from_pandas(table) if kind == "polars" else pa.table(table)
    model, expected = fit(f"y ~ {terms}", data, missing="drop"), fit(f"y ~ {terms}", table.dropna())
    assert model.coef_names_ == expected.coef_names_ and model.n_dropped_ == 1
    assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    assert_allclose(
        np.asarray(model.predict(data)), np.insert(expected.predict(table.dropna()), 5, np.nan), atol=1e-7
    )
    assert model.score(data) == pytest.approx(expected.score(table.dropna()))


@pytest.mark.parametrize("term", ["x", "I(x > 0)", "bs(x, df=4)", "x:g", "C(x > 0)"])
def test_a_gap_is_named_or_dropped_whatever_the_index(table, term):
    table.index = np.arange(600) // 4
    table.iloc[41, 0] = np.nan
    with pytest.raises(ValueError, match=r"x.*row 41"):
        fit(f"y ~ {term}", table)
    model = LinearRegression(formula=f"y ~ {term}", missing="drop").fit(
        table, None, table.w, table.z.to_numpy()
    )
    rest = table.dropna()
    expected = LinearRegression(formula=f"y ~ {term}").fit(rest, None, rest.w, rest.z)
    assert model.n_dropped_ == 1
    assert_allclose(model.coef_, expected.coef_)


def test_gaps_that_a_transform_makes(table):
    table.loc[0, "y"] = np.nan
    model = fit("y ~ np.log(x)", table, missing="drop")
    assert model.n_dropped_ == ((table.x < 0) | table.y.isna()).sum()
    assert (np.isnan(model.predict(table)) == (table.x < 0)).all()
    with pytest.raises(ValueError, match=r"np.log\(x\).*row"):
        fit("z ~ np.log(x)", table)


def test_indicated_gaps_are_as_without_a_formula(table):
    table.loc[:20, "x"], table.loc[30:60, "g"] = np.nan, None
    model = fit("y ~ center(x) + g", table, missing="indicate")
    expected = LinearRegression(missing="indicate").fit(table[["x", "g"]], table.y)
    assert_allclose(model.predict(table), expected.predict(table))


def test_unseen_levels(table):
    new = table[:2].assign(k=[2000, 1999])
    with pytest.raises(ValueError, match=r"C\(k\) has the level 1999 at row 1"):
        fit("y ~ C(k)", table).predict(new)
    model = fit("y ~ C(k)", table, alpha=0.1)
    assert_allclose(model.predict(new), model.intercept_ + np.array([model.coef_[0], 0]))
    with pytest.raises(ValueError, match="another type"):
        model.predict(new.astype({"k": str}))
    with pytest.raises(ValueError, match="combination 'c', 'v'"):
        fit("y ~ g * h", table[(table.g != "c") | (table.h != "v")]).predict(table)


def test_levels_match_by_value(table):
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.k - 2000, "D")
    table["g"] = pd.Categorical(table.g, ["c", "unused", "a", "b"])
    model = fit("y ~ C(day) + g + w", table, categorical="w")
    assert model.coef_names_ == [
        *(f"C(day)[2020-01-0{i}]" for i in (2, 3, 4)),
        "g[a]",
        "g[b]",
        "w[2]",
        "w[3]",
    ]
    assert_allclose(model.predict(pl.from_pandas(table.astype({"w": float, "g": str}))), model.predict(table))
    with pytest.raises(ValueError, match=r"write C\(day\)"):
        fit("y ~ day", table)


def test_whole_numbers_do_not_wrap_round(table):
    table["small"] = (table.z * 20).astype(np.int8)
    expected = fit("y ~ I(small**2) + small:w", table.astype({"small": float}))
    assert_allclose(fit("y ~ I(small**2) + small:w", table.astype({"w": np.int8})).coef_, expected.coef_)


def test_penalties_streams_and_epochs(table, tmp_path):
    model = fit("y ~ z + x * g", table, alpha=10, l1_ratio=1, penalty_factor={"x:g": 0})
    assert [name for name, c in zip(model.coef_names_, model.coef_, strict=True) if c] == [
        f"x:g[{g}]" for g in "abc"
    ]
    best, stream = (
        fit("y ~ scale(z) + x * g", table).score(table),
        LinearRegression(formula="y ~ scale(z) + x * g"),
    )
    for _ in range(30):
        stream.partial_fit(table, None)
    assert stream.score(table) > best - 0.02
    table.to_parquet(tmp_path / "table.parquet")
    for terms in ("x:g:C(k)", "z + g * h"):
        model = fit(f"y ~ {terms}", fastgd.scan_parquet(tmp_path), solver="adam")
        assert model.score(table) > fit(f"y ~ {terms}", table).score(table) - 0.01


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + clams", r"Did you mean 'claims'\?\n\n    y ~ x \+ clams\n {12}\^{5}$"),
        ("yy ~ x", r"'yy'.*\n\n.*\n    \^\^$"),
        ("y ~ np.log(zz) | g", r"'zz'.*\n\n.*\n {15}\^\^$"),
        ("y ~ x +", r"malformed.*\n\n.*\n {10}\^$"),
        ("y ~ (x", r"malformed.*\n\n.*\n {8}\^$"),
        ("y ~ bs(x,,)", r"not valid Python.*\n\n.*\n {8}\^{7}$"),
        ("y ~ x | g^h", "written a:b"),
        ("y ~ spline(x)", "no function 'spline'"),
        ("y ~ bs(x, df=1)", r"bs\(x, df=1\) cannot be evaluated"),
        ("y + z ~ x", "one response"),
        ("y ~ x | g | h", "has the form"),
        ("y ~ x:offset(z)", "no coefficient"),
        ("y ~ C(g, Treatment('d'))", "'d' .* not among 'a', 'b', 'c'"),
        ("y ~ x | g:z", "holds fractions"),
        ("y ~ I(x^2)", r"x\*\*2"),
        ("y ~ x + y", "also a term"),
        ("~ x", "no response"),
        ("y ~ 0", "no columns"),
    ],
)
def test_errors_point_at_the_fault(table, formula, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, table)


def test_warm_starts_and_several_responses(table):
    model = fit("np.log(z) ~ x + g", table, warm_start=True).set_params(formula="y ~ x + g + h").fit(table)
    assert_allclose(model.coef_, fit("y ~ x + g + h", table).coef_)
    for y in (["y", "z"], table[["y", "z"]].to_numpy()):
        both = LinearRegression(formula="~ x + g + h").fit(table, y)
        assert_allclose(both.coef_[0], model.coef_)


def test_keywords_dates_and_the_index(table):
    expected = fit("y ~ np.log(z) | k", table)
    table = table.assign(**{"return": table.z, "day": pd.to_datetime(table.k, format="%Y")})
    model = fit("y ~ np.log(`return`) | day", table)
    assert pd.Series(model.fixed_effects_["day"])["2001-01-01"] == pytest.approx(
        expected.fixed_effects_["k"][2001]
    )
    with pytest.raises(ValueError, match=r"'k' is part of X's index"):
        fit("y ~ x | k", table.set_index(["k", "g"]))


def test_a_formula_needs_a_table(table):
    with pytest.raises(ValueError, match="named columns"):
        LinearRegression(formula="~ x").fit(np.ones((3, 1)), np.ones(3))
    with pytest.raises(ValueError, match="named columns"):
        fit("y ~ x", table).predict(np.ones((3, 1)))


def test_names_and_values_never_run(table):
    odd = {"x": "I(1/0)", "z": "a `b` + c", "w": "scale", "k": "np"}
    renamed = table[["y", "g", *odd]].rename(columns=odd).assign(g=table.g + "{1/0}")
    assert_allclose(fit("y ~ .", renamed).coef_, fit("y ~ g + x + z + w + k", table).coef_)
    expected = fit("y ~ scale(w) + np.log(k) + I(x**2)", table)
    assert_allclose(fit("y ~ scale(scale) + np.log(np) + I(`I(1/0)`**2)", renamed).coef_, expected.coef_)
    assert list(LinearRegression(absorb="np").fit(renamed, "y").fixed_effects_) == ["np"]


def test_a_formula_cannot_change_the_table(table):
    with pytest.raises(ValueError, match="read-only"):
        fit("y ~ np.add(x, 1, x)", table)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (
            "np.log(y) ~ bs(x, df=5) * C(g, contr.treatment('a')) + I(z - z.mean()) + offset(log(t)) | a:b",
            False,
        ),
        ("y ~ `print(1)` + I(`a b` > 2)", False),
        ("y ~ np.load(x)", True),
        ("y ~ I(x.tolist())", True),
        ("y ~ {[v for v in x]}", True),
        ("print(y) ~ x", True),
    ],
)
def test_calls_python(formula, expected):
    assert calls_python(formula) is expected
