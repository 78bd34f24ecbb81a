"""Changes to the data that must not change the model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastgd import GLM, LinearRegression, LogisticRegression

MODELS = st.sampled_from(
    [
        lambda **options: LinearRegression(**options),
        lambda **options: LogisticRegression(**options),
        lambda **options: GLM("poisson", **options),
        lambda **options: GLM("tweedie", **options),
    ]
)


@st.composite
def problems(draw, least_rows=4):
    """Small whole numbers, which every dtype holds exactly, with many zeros."""
    n, p = draw(st.integers(least_rows, 300)), draw(st.integers(1, 35))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    X = rng.integers(0, 100, (n, p)) * (rng.random((n, p)) < draw(st.sampled_from([0.05, 0.5, 1])))
    y = rng.permutation(np.arange(n) % draw(st.integers(2, 4)))
    penalty = {"alpha": draw(st.sampled_from([1e-2, 10.0])), "fit_intercept": draw(st.booleans())}
    return X.astype(float), y, draw(MODELS)(**penalty), rng


def fitted(model, *data):
    model.fit(*data)
    assert model.converged_
    return np.r_[model.coef_.ravel(), model.intercept_]


def assert_same(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-8)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def scrambled_csr(X):
    """64-bit indices, in falling order, with every entry split in two."""
    csr = sparse.csr_array(X[:, ::-1])
    indices = (X.shape[1] - 1 - csr.indices).repeat(2).astype(np.int64)
    return sparse.csr_array((csr.data.repeat(2) / 2, indices, 2 * csr.indptr.astype(np.int64)), X.shape)


CONTAINERS = [
    np.asfortranarray,
    read_only,
    lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    lambda X: X.astype(">f8"),
    np.ndarray.tolist,
    sparse.csr_array,
    sparse.csc_matrix,
    lambda X: sparse.csr_array(X, dtype=np.float32),
    scrambled_csr,
    lambda X: pd.DataFrame(
        {f"c{j}": X[:, j].astype(["i1", "f4", "u8", "f8"][j % 4]) for j in range(X.shape[1])}
    ),
    unaligned,
    lambda X: unaligned(X.T.astype("f4")).T,
    lambda X: unaligned(X.astype("i4")),
    *(lambda X, kind=kind, order=order: X.astype(kind, order) for kind in "bBhHiIlLf" for order in "CF"),
]


@pytest.mark.parametrize("container", CONTAINERS)
@given(problems())
def test_the_container_does_not_matter(container, problem):
    X, y, model, _ = problem
    expected, predicted = fitted(model, X, y), getattr(model, "predict_proba", model.predict)(X)
    held = container(X)
    assert_same(fitted(model, held, y), expected)
    assert_same(getattr(model, "predict_proba", model.predict)(held), predicted)
    np.testing.assert_array_equal(held.toarray() if sparse.issparse(held) else held, X)


@given(problems())
def test_row_order_does_not_matter(problem):
    X, y, model, rng = problem
    order = rng.permutation(len(y))
    assert_same(fitted(model, X[order], y[order]), fitted(model, X, y))


@given(problems(), st.sampled_from([1.0, 1e-3, 1e-100, 1e100]), st.sampled_from([0.0, 0.5]))
def test_weights_are_repeats(problem, unit, l1_ratio):
    X, y, model, rng = problem
    repeats = rng.integers(0, 4, len(y))
    repeats[np.unique(y, return_index=True)[1]] = 1
    model.set_params(l1_ratio=l1_ratio)
    assert_same(
        fitted(model, X, y, repeats * unit), fitted(model, X.repeat(repeats, axis=0), y.repeat(repeats))
    )


@given(problems(least_rows=200), st.integers(0, 100))
def test_column_scale_does_not_matter_without_a_penalty(problem, span):
    X, y, model, rng = problem
    X = X[:, :5] + rng.random(X[:, :5].shape)
    scale = 10.0 ** rng.integers(-span, span + 1, X.shape[1])
    model.set_params(alpha=0)
    assert_same(model.fit(X * scale, y).coef_ * scale, model.fit(X, y).coef_)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(
    problems(),
    st.sampled_from(["auto", "lbfgs", "gd", "sgd", "adam"]),
    st.sampled_from([1e308, -1e200, 1e-320, 1e38, 2.0**63]),
    st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_extreme_values_give_a_finite_model_or_an_error(problem, solver, extreme, container):
    X, y, model, rng = problem
    X[rng.random(X.shape) < 0.05] = extreme
    try:
        model.set_params(solver=solver, max_iter=20).fit(container(X), y)
    except ValueError as error:
        assert "rescale" in str(error).lower()
    else:
        assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()


@pytest.mark.parametrize("container", CONTAINERS[:12])
def test_the_container_does_not_matter_to_mini_batches(container):
    rng = np.random.default_rng(0)
    X = (rng.integers(0, 100, (300, 9)) * (rng.random((300, 9)) < 0.4)).astype(float)
    y, model = rng.integers(2, size=300), LogisticRegression(solver="adam", max_iter=3, tol=0)
    np.testing.assert_allclose(model.fit(container(X), y).coef_, model.fit(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "p"), [(129, 25), (1025, 1), (1027, 26), (2055, 47), (40_003, 33)])
@pytest.mark.parametrize("options", [{}, {"solver": "adam", "max_iter": 2, "tol": 0}])
def test_floats_read_in_place_give_what_copied_integers_do(options, n, p, order, dtype, isa):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (n, p)) + 1000 * (np.arange(p) % 2)
    y = X[:, 0] / 20 + rng.logistic(size=n) > 1
    held, model = X.astype(dtype, order), LogisticRegression(alpha=0.01, **options)
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(held), expected, rtol=1e-10)
    tolerance = 1e-4 if options and dtype == "f4" else 1e-8
    np.testing.assert_allclose(model.fit(held, y).predict_proba(X), expected, atol=tolerance)


@pytest.mark.parametrize("n_classes", [3, 4, 9, 17, 37])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_softmax_equals_dense_for_any_number_of_classes(n_classes, fit_intercept, isa):
    X, y = sparse.random_array((400, 150), density=0.03, rng=0, format="csr"), np.arange(400) % n_classes
    model = LogisticRegression(alpha=0.01, fit_intercept=fit_intercept, tol=1e-15)
    assert_same(fitted(model, X, y), fitted(model, X.toarray(), y))
    np.testing.assert_allclose(model.predict_proba(X), model.predict_proba(X.toarray()), rtol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1], rtol=1e-12)
