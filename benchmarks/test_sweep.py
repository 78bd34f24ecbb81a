"""Shapes, containers and interfaces that nothing was tuned to, each beside its fastest peer."""

from functools import partial

import numpy as np
import problems
import pytest
from contenders import Fit, Model, rows
from problems import classes, dense, hashed
from sklearn.linear_model import SGDClassifier

import fastgd

M = 1_000_000
LBFGS, CHOLESKY, CG = (
    {"lbfgs": {"tol": 1e-6}},
    {"newton-cholesky": {"tol": 1e-6}},
    {"newton-cg": {"tol": 1e-7}},
)


def converted(convert, *shape, **options):
    def data():
        X, y = dense(*shape, **options)
        return convert(X), y

    return data


def as_bytes(X):
    return np.clip(X * 2 + 8, 0, 255).astype(np.uint8)


def topics(n, p, n_classes):
    (X, _), rng = hashed(n, p, 100, "float64"), np.random.default_rng(0)
    return X, (X @ rng.normal(0, 0.2, (p, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)


def logistic(data, n, peers, target=2):
    return Fit(data, Model(alpha=1 / n), peers, target)


def least_squares(n, p, alpha=1e-6, target=2, **options):
    return Fit(partial(dense, n, p, "gaussian", **options), Model("gaussian", alpha), {"Ridge": {}}, target)


def lasso(n, p, alpha, target):
    return Fit(partial(dense, n, p, "gaussian"), Model("gaussian", alpha, 1), {"Lasso": {}}, target)


CASES = {
    "logistic, 50 x 3": logistic(
        partial(dense, 50, 3),
        50,
        {"liblinear": {"intercept_scaling": 1e3, "tol": 1e-7}} | LBFGS | CHOLESKY,
        1,
    ),
    "logistic, 5,000 x 17": logistic(partial(dense, 5000, 17), 5000, LBFGS | CHOLESKY, 1),
    "logistic, 20M x 3": logistic(partial(dense, 20 * M, 3), 20 * M, LBFGS),
    "logistic, 3M x 17, float32": Fit(
        partial(dense, 3 * M, 17, dtype="float32"), Model(alpha=1e-6), {"lbfgs": {}}, 2, 1e-6
    ),
    "logistic, 2M x 17, 0.1% positives": logistic(
        partial(dense, 2 * M, 17, intercept=-8.0), 2 * M, {"lbfgs": {"tol": 1e-7}}
    ),
    "logistic, 2,000 x 300": logistic(partial(dense, 2000, 300), 2000, LBFGS, 1),
    "logistic, 200k x 300": logistic(partial(dense, 200_000, 300), 200_000, LBFGS),
    "logistic, 200k x 300, raw": logistic(partial(dense, 200_000, 300, raw=True), 200_000, CHOLESKY),
    "logistic, 200k x 300, F order": logistic(converted(np.asfortranarray, 200_000, 300), 200_000, LBFGS),
    "logistic, 2M x 17, F order": logistic(converted(np.asfortranarray, 2 * M, 17), 2 * M, LBFGS),
    "logistic, 500k x 60, uint8": logistic(converted(as_bytes, 500_000, 60), 500_000, CHOLESKY),
    "logistic, 100k x 1,000": logistic(partial(dense, 100_000, 1000), 100_000, LBFGS, 2.5),
    "logistic, 20k x 3,000": logistic(partial(dense, 20_000, 3000), 20_000, LBFGS),
    "logistic, 20k x 3,000, unpenalised": Fit(partial(dense, 20_000, 3000), Model(), LBFGS, 2),
    "logistic, 300 x 3,000": logistic(partial(dense, 300, 3000), 300, {"lbfgs": {"tol": 1e-8}}, 1),
    "logistic, CSR 200k x 2^18": logistic(partial(hashed, 200_000, 2**18, 30, "float64"), 200_000, CG),
    "logistic, CSR 2,000 x 2^18": logistic(
        partial(hashed, 2000, 2**18, 30, "float64"),
        2000,
        {"liblinear": {"intercept_scaling": 1e2, "tol": 1e-6}},
        1,
    ),
    "logistic, category of 50,000 levels": logistic(partial(problems.table, M, 5, (20, 50_000)), M, CG),
    "softmax, 500k x 17, 3 classes": logistic(partial(classes, 500_000, 17, 3), 500_000, LBFGS),
    "softmax, 100k x 17, 100 classes": logistic(partial(classes, 100_000, 17, 100), 100_000, LBFGS),
    "softmax, 30k x 300, 10 classes": logistic(partial(classes, 30_000, 300, 10), 30_000, LBFGS),
    "softmax, embeddings, 20k x 384, 1,000 classes": Fit(
        partial(problems.embeddings, 20_000, 384, 1000),
        Model(alpha=1 / 20_000),
        LBFGS,
        2,
        within=1e-6,
        slow=("fastgd", "lbfgs"),
    ),
    "softmax, CSR 5,000 x 2^15, 20 classes": logistic(partial(topics, 5000, 2**15, 20), 5000, CG),
    "poisson, 3M x 17": Fit(partial(dense, 3 * M, 17, "poisson"), Model("poisson", 1e-6), LBFGS, 2),
    "ridge, 50 x 3": least_squares(50, 3, target=1),
    "ridge, 20M x 3": least_squares(20 * M, 3),
    "ridge, 200k x 300": least_squares(200_000, 300),
    "ridge, 200k x 300, float32": least_squares(200_000, 300, dtype="float32"),
    "ridge, 20k x 3,000": least_squares(20_000, 3000),
    "ridge, 20k x 1,000, raw": least_squares(20_000, 1000, alpha=1e-3, raw=True),
    "ridge, 2,000 x 3,000": least_squares(2000, 3000, alpha=1e-3, target=1),
    "ridge, 3,000 x 1,500, raw": least_squares(3000, 1500, alpha=1e-3, target=1, raw=True),
    "ridge, 500 x 20,000, raw": least_squares(500, 20_000, alpha=1e-3, target=1, raw=True),
    "ridge, 50 x 3,000": least_squares(50, 3000, alpha=0.1, target=1),
    "lasso, 500 x 3,000": Fit(
        partial(dense, 500, 3000, "gaussian", n_active=30),
        Model("gaussian", 0.07, 1),
        {"Lasso": {"tol": 1e-5}, "skglm": {"tol": 1e-5}},
        1,
    ),
    "lasso, 20k x 3,000": Fit(
        partial(dense, 20_000, 3000, "gaussian", n_active=100),
        Model("gaussian", 0.02, 1),
        {"Lasso": {}, "skglm": {}},
        2,
    ),
    "lasso, 300 x 5,000, nearly exact fit": Fit(
        partial(dense, 300, 5000, "gaussian"),
        Model("gaussian", 0.003, 1),
        {"skglm": {"tol": 1e-7, "max_iter": 500}, "Lasso": {"tol": 1e-6, "max_iter": 100_000}},
        1,
    ),
    "lasso, 200 x 17": lasso(200, 17, 0.02, 1),
    "lasso, 2,000 x 300": lasso(2000, 300, 0.02, 1),
    "lasso, 20k x 3,000, most columns kept": lasso(20_000, 3000, 0.002, 2),
    "lasso, category of 20,000 levels": Fit(
        partial(problems.table, 300_000, 5, (20, 20_000), "gaussian"),
        Model("gaussian", 5e-6, 1),
        {"Lasso": {"tol": 1e-5, "max_iter": 100_000}},
        2,
    ),
    "L1 logistic, CSR 200k x 2^18": Fit(
        partial(hashed, 200_000, 2**18, 30, "float64"),
        Model(alpha=2e-5, l1_ratio=1),
        {
            "liblinear": {"intercept_scaling": 1e2, "tol": 1e-5},
            "newton-cd": {"tol": 1e-7},
            "skglm": {"tol": 1e-8},
        },
        2,
        1e-7,
    ),
}


@pytest.mark.parametrize(("name", "contender"), rows(CASES))
def test_fit(race, name, contender):
    CASES[name].run(race, name, contender)


def first_order(contender, **options):
    if contender == "fastgd":
        return fastgd.LogisticRegression(alpha=1e-4, **options)
    return SGDClassifier("log_loss", alpha=1e-4, max_iter=2, tol=None, random_state=0)


EPOCHS = {
    "2 epochs, 1M x 17, batches of 1": (partial(dense, M, 17), {"solver": "sgd", "batch_size": 1}),
    "2 epochs, 100k x 300, batches of 1": (partial(dense, 100_000, 300), {"solver": "sgd", "batch_size": 1}),
    "2 epochs, 200k x 300, F order": (converted(np.asfortranarray, 200_000, 300), {"solver": "rmsprop"}),
    "2 epochs, 300k x 17, 10 classes": (partial(classes, 300_000, 17, 10), {"solver": "nesterov"}),
    "2 epochs, CSR 200k x 2^18, sgd": (partial(hashed, 200_000, 2**18, 30), {"solver": "sgd"}),
    "2 epochs, CSR 200k x 2^18, adam": (partial(hashed, 200_000, 2**18, 30), {"solver": "adam"}),
    "2 epochs, 500 x 3": (partial(dense, 500, 3), {"solver": "sgd"}),
}


@pytest.mark.parametrize("contender", ["fastgd", "SGDClassifier"])
@pytest.mark.parametrize("name", EPOCHS)
def test_epochs(race, name, contender):
    data, options = EPOCHS[name]
    X, y = data()
    model = first_order(contender, max_iter=2, tol=0, **options)
    race(name, contender, lambda: model.fit(X, y), target=2 if len(y) > 10_000 else 1)
    assert model.score(X, y) > np.bincount(y.astype(int)).max() / len(y) - (contender != "fastgd") * 0.2


STREAMS = {
    "partial_fit, 200 batches of 1 x 17": (partial(dense, 200, 17), 1),
    "partial_fit, 100 batches of 1,000 x 17": (partial(dense, 100_000, 17), 1000),
    "partial_fit, 10 batches of 20k x 300": (partial(dense, 200_000, 300), 20_000),
    "partial_fit, 40 batches of CSR 5,000 x 2^18": (partial(hashed, 200_000, 2**18, 30), 5000),
}


@pytest.mark.parametrize("contender", ["fastgd", "SGDClassifier"])
@pytest.mark.parametrize("name", STREAMS)
def test_partial_fit(race, name, contender):
    data, size = STREAMS[name]
    X, y = data()
    batches = [(X[start : start + size], y[start : start + size]) for start in range(0, len(y), size)]

    def stream():
        model = first_order(contender)
        for batch in batches:
            model.partial_fit(*batch, classes=[0, 1])
        return model

    assert race(name, contender, stream, target=1).score(X, y) > 0.55


PREDICTIONS = {
    "predict, 20M x 3": partial(dense, 20 * M, 3),
    "predict, 200k x 300, F order": converted(np.asfortranarray, 200_000, 300),
    "predict, 3M x 17, float32": partial(dense, 3 * M, 17, dtype="float32"),
    "predict, 100k x 17, 100 classes": partial(classes, 100_000, 17, 100),
    "predict, CSR 200k x 2^18": partial(hashed, 200_000, 2**18, 30),
}


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn"])
@pytest.mark.parametrize("name", PREDICTIONS)
def test_predict(race, name, contender):
    X, y = PREDICTIONS[name]()
    model = (
        Model(alpha=1e-2)
        .estimator("fastgd" if contender == "fastgd" else "lbfgs", 5000)
        .fit(X[:5000], y[:5000])
    )
    labels = race(name, contender, lambda: model.predict(X), target=2)
    np.testing.assert_array_equal(labels[:99], model.classes_[model.predict_proba(X[:99]).argmax(axis=1)])


@pytest.mark.parametrize("contender", ["fastgd", "statsmodels"])
@pytest.mark.parametrize("cov", ["classical", "HC0"])
@pytest.mark.parametrize(("n", "p"), [(200, 3), (300_000, 17)])
def test_fit_and_summary(race, n, p, cov, contender):
    X, y = dense(n, p, "poisson")
    sm = pytest.importorskip("statsmodels.api")

    def ours():
        return fastgd.GLM("poisson").fit(X, y).summary(X, y, cov=cov).std_errors

    def theirs():
        return (
            sm.GLM(y, sm.add_constant(X), sm.families.Poisson())
            .fit(cov_type=cov.replace("classical", "nonrobust"))
            .bse
        )

    function = ours if contender == "fastgd" else theirs
    errors = race(f"fit and {cov} errors, {n:,} x {p}", contender, function, target=2 if n > 10_000 else 1)
    np.testing.assert_allclose(errors, ours(), rtol=1e-4)
