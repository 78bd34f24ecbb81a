"""Absorbed effects against the same factors as columns, and on the inputs that peers get wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from panels import KINDS, panel
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.exceptions import ConvergenceWarning

from fastgd import GLM, CollinearityWarning, LinearRegression, LogisticRegression, SeparationWarning


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 1500
    table = pd.DataFrame(
        {name: rng.integers(size, size=n) for name, size in {"a": 20, "b": 7, "c": 3}.items()}
    )
    effects = rng.normal(0, 0.3, 20)[table.a] + rng.normal(0, 0.3, 7)[table.b]
    table["x"], table["z"] = rng.normal(size=(2, n)) + effects
    table["w"], table["o"] = rng.uniform(0.5, 2, n), rng.uniform(0, 0.1, n)
    eta = 0.3 * table.x - 0.2 * table.z + effects
    table["y"], table["size"] = eta + rng.normal(size=n), rng.gamma(4, np.exp(eta / 3) / 4)
    table["n"] = rng.poisson(np.exp(eta) * rng.gamma(2, size=n))
    table["won"], table["share"] = (rng.random(n) < 1 / (1 + np.exp(-eta))) * 1, rng.uniform(0.1, 0.4, n)
    return table


FAMILIES = [
    ("y", {}),
    ("size", {"family": "gaussian", "link": "log"}),
    ("n", {"family": "poisson"}),
    ("n", {"family": "tweedie"}),
    ("size", {"family": "tweedie", "power": 3}),
    ("n", {"family": "negative_binomial", "dispersion": 0.5}),
    ("n", {"family": "negative_binomial"}),
    ("size", {"family": "gamma"}),
    ("size", {"family": "gamma", "link": "inverse"}),
    *(("won", {"family": "binomial", "link": link}) for link in ("logit", "probit", "cloglog")),
    ("share", {"family": "binomial", "link": "log"}),
]


@pytest.mark.parametrize(("y", "family"), FAMILIES)
@pytest.mark.parametrize(("absorbed", "columns"), [("a", "C(a)"), ("b:c + a", "C(b):C(c) + C(a)")])
def test_every_family_equals_the_fit_with_columns(table, y, family, absorbed, columns):
    vectors = {"sample_weight": "w", "offset": "o"} if ":" in absorbed else {}
    model = GLM(**family, formula=f"{y} ~ x + z | {absorbed}").fit(table, **vectors)
    expected = GLM(**family, formula=f"{y} ~ x + z + {columns}", tol=1e-14).fit(table, **vectors)
    assert model.converged_ and not model.gap_ > 1e-8
    assert_allclose(model.coef_, expected.coef_[:2], rtol=1e-5)
    assert_allclose(model.predict(table), expected.predict(table), rtol=1e-5, atol=1e-8)
    assert model.score(table) == pytest.approx(expected.score(table))
    assert model.loss_curve_[-1] == pytest.approx(expected.loss_curve_[-1])


def test_effects_are_the_coefficients_of_statsmodels(table):
    model = GLM("poisson", formula="n ~ x * C(c) | a + b").fit(table)
    expected = (
        smf.glm("n ~ 0 + C(a) + C(b) + x * C(c)", table, family=sm.families.Poisson()).fit(tol=1e-12).params
    )
    expected.index = expected.index.str.replace("[T.", "[")
    assert_allclose(model.coef_, expected[model.coef_names_], rtol=1e-7)
    for name, effects in model.fixed_effects_.items():
        assert_allclose(
            [*effects.values()], [expected.get(f"C({name})[{level}]", 0) for level in effects], atol=1e-7
        )


@pytest.mark.parametrize("kind", KINDS)
def test_poorly_connected_panels(kind):
    table = panel(kind, 30_000).sample(frac=1, random_state=0)
    model = LinearRegression(formula="y ~ x1 + x2 | person + firm + year").fit(table)
    rows = np.arange(len(table))
    parts = [
        sparse.csr_array((np.ones(len(rows)), (rows, table[name]))) for name in ("person", "firm", "year")
    ]
    X = sparse.hstack([table[["x1", "x2"]].to_numpy(), *parts], format="csc")
    factor, coef = (
        splu(sparse.csc_array(X.T @ X + 1e-8 * sparse.eye_array(X.shape[1])), "MMD_AT_PLUS_A", 0),
        0,
    )
    for _ in range(3):
        coef = coef + factor.solve(X.T @ (table.y - (X @ coef if np.ndim(coef) else 0)))
    assert_allclose(model.coef_, coef[:2], rtol=1e-9)
    assert_allclose(model.predict(table), X @ coef, atol=1e-6)


@pytest.mark.parametrize(
    "penalty",
    [
        {"alpha": 0.3},
        {"alpha": 0.1, "l1_ratio": 0.5, "standardize": True},
        {"alpha": 0.4, "l1_ratio": 1},
        {"bounds": {"z": (0.05, 1)}},
    ],
)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_penalties_leave_the_effects_alone(table, family, penalty):
    model = GLM(family, formula="n ~ x + z | a", **penalty).fit(table, sample_weight="w")
    expected = GLM(
        family, formula="n ~ x + z + C(a, Treatment(0))", penalty_factor=[1, 1, 0], tol=1e-12, **penalty
    )
    assert_allclose(model.coef_, expected.fit(table, sample_weight="w").coef_[:2], atol=1e-6)


def test_absorb_takes_names(table):
    table["won"], table["a"] = np.where(table.won, "yes", "no"), "firm " + table.a.astype(str)
    model = LogisticRegression(absorb=["a", "b:c"]).fit(table[["x", "a", "b", "c"]], table.won)
    expected = LogisticRegression(formula="won ~ x | a + b:c").fit(table)
    assert model.fixed_effects_ == expected.fixed_effects_ and model.fixed_effects_["b:c"][0, 0] == 0
    assert_allclose(
        pickle.loads(pickle.dumps(model)).predict_proba(table[:3]), expected.predict_proba(table)[:3]
    )
    with pytest.raises(ValueError, match="a has the level 'new' at row 0"):
        model.predict(table.assign(a="new"))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize("kind", KINDS)
def test_a_regressor_that_the_effects_absorb(kind, unit):
    table = panel(kind, 10_000)
    table["age"] = unit * (np.sin(table.person) + np.sqrt(table.firm) + table.year + 1e4)
    table["twin"] = table.x1 + np.cos(table.firm)
    with pytest.warns(CollinearityWarning, match=": age, twin\\."):
        model = LinearRegression(formula="y ~ age + x1 + twin + x2 | person + firm + year").fit(table)
    x1, x2 = LinearRegression(formula="y ~ x1 + x2 | person + firm + year").fit(table).coef_
    assert model.converged_
    assert_allclose(model.coef_, [0, x1, 0, x2], rtol=1e-9)


def test_timestamps_and_powers_keep_their_digits(table):
    table["t"], table["year"] = 1.7e9 + table.x, 2000 + 10 * table.z
    model = LinearRegression(formula="y ~ t + year + I(year**2) + I(year**3) | a + b").fit(table)
    expected = LinearRegression(formula="y ~ x + poly(z, 3) | a + b").fit(table)
    assert_allclose(model.predict(table), expected.predict(table), atol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_chain_of_singletons(table, family):
    links = np.arange(9)
    chain = table[:9].assign(a=100 + links // 2, b=np.where(links, 100 + (links + 1) // 2, 0), n=links + 1)
    model = GLM(family, formula="n ~ x | a + b").fit(pd.concat([chain, table]).sample(frac=1, random_state=0))
    assert model.n_singletons_ == 9
    assert_allclose(model.coef_, GLM(family, formula="n ~ x | a + b").fit(table).coef_, rtol=1e-9)
    assert_allclose(model.predict(chain), chain.n)


def test_separation_by_a_level_and_by_a_column(table):
    table["d"] = table.index % 50 == 0
    is_separated = table.d | (table.a == 3)
    table.loc[is_separated, "n"] = 0
    with pytest.warns(SeparationWarning) as caught:
        model = GLM("poisson", formula="n ~ x + d | a + b").fit(table)
    assert f"{(table.a == 3).sum()} rows" in str(caught[0].message) and "by d." in str(caught[1].message)
    assert model.converged_ and model.n_separated_ == is_separated.sum()
    assert_allclose(
        model.coef_[0], GLM("poisson", formula="n ~ x | a + b").fit(table[~is_separated]).coef_, 1e-8
    )
    assert model.predict(table[is_separated]).max() < 1e-9


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_levels_that_separate_in_turn(table, link):
    table.loc[table.b == 0, "won"] = 1
    table.loc[table.a == 0, "won"] = 0
    rest = table[(table.a != 0) & (table.b != 0)]
    with pytest.warns(SeparationWarning, match=f"{len(table) - len(rest)} rows"):
        model = GLM("binomial", link, formula="won ~ x | a + b").fit(table)
    assert_allclose(model.coef_, GLM("binomial", link, formula="won ~ x | a + b").fit(rest).coef_, rtol=1e-8)
    assert_allclose(model.predict(table.drop(rest.index)), table.won.drop(rest.index), atol=1e-12)


def test_separation_by_two_factors_together(table):
    other = table[:300].assign(a=table.a + 100, b=table.b + 100, n=table.n + 1)
    bridge = table[:4].assign(b=100, n=0)  # the only link between two parts, which can drift apart
    with pytest.warns(SeparationWarning, match="4 rows"):
        model = GLM("poisson", formula="n ~ x | a + b").fit(pd.concat([table, other, bridge]))
    assert_allclose(
        model.coef_, GLM("poisson", formula="n ~ x | a + b").fit(pd.concat([table, other])).coef_, 1e-8
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation(table, link):
    table["won"] = (table.x + np.sin(table.a) + np.cos(table.b) > 0) * 1
    with pytest.warns(SeparationWarning, match="by x"):
        model = GLM("binomial", link, formula="won ~ x | a + b").fit(table)
    assert_allclose(model.predict(table), table.won, atol=1e-6)


def test_effects_alone():
    model = GLM("poisson", formula="y ~ 1 | g").fit(pd.DataFrame({"y": [2, 4, 5, 9], "g": list("aabb")}))
    assert_allclose(model.predict(pd.DataFrame({"g": list("bab")})), [7, 3, 7])
    assert model.coef_.shape == (0,)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_perfect_fit_converges(table, family):
    eta = table.x / 2 + np.sin(table.a) + table.b
    model = GLM(family, formula="v ~ x | a + b").fit(
        table.assign(v=eta if family == "gaussian" else np.exp(eta))
    )
    assert_allclose(model.coef_, 0.5, rtol=1e-8)


def test_too_few_iterations_are_reported(table):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not GLM("poisson", formula="n ~ x | a + b", max_iter=2).fit(table).converged_


def test_refusals(table):
    with pytest.raises(ValueError, match="every row perfectly"):
        LinearRegression(formula="y ~ x | row").fit(table.assign(row=table.index))
    with pytest.raises(ValueError, match="two-class"):
        LogisticRegression(formula="c ~ x | a").fit(table)
    with pytest.raises(ValueError, match="solver='adam'"):
        LinearRegression(formula="y ~ x | a", solver="adam").fit(table)
    with pytest.raises(ValueError, match="all the rows at once"):
        LinearRegression(formula="y ~ x | a").partial_fit(table, None)
    with pytest.raises(ValueError, match="absorb names the column 'aa'"):
        LinearRegression(absorb="aa").fit(table, "y")
    with pytest.raises(ValueError, match=r"infinity.*'x'.*row 3"):
        LinearRegression(formula="y ~ x | a").fit(table.assign(x=np.where(table.index == 3, np.inf, table.x)))


@pytest.mark.filterwarnings(
    "ignore::fastgd.errors.SeparationWarning", "ignore::fastgd.errors.CollinearityWarning"
)
@pytest.mark.parametrize("seed", range(30))
def test_sparse_tables_with_wild_weights_reach_the_optimum(seed):
    rng, n, family = np.random.default_rng(seed), 300, ["poisson", "binomial", "gamma"][seed % 3]
    table = pd.DataFrame({name: (rng.random(n) ** 3 * rng.choice([3, 20, 50])).astype(int) for name in "abc"})
    table["x"], table["d"], table["w"] = rng.standard_t(3, n), rng.random(n) < 0.05, rng.lognormal(0, 2, n)
    mean = np.exp(np.clip(table.x / 2 + sum(rng.normal(size=n)[table[name]] for name in "abc"), -9, 9))
    draws = {
        "poisson": rng.poisson(mean),
        "binomial": rng.random(n) < mean / (1 + mean),
        "gamma": rng.gamma(1, mean),
    }
    table["y"] = draws[family]
    model = GLM(family, formula="y ~ x + d | a + b + c").fit(table, sample_weight="w")
    expected = GLM(family, formula="y ~ x + d + C(a) + C(b) + C(c)").fit(table, sample_weight="w")
    assert model.converged_ and model.score(table) == pytest.approx(expected.score(table), abs=1e-6)


@pytest.mark.parametrize(("y", "family"), [("y", "gaussian"), ("n", "poisson")])
@pytest.mark.parametrize("penalty", [{}, {"alpha": 1e-6, "l1_ratio": 1}])
@pytest.mark.parametrize("mess", ["start and end", "shared sentinel", "far apart levels"])
def test_columns_that_nearly_cancel_are_both_fitted(table, y, family, penalty, mess):
    rng = np.random.default_rng(1)
    if mess == "start and end":
        start = rng.uniform(1.4e9, 1.7e9, len(table))
        table["x"], table["z"] = start, start + 10 * table.z
    elif mess == "shared sentinel":
        table.loc[table.n.argmax(), ["x", "z"]] = 999_999_999
    else:
        table["x"] += 1e7 * rng.normal(size=20)[table.a]
    absorbed = GLM(family, formula=f"{y} ~ x + z | a + b", **penalty).fit(table)
    columns = GLM(family, formula=f"{y} ~ x + z + C(a) + C(b)").fit(table)
    assert absorbed.converged_
    assert_allclose(absorbed.coef_, columns.coef_[:2], rtol=1e-4 if penalty else 1e-6)
    if not penalty:
        assert_allclose(absorbed.predict(table), columns.predict(table), rtol=1e-5, atol=1e-5)
        errors = absorbed.summary(table).std_errors
        assert_allclose(errors, columns.summary(table).std_errors[1:3], rtol=0.02)


def test_a_separated_level_leaves_no_tweedie_deviance(table):
    table.loc[table.a < 5, "n"] = 0
    with pytest.warns(SeparationWarning):
        absorbed, columns = (
            GLM("tweedie", power=1.9, formula=f"n ~ x {a}").fit(table) for a in ("| a", "+ C(a)")
        )
    assert absorbed.score(table) == pytest.approx(columns.score(table), rel=1e-6)


def test_a_bounded_column_cannot_stand_in_for_its_copy(table):
    model = LinearRegression(formula="y ~ x + twin | a", bounds={"x": (0, 0.1)}).fit(
        table.assign(twin=table.x)
    )
    assert model.coef_.sum() == pytest.approx(LinearRegression(formula="y ~ x | a").fit(table).coef_[0])
