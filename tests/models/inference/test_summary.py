"""Standard errors and measures of fit, against statsmodels, published values and dense algebra."""

import json
import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import fastgd
from fastgd.models.inference import likelihoods, rows

pytestmark = pytest.mark.filterwarnings(
    "ignore:The .* link function does not respect", "error::RuntimeWarning"
)


@pytest.fixture(params=["classical", "HC0", "HC1", "cluster"])
def cov(request):
    return request.param


def options(cov, clusters):
    return {"cov": cov, "clusters": clusters if cov == "cluster" else None}


def peer_options(cov, clusters):
    if cov == "cluster":
        return {"cov_type": cov, "cov_kwds": {"groups": clusters}}
    return {} if cov == "classical" else {"cov_type": "HC0"}


def summarised(model, *data, **options):
    return model.fit(*data).summary(*data, **options)


def assert_same(found, expected, rtol=1e-6):
    for name in ("params", "std_errors", "deviance", "null_deviance", "aic", "dispersion", "df_resid"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol, err_msg=name)


def test_every_family_matches_statsmodels(simulate, statsmodels_glm, family, cov):
    X, y = simulate(**family)
    groups, offset = np.arange(len(y)) % 37, np.linspace(-0.05, 0.05, len(y))
    found = summarised(fastgd.GLM(**family), X, y, None, offset, **options(cov, groups))
    start = {"start_params": found.params, "tol": 1e-13}
    peer = statsmodels_glm(X, y, **family, offset=offset).fit(**start, **peer_options(cov, groups))
    null = sm.GLM(y, np.ones(len(y)), peer.family, offset=offset).fit(tol=1e-13)

    assert_allclose(found.cov, peer.cov_params() * (600 / 595 if cov == "HC1" else 1), rtol=1e-5)
    assert_allclose([found.deviance, found.null_deviance], [peer.deviance, null.deviance], rtol=1e-8)
    assert_allclose([found.dispersion, found.df_resid, found.df_model], [peer.scale, 595, 4], rtol=1e-7)
    if cov != "HC1":
        assert_allclose(found.p_values, peer.pvalues, rtol=1e-4)
        assert_allclose(found.conf_int, peer.conf_int(), rtol=1e-5)
    if family.get("power") == 3:
        mean, scale = peer.fittedvalues, peer.scale
        assert_allclose(found.loglike, stats.invgauss.logpdf(y, mean * scale, scale=1 / scale).sum())
    else:
        assert_allclose([found.loglike, found.aic], [peer.llf, peer.aic], rtol=1e-7)


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_tweedie_likelihood_is_a_poisson_mixture_of_gammas(power, noise):
    X, errors = np.random.default_rng(0).standard_normal((2, 20, 1))
    y = np.exp(X + noise * errors)[:, 0]
    model = fastgd.GLM("tweedie", power=power).fit(X, y)
    found, mean, count = model.summary(X, y), model.predict(X), np.arange(1, 30_000)[:, None]
    rate, shape = mean ** (2 - power) / (found.dispersion * (2 - power)), (2 - power) / (power - 1)
    terms = stats.poisson.logpmf(count, rate) + stats.gamma.logpdf(
        y, count * shape, scale=mean / rate / shape
    )
    assert_allclose(found.loglike, special.logsumexp(terms, axis=0).sum(), rtol=1e-8)


@pytest.mark.parametrize("power", [1.001, 1.5])
def test_tweedie_likelihood_of_many_rows(simulate, power, monkeypatch):
    X, y = simulate(n=20_000, family="tweedie", power=power)
    model = fastgd.GLM("tweedie", power=power).fit(X, y)
    found = model.summary(X, y).loglike
    monkeypatch.setattr(likelihoods, "SERIES_ROWS", len(y))  # every row's series is then summed
    assert_allclose(found, model.summary(X, y).loglike, rtol=1e-9)


def test_gamma_likelihood_with_little_noise():
    X, errors = np.random.default_rng(0).standard_normal((2, 50, 1))
    y = np.exp(X + 0.005 * errors)[:, 0]
    model = fastgd.GLM("gamma").fit(X, y)
    found = model.summary(X, y)
    terms = stats.gamma.logpdf(y, 1 / found.dispersion, scale=model.predict(X) * found.dispersion)
    assert_allclose(found.loglike, terms.sum(), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
@pytest.mark.parametrize("cuts", [[0], [-0.05, 0.05]])
def test_complete_separation_leaves_no_finite_error(simulate, cuts, cov):
    X, _ = simulate(n=100)
    found = summarised(
        fastgd.LogisticRegression(), X, np.digitize(X[:, 0], cuts), **options(cov, np.arange(100))
    )
    assert np.isposinf(found.std_errors).all()


def test_null_deviance_without_an_offset(simulate, statsmodels_glm, family):
    X, y = simulate(n=20_000, **family)
    expected = statsmodels_glm(X, y, **family).family.deviance(y, np.full(len(y), y.mean()))
    assert_allclose(summarised(fastgd.GLM(**family), X, y).null_deviance, expected, rtol=1e-10)


def test_without_an_intercept_the_null_model_is_the_offset(simulate):
    X, y = simulate(family="poisson")
    offset = np.linspace(0, 1, len(y))
    found = summarised(fastgd.GLM("poisson", fit_intercept=False), X, y, None, offset)
    peer = sm.GLM(y, X, sm.families.Poisson(), offset=offset).fit()
    assert found.names == ["x0", "x1", "x2", "x3"]
    assert_allclose(found.std_errors, peer.bse, rtol=1e-5)
    assert_allclose(found.null_deviance, peer.family.deviance(y, np.exp(offset)))


def test_least_squares_matches_ols(simulate, cov):
    X, y = simulate(n=60, family="gaussian")
    groups = np.arange(60) % 9
    found = summarised(fastgd.LinearRegression(), X, y, level=0.9, **options(cov, groups))
    chosen = {"cov_type": cov} if cov == "HC1" else peer_options(cov, groups)
    peer = sm.OLS(y, sm.add_constant(X)).fit(use_t=True, **chosen)
    assert_allclose(found.statistics, peer.tvalues)
    assert_allclose(found.p_values, peer.pvalues, rtol=1e-6)
    assert_allclose(found.conf_int, peer.conf_int(0.1))
    assert_allclose([found.aic, found.null_deviance], [peer.aic, peer.centered_tss])


def three_classes(simulate):
    X, y = simulate(family="gaussian")
    return X, np.digitize(y + np.random.default_rng(1).logistic(size=len(y)), [0, 1])


@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster"])
def test_softmax_matches_mnlogit(simulate, cov):
    X, y = three_classes(simulate)
    groups = np.arange(len(y)) % 41
    found = summarised(fastgd.LogisticRegression(), X, np.array(list("abc"))[y], **options(cov, groups))
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False, **peer_options(cov, groups))
    assert found.names[4:6] == ["b: x3", "c: intercept"]
    assert_allclose(found.params, peer.params.T.ravel(), rtol=1e-6)
    assert_allclose(found.std_errors, peer.bse.T.ravel(), rtol=1e-6)
    assert_allclose([found.aic, found.null_deviance], [peer.aic, -2 * peer.llnull], rtol=1e-7)


def test_frequencies_are_repeats(simulate, family, cov):
    X, y = simulate(n=300, **family)
    weight, groups = np.arange(300) % 4, np.arange(300) % 28
    rows = np.repeat(np.arange(300), weight)
    found = summarised(fastgd.GLM(**family), X, y, weight, weights="frequency", **options(cov, groups))
    assert_same(found, summarised(fastgd.GLM(**family), X[rows], y[rows], **options(cov, groups[rows])))


def test_a_row_of_proportions_is_one_observation():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(80, 2)), rng.integers(1, 30, 80)
    successes = rng.binomial(trials, stats.logistic.cdf(X[:, 0]))
    found = summarised(fastgd.GLM("binomial"), X, successes / trials, trials, cov="HC0")
    counts = np.c_[successes, trials - successes]
    peer = sm.GLM(counts, sm.add_constant(X), sm.families.Binomial()).fit(cov_type="HC0")
    assert_allclose(found.std_errors, peer.bse, rtol=1e-6)
    assert_allclose([found.aic, found.df_resid], [peer.aic, 77])


def test_class_weights_are_not_repeats(simulate):
    X, y = simulate()
    model = fastgd.LogisticRegression(class_weight={0: 1, 1: 5}).fit(X, y)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=1 + 4 * y).fit(cov_type="HC0")
    assert_allclose(model.summary(X, y, cov="HC1").std_errors, peer.bse * (600 / 595) ** 0.5, rtol=1e-6)
    with pytest.raises(ValueError, match="cov='HC1'"):
        model.summary(X, y)


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
@pytest.mark.parametrize(
    "name",
    ["beetle_logit", "clotting_gamma_inverse", "clotting_gamma_log", "dobson_poisson", "heart_logbinomial",
     "endometrial_separation"],
)  # fmt: skip
def test_textbook_glms(reference_data, name):
    case = json.loads((reference_data / "glm" / f"{name}.json").read_text())
    X, y, trials = np.array(case["X"])[:, 1:], np.array(case["y"]), case.get("trials")
    found = summarised(fastgd.GLM(case["family"], case["link"]), X, y / (trials or 1), trials)
    errors = np.array(case["statsmodels"]["se"])
    assert_allclose(found.std_errors, np.where(errors > 1e3, np.inf, errors), rtol=1e-6)
    assert_allclose(found.loglike, case["statsmodels"]["loglik"], rtol=1e-7)
    for measure in case["published"].keys() & {"deviance", "null_deviance", "aic", "dispersion"}:
        assert_allclose(getattr(found, measure), case["published"][measure], rtol=1e-4)


NIST_DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": None}
NIST_DEGREES |= {f"Wampler{i}": 5 for i in range(1, 6)}


@pytest.mark.parametrize("name", NIST_DEGREES)
def test_nist_standard_errors(reference_data, name):
    path = reference_data / "nist" / "linear" / f"{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+\S+\s+(\S+)", path.read_text(), re.M), float)
    data, degree = np.loadtxt(path, skiprows=60), NIST_DEGREES[name]
    X = data[:, 1:] if degree is None else data[:, 1:] ** np.arange(1, degree + 1)
    found = summarised(fastgd.LinearRegression(fit_intercept="NoInt" not in name), X, data[:, 0])
    assert_allclose(found.std_errors, certified, rtol=1e-6, atol=0 if certified.any() else 1e-8)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "softmax"])
def test_nearly_collinear_columns_keep_their_digits(simulate, family, cov):
    X, y = three_classes(simulate) if family == "softmax" else simulate(family=family)
    model = fastgd.LogisticRegression() if family == "softmax" else fastgd.GLM(family)
    X = np.round(X * 1024) / 1024  # so that the mixing is exact
    mixed, chosen = X.copy(), options(cov, np.arange(len(y)) % 50)
    mixed[:, 1] = X[:, 2] + X[:, 1] * 2.0**-20
    found, plain = (summarised(model, data, y, **chosen).std_errors.reshape(-1, 5) for data in (mixed, X))
    assert_allclose(found[:, [0, 1, 2, 4]], plain[:, [0, 1, 2, 4]] * [1, 1, 2**20, 1], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::fastgd.CollinearityWarning")
@pytest.mark.parametrize("softmax", [False, True])
def test_collinear_columns_have_no_errors_and_spoil_no_others(simulate, cov, softmax):
    X, y = three_classes(simulate)
    model = fastgd.LogisticRegression() if softmax else fastgd.LinearRegression()
    chosen = options(cov, np.arange(len(y)) % 50)
    found = summarised(model, np.c_[X, 3 * X[:, 1], np.full(len(y), 7)], y, **chosen)
    plain = summarised(model, X, y, **chosen)
    errors = found.std_errors.reshape(-1, 7)
    assert np.isnan(errors[:, [2, 5, 6]]).all()
    assert_allclose(errors[:, [0, 1, 3, 4]], plain.std_errors.reshape(-1, 5)[:, [0, 1, 3, 4]], rtol=1e-6)
    assert_allclose([found.df_resid, found.aic], [plain.df_resid, plain.aic])
    assert "collinear" in str(found)


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")
@pytest.mark.parametrize("cov", ["classical", "HC0"])
@pytest.mark.parametrize("share", [0.2, 0.7])
@pytest.mark.parametrize("zeros_at", [0, 1])
def test_separation_spoils_no_other_errors(simulate, cov, share, zeros_at):
    X, y = simulate(family="poisson")
    flag = np.arange(len(y)) < share * len(y)
    rest = flag != zeros_at
    found = summarised(fastgd.GLM("poisson"), np.c_[X, flag], y * rest, cov=cov)
    expected = np.r_[summarised(fastgd.GLM("poisson"), X[rest], y[rest], cov=cov).std_errors, np.inf]
    expected[0] = expected[0] if zeros_at else np.inf
    assert_allclose(found.std_errors, expected, rtol=1e-5)
    assert found.rank == 6 and np.isnan(found.p_values[-1])


@pytest.mark.parametrize("cov", ["classical", "HC0"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_ridge_has_the_penalised_estimators_errors(simulate, cov, n_classes):
    X, y = three_classes(simulate)
    y, alpha = np.minimum(y, n_classes - 1), 0.05
    model = fastgd.LogisticRegression(alpha=alpha).fit(X, y)
    Z, chances = sm.add_constant(X), model.predict_proba(X)
    residuals, chances = (chances - np.eye(n_classes)[y])[:, 1:], chances[:, 1:]
    information = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(z, z)) for p, z in zip(chances, Z, strict=True)
    )
    scores = np.einsum("ik,ij->ikj", residuals, Z).reshape(len(y), -1)
    centring = np.eye(2) - 1 / 3 if n_classes == 3 else 1
    bread = np.linalg.inv(information + len(y) * alpha * np.kron(centring, np.diag([0, 1, 1, 1, 1])))

    found = model.summary(X, y, cov=cov)

    assert_allclose(
        found.cov, bread @ (scores.T @ scores if cov == "HC0" else information) @ bread, rtol=1e-6
    )
    assert_allclose(found.rank, np.trace(bread @ information))
    assert "penalised" in str(found)


@pytest.fixture(scope="module")
def claims():
    rng, n = np.random.default_rng(0), 3000
    table = pd.DataFrame({"region": rng.choice(list("nesw"), n), "age": rng.uniform(20, 70, n)})
    table["exposure"], table["weight"] = rng.normal(0, 0.3, n), rng.integers(0, 3, n)
    table["broker"] = [f"b{i}" for i in rng.integers(60, size=n)]
    table["count"] = rng.poisson(np.exp(table.exposure + table.age / 50 + (table.region == "s")))
    return table


@pytest.mark.parametrize("container", ["frame", "sparse", "parquet", "dask"])
def test_containers_agree(claims, container, cov, tmp_path, monkeypatch):
    model, roles = fastgd.GLM("negative_binomial"), ["count", "weight", "exposure"]
    X = pd.get_dummies(claims[["region", "age"]], drop_first=True).to_numpy(float)[:, [1, 2, 3, 0]]
    vectors = [claims[role].to_numpy() for role in roles]
    expected = summarised(model, X, *vectors, **options(cov, claims.broker))
    monkeypatch.setattr(rows, "CELLS_AT_ONCE", 1)
    if container == "sparse":
        assert_same(summarised(model, sparse.csr_array(X), *vectors, **options(cov, claims.broker)), expected)
        return
    table = claims
    if container == "parquet":
        for part in range(5):
            claims[part::5].to_parquet(tmp_path / f"{part}.parquet", index=False)
        table = fastgd.scan_parquet(tmp_path)
    elif container == "dask":
        table = pytest.importorskip("dask.dataframe").from_pandas(claims, npartitions=3)
    features = ["region", "age", *roles]
    model.fit(fastgd.scan_parquet(tmp_path, features) if container == "parquet" else table[features], *roles)
    found = model.summary(table, *roles, **options(cov, "broker"))
    assert found.names == ["intercept", "region[n]", "region[s]", "region[w]", "age"]
    assert_same(found, expected, rtol=1e-5)


def test_no_copy_of_x(simulate, cov):
    X, y = simulate(n=100_000, p=60)
    model, chosen = fastgd.LogisticRegression().fit(X, y), options(cov, np.arange(len(y)) // 2)
    tracemalloc.start()
    model.summary(X, y, **chosen)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_text_html_and_frames(simulate):
    X, y = simulate(p=2)
    found = summarised(fastgd.LogisticRegression(), pd.DataFrame(X, columns=["<b>&", "age"]), y)
    assert re.search(rf"^age +{found.params[2]:.6g} +{found.std_errors[2]:.4g} ", str(found), re.M)
    assert "<th>&lt;b&gt;&amp;</th>" in found._repr_html_()
    assert list(found.to_frame()) == ["coef", "std_error", "z", "p_value", "lower", "upper"]
    assert found.to_frame().loc["age", "p_value"] == found.p_values[2]
    assert found.to_frame("polars")["name"].to_list() == found.names
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("settings", "request_", "message"),
    [
        ({"alpha": 0.01, "l1_ratio": 0.5}, {}, "L1 penalty"),
        ({"max_iter": 1}, {}, "did not converge"),
        ({"solver": "sgd", "tol": 0.1}, {}, "solver='auto'"),
        ({}, {"sample_weight": np.arange(600) % 5}, "standard errors from the optimum"),
        ({}, {"offset": np.ones(600)}, "standard errors from the optimum"),
        ({}, {"cov": "HC2"}, "cov must be one of"),
        ({}, {"weights": np.ones(600)}, "what kind sample_weight is"),
        ({}, {"weights": "sampling", "cov": "classical"}, "Sampling weights"),
        ({"bounds": (0, 1e-6)}, {}, "on its bound"),
        ({}, {"level": 95}, "level must be"),
        ({}, {"cov": "cluster"}, "go together"),
        ({}, {"clusters": np.arange(600)}, "go together"),
        ({}, {"cov": "cluster", "clusters": np.zeros(600)}, "two clusters"),
    ],
)
def test_refusals(simulate, settings, request_, message):
    X, y = simulate()
    with pytest.raises(ValueError, match=message):
        fastgd.LogisticRegression(**settings).fit(X, y).summary(X, y, **request_)


def test_refusals_for_the_data(simulate):
    X, y = simulate(family="gaussian")
    model = fastgd.LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match="from the optimum"):
        model.summary(X[:300], y[:300])
    with pytest.raises(ValueError, match="no degrees of freedom"):
        model.summary(X, y, np.full(600, 1 / 600), weights="frequency")
    with pytest.raises(ValueError, match="NaN"):
        model.summary(np.where(X[7, 1] == X, np.nan, X), y)
    with pytest.raises(ValueError, match="5,001 coefficients"):
        summarised(fastgd.LinearRegression(alpha=1), sparse.random_array((600, 5000), rng=0), y)
    with pytest.raises(ValueError, match="edge of the log link"):
        summarised(fastgd.GLM("binomial", "log"), [[0], [0], [0], [1], [1]], [0, 1, 0, 1, 1])
