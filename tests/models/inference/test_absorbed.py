"""Errors with absorbed effects. Numbers are from fixest 0.14.2, with `se <- function(v) sqrt(diag(v))`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from fastgd import GLM, CollinearityWarning, CovarianceWarning, LinearRegression, SeparationWarning

assert_close = partial(np.testing.assert_allclose, rtol=2e-6)

OPTIONS = {
    '"iid"': {},
    '"hetero"': {"cov": "HC1"},
    "~ firm": {"cov": "cluster", "clusters": "firm"},
    "~ year": {"cov": "cluster", "clusters": "year"},
    "~ firm + year": {"cov": "cluster", "clusters": ("firm", "year")},
}


@pytest.mark.parametrize(
    ("family", "effects", "vcov", "errors"),
    [  # se(vcov(feols(invest ~ value + capital | EFFECTS, grunfeld), VCOV)), or fepois
        ("gaussian", "firm", '"iid"', [0.011299843, 0.016540477]),
        ("gaussian", "firm", '"hetero"', [0.019363719, 0.042771876]),
        ("gaussian", "firm", "~ firm", [0.015108267, 0.052472404]),
        ("gaussian", "firm", "~ year", [0.017316622, 0.032263502]),
        ("gaussian", "firm", "~ firm + year", [0.011641512, 0.043359959]),
        ("gaussian", "firm + year", '"iid"', [0.012933034, 0.021048604]),
        ("gaussian", "firm + year", '"hetero"', [0.019100753, 0.05287011]),
        ("gaussian", "firm + year", "~ firm", [0.011475478, 0.047883728]),
        ("gaussian", "firm + year", "~ year", [0.01886382, 0.049627714]),
        ("gaussian", "firm + year", "~ firm + year", [0.011347581, 0.043537107]),
        ("poisson", "firm + year", '"iid"', [1.8129903e-05, 2.6698098e-05]),
        ("poisson", "firm + year", '"hetero"', [3.4198868e-05, 8.4329659e-05]),
        ("poisson", "firm + year", "~ firm", [4.7086614e-05, 7.8813391e-05]),
        ("poisson", "firm + year", "~ firm + year", [4.6337395e-05, 9.0411861e-05]),
    ],
)
def test_errors_match_fixest(grunfeld, family, effects, vcov, errors):
    model = GLM(family, formula=f"invest ~ value + capital | {effects}").fit(grunfeld)
    assert_close(model.summary(grunfeld, **OPTIONS[vcov]).std_errors, errors, rtol=1e-5)


@pytest.mark.parametrize("container", ["frame", "parquet", "dask"])
def test_measures_match_fixest(grunfeld, hold, container):
    # f <- feols(invest ~ value + capital | firm + year, grunfeld)
    data = hold(grunfeld, container)
    model = LinearRegression(formula="invest ~ value + capital | firm + year").fit(data)
    found = model.summary(data, **OPTIONS["~ firm + year"])
    assert_close(found.p_values, [1.2306719e-06, 1.088412e-05], rtol=1e-5)  # pvalue(f, ~ firm + year)
    measures = [found.r_squared, found.adjusted_r_squared, found.within_r_squared, found.loglike]
    assert_close(measures, [0.95269763, 0.94489777, 0.72526699, -1153.0119])  # r2(f); logLik(f)
    assert "firm (11 levels), year (20 levels)" in str(found) and "Within R2: 0.72527" in str(found)


def test_hc3_counts_the_leverage_of_the_effects(grunfeld):
    model = LinearRegression(formula="invest ~ value + capital | firm").fit(grunfeld)
    # se(sandwich::vcovHC(lm(invest ~ value + capital + firm, grunfeld), "HC3"))[2:3]
    assert_close(model.summary(grunfeld, cov="HC3").std_errors, [0.022710647, 0.05521498])
    with pytest.raises(ValueError, match="one absorbed factor"):
        model.set_params(formula="invest ~ value | firm + year").fit(grunfeld).summary(grunfeld, cov="HC3")


@pytest.fixture
def panel():
    rng, n = np.random.default_rng(0), 600
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(5e3, 1e3, n), "w": rng.integers(1, 4, n)})
    table["person"], table["year"] = np.divmod(np.arange(n), 15)
    table["kind"], table["o"] = rng.choice(list("abc"), n), rng.normal(0, 0.2, n)
    mean = np.exp(1 + 0.3 * table["x"] + rng.normal(0, 0.3, 40)[table["person"]])
    return table.assign(y=1 + rng.poisson(mean * rng.gamma(3, 1 / 3, n)), town=table["person"] // 2)


@pytest.mark.filterwarnings("ignore::fastgd.CovarianceWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "negative_binomial"])
@pytest.mark.parametrize("weights", ["precision", "frequency"])
def test_they_are_those_of_the_dummies_but_for_the_count_of_parameters(panel, family, weights):
    absorbed, dummies = (
        GLM(family, formula=f"y ~ x + z + kind + offset(o) {effects}").fit(panel, sample_weight="w")
        for effects in ("| person + year", "+ C(person) + C(year)")
    )
    for options in [{"cov": "quasi"}, {"cov": "HC1"}, {"cov": "cluster", "clusters": "town"}]:
        found, expected = (model.summary(panel, weights=weights, **options) for model in (absorbed, dummies))
        n_nested = 39 * ("clusters" in options)
        assert_close(found.cov * (1 + n_nested / found.df_resid), expected.cov[1:5, 1:5], rtol=1e-4)
        for name in ("deviance", "null_deviance", "aic", "df_resid", "df_model"):
            assert_close(getattr(found, name), getattr(expected, name), err_msg=name)
    assert_close(absorbed.residuals(panel), dummies.residuals(panel), atol=1e-5)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalty_is_that_of_the_fit(panel, standardize):
    panel.loc[:9, "person"] = np.arange(100, 110)
    settings = {"alpha": 0.1, "standardize": standardize}
    found = GLM("poisson", formula="y ~ x + z | person", **settings).fit(panel).summary(panel, cov="HC0")
    X = pd.get_dummies(panel[["x", "z", "person"]], columns=["person"], dtype=float)
    dummies = GLM("poisson", fit_intercept=False, penalty_factor=np.arange(X.shape[1]) < 2, **settings)
    assert_close(
        found.std_errors,
        dummies.fit(X, panel["y"]).summary(X, panel["y"], cov="HC0").std_errors[:2],
        rtol=1e-4,
    )


@pytest.mark.parametrize("vcov", OPTIONS)
def test_singletons_separated_levels_and_absorbed_regressors_change_nothing(grunfeld, vcov):
    expected = (
        GLM("poisson", formula="invest ~ value | firm + year")
        .fit(grunfeld)
        .summary(grunfeld, **OPTIONS[vcov])
    )
    extra = [grunfeld[:1].assign(firm="once"), grunfeld[:5].assign(firm="idle", invest=0.0)]
    table = pd.concat([grunfeld, *extra]).assign(age=lambda rows: rows["year"] - 3.0 * rows["firm"].str.len())
    with pytest.warns(CollinearityWarning), pytest.warns(SeparationWarning):
        model = GLM("poisson", formula="invest ~ value + age | firm + year").fit(table)
    found = model.summary(table, **OPTIONS[vcov])
    assert_close(found.std_errors, [*expected.std_errors, np.nan], rtol=1e-5)
    assert (found.n_obs, found.cluster_counts) == (220, expected.cluster_counts)
    assert "only ones of their level: 1. Rows left out as perfectly predicted: 5." in str(found)


@pytest.mark.parametrize("options", [{}, {"cov": "cluster", "clusters": "town"}])
def test_a_separating_regressor_has_no_test(panel, options):
    panel["strike"] = 1.0 * (np.arange(len(panel)) % 23 == 0)
    panel.loc[panel["strike"] == 1, "y"] = 0
    rest = panel[panel["strike"] == 0]
    expected = GLM("poisson", formula="y ~ x | person + year").fit(rest).summary(rest, **options)
    with pytest.warns(SeparationWarning):
        model = GLM("poisson", formula="y ~ x + strike | person + year").fit(panel)
    assert_close(model.summary(panel, **options).std_errors, [*expected.std_errors, np.inf], rtol=1e-5)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_effects_alone(grunfeld, options):
    found = LinearRegression(formula="invest ~ 1 | firm").fit(grunfeld).summary(grunfeld, **options)
    within = grunfeld["invest"] - grunfeld.groupby("firm")["invest"].transform("mean")
    assert found.names == [] and "Absorbed" in str(found)
    assert_close([found.deviance, found.df_resid], [within @ within, 209])


@pytest.mark.parametrize("n_people", [2, 40])
def test_one_treated_cluster(panel, n_people):
    panel = panel[panel["person"] < n_people].assign(
        treated=lambda rows: 1.0 * (rows["person"] == 0) * (rows["year"] > 7)
    )
    model = LinearRegression(formula="y ~ treated | person + year").fit(panel)
    with pytest.warns(CovarianceWarning, match="treated"):
        assert np.isnan(model.summary(panel, cov="cluster", clusters="person").p_values).all()


def test_refusals(grunfeld):
    model = LinearRegression(formula="invest ~ value | firm").fit(grunfeld)
    with pytest.raises(ValueError, match="absorbed effects"):
        model.predict_interval(grunfeld, model.summary(grunfeld))
    with pytest.raises(ValueError, match="from the optimum"):
        model.summary(grunfeld[grunfeld["year"] < 1945])


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_two_way_clusters_of_any_width_and_order(width, is_sorted):
    rng, n = np.random.default_rng(width), 2000
    X, y, weight = rng.normal(size=(n, width)), rng.normal(size=n), rng.integers(3, size=n)
    few, many = rng.integers(30, size=n), rng.integers(400, size=n)
    many = np.sort(many) if is_sorted else many
    model = LinearRegression(fit_intercept=False).fit(X, y, sample_weight=weight)
    summary = model.summary(X, y, weight, cov="cluster", clusters=(few, many))

    kept, scores = weight > 0, X * (weight * (y - model.predict(X)))[:, None]
    middle, counts = np.zeros((width, width)), []
    for sign, labels in (1, few), (1, many), (-1, few * 400 + many):
        sums = pd.DataFrame(scores[kept]).groupby(labels[kept]).sum().to_numpy()
        middle += sign * len(sums) / (len(sums) - 1) * sums.T @ sums
        counts.append(len(sums))
    bread = np.linalg.inv(X.T * weight @ X)
    assert summary.cluster_counts == tuple(counts[:2])
    assert_close(summary.cov, bread @ middle @ bread * (kept.sum() - 1) / (kept.sum() - width))


@pytest.mark.parametrize("labels", [int, str])
def test_many_shuffled_rows_at_any_thread_count(labels):
    """Enough rows for several tasks to sort them and to sum their scores."""
    rng, n_rows = np.random.default_rng(0), 150_000
    person, firm = rng.permutation(n_rows) // 5, rng.integers(300, size=n_rows)
    x, noise = rng.normal(size=(2, n_rows)) + rng.normal(size=(2, 300))[:, firm]
    table = pd.DataFrame({"person": person, "x": x, "y": x + noise + person % 7})
    model, ways = LinearRegression(formula="y ~ x | person").fit(table), (person, firm.astype(labels))
    alone, together = (
        model.set_params(n_threads=n).summary(table, cov="cluster", clusters=ways) for n in (1, 3)
    )
    assert np.array_equal(alone.std_errors, together.std_errors) and alone.cluster_counts == (30_000, 300)

    x, y = (table[["x", "y"]] - table.groupby("person").transform("mean")).to_numpy().T
    scores = pd.Series(x * (y - x * (x @ y) / (x @ x)))
    squares = [(scores.groupby(keys).sum() ** 2).sum() for keys in (person, firm, [person, firm])]
    variance = (squares[0] + squares[1] - squares[2]) / (x @ x) ** 2 * 300 / 299 * (n_rows - 1) / (n_rows - 2)
    np.testing.assert_allclose(alone.std_errors**2, variance, rtol=1e-9)
