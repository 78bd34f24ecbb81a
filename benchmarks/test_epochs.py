"""Five shuffled epochs of float32 logistic regression, through `fit`, with all of its set-up."""

import numpy as np
import problems
import pytest
from contenders import Model
from interpreters import Python
from sklearn.linear_model import SGDClassifier

import fastgd
from fastgd import reference
from fastgd._native import _fastgd

EPOCHS = 5
# For each shape, the targets: scikit-learn at batch 256, and NumPy at batches 32 and 256.
SHAPES = {(2_000_000, 20): (15, 15, 6), (1_000_000, 100): (12, 12, 4), (100_000, 1000): (5, 2, 1.5)}


def train(contender, X, y, solver="adam", batch_size=256, alpha=0.0):
    if contender == "numpy":
        return reference.train(X, y, reference.Adam, epochs=EPOCHS, batch_size=batch_size, seed=0)
    if contender == "fastgd":
        model = fastgd.LogisticRegression(
            solver=solver, batch_size=batch_size, alpha=alpha, max_iter=EPOCHS, tol=0
        )
    else:
        model = SGDClassifier("log_loss", alpha=alpha or 1e-4, max_iter=EPOCHS, tol=None, random_state=0)
    model.fit(X, y)
    return model.coef_, model.intercept_


def check(contender, fit, X, y, alpha=0.0):
    """fastgd must end near the optimum; a peer need only have trained."""
    assert Model(alpha=alpha).gap(fit, X, y) < (5e-3 if contender == "fastgd" else 10)


@pytest.mark.parametrize(
    ("batch_size", "contender"),
    [(256, "fastgd"), (256, "SGDClassifier"), (256, "numpy"), (32, "fastgd"), (32, "numpy")],
)
@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_dense(race, n, p, batch_size, contender):
    X, y = problems.dense(n, p, dtype="float32")
    target = SHAPES[n, p][0 if contender == "SGDClassifier" else 1 if batch_size == 32 else 2]
    group = f"5 epochs, {n:,} x {p:,}, batch {batch_size}"
    check(
        contender,
        race(group, contender, lambda: train(contender, X, y, batch_size=batch_size), target=target),
        X,
        y,
    )


@pytest.mark.parametrize("contender", ["fastgd", "SGDClassifier"])
def test_float64(race, contender):
    X, y = problems.dense(1_000_000, 100)
    check(
        contender, race("5 epochs, 1,000,000 x 100, float64", contender, lambda: train(contender, X, y)), X, y
    )


@pytest.mark.parametrize("isa", _fastgd.available_isas())
def test_instruction_sets(race, isa, request):
    X, y = problems.dense(1_000_000, 100, dtype="float32")
    before = _fastgd.get_isa()
    request.addfinalizer(lambda: _fastgd.set_isa(before))
    _fastgd.set_isa(isa)
    contender = "fastgd" if isa == before else f"fastgd, {isa}"
    check(
        "fastgd",
        race("5 epochs, 1,000,000 x 100, by instruction set", contender, lambda: train("fastgd", X, y)),
        X,
        y,
    )


def hashed_split():
    X, y = problems.hashed(1_100_000, 2**20, 30)
    return X[:1_000_000], y[:1_000_000], X[1_000_000:], y[1_000_000:]


@pytest.mark.parametrize("contender", ["fastgd", "SGDClassifier"])
def test_sparse_sgd(race, contender):
    X, y, held_out, truth = hashed_split()
    fit = race(
        "5 epochs, CSR 1M x 2^20, sgd", contender, lambda: train(contender, X, y, "sgd", alpha=1e-5), target=4
    )
    assert Model().objective(fit, held_out, truth) < 0.6


def vowpal_wabbit(X, y, held_out):
    """Trains from VW's own cache, which is built untimed. The result is the held-out rows' margins."""
    return Python(
        version="3.12",
        setup=r"""
            from vowpalwabbit import Workspace

            def lines(starts, indices, values):
                for start, end in zip(starts[:-1], starts[1:]):
                    entries = zip(indices[start:end].tolist(), values[start:end].tolist())
                    yield "| " + " ".join(str(j) if x == 1 else f"{j}:{x}" for j, x in entries)

            with open("rows", "w") as file:
                file.writelines(f"{2 * int(label) - 1} {line}\n" for label, line in zip(y, lines(*X)))
            Workspace(options)
        """,
        call="Workspace(options)",
        result="[fit.predict(line) for line in lines(*held_out)]",
        data={
            "X": (X.indptr, X.indices, X.data),
            "y": y,
            "held_out": (held_out.indptr, held_out.indices, held_out.data),
            "options": f"-d rows --cache_file cache --passes {EPOCHS} --holdout_off -b 20 -l 0.25 --quiet "
            "--loss_function logistic",
        },
    )


@pytest.mark.slow
def test_sparse_adagrad_vowpal_wabbit(race):
    X, y, held_out, truth = hashed_split()
    group = "5 epochs, CSR 1M x 2^20, adagrad"
    margins = np.array(race(group, "Vowpal Wabbit", vowpal_wabbit(X, y, held_out), target=5))
    ours = Model().objective(train("fastgd", X, y, "adagrad", alpha=1e-5), held_out, truth)
    assert ours <= np.mean(np.logaddexp(0, margins) - truth * margins) < 0.6


def test_sparse_adagrad_fastgd(race):
    X, y, held_out, truth = hashed_split()
    fit = race(
        "5 epochs, CSR 1M x 2^20, adagrad", "fastgd", lambda: train("fastgd", X, y, "adagrad", alpha=1e-5)
    )
    assert Model().objective(fit, held_out, truth) < 0.6
