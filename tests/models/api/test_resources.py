"""Threads, forks, Ctrl-C, memory and the progress bar."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from scipy import sparse

from fastgd import LinearRegression, LogisticRegression
from fastgd.models.problem import progress

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, forks or sends signals")

SETUP = """
import os, signal, time, numpy as np, fastgd
from scipy import sparse
def status(field):
    return int(next(line for line in open("/proc/self/status") if line.startswith(field)).split()[1])
rng = np.random.default_rng(0)
X = rng.standard_normal((60_000, 20))
y = X[:, 0] + rng.logistic(size=len(X)) > 0
"""


@pytest.mark.parametrize(
    "options", [{}, {"solver": "adam", "max_iter": 2, "tol": 0}, {"l1_ratio": 1.0}, {"solver": "lbfgs"}]
)
@pytest.mark.parametrize("shape", ["dense", "softmax", "sparse"])
def test_any_thread_count_gives_the_same_bits(shape, options, simulate):
    X, y = simulate(60_000, 50 if shape == "dense" else 8)
    if shape == "sparse":
        X = sparse.random_array((60_000, 5000), density=0.001, rng=0, format="csr")
    y = y + (np.arange(60_000) % 7 == 0) * (shape == "softmax")
    one, two, seven = (
        LogisticRegression(alpha=1e-4, n_threads=n, **options).fit(X, y).coef_ for n in (1, 2, 7)
    )
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(one, seven)


def test_python_threads_fit_at_once(simulate):
    X, y = simulate(40_000, 20)
    limits = threadpoolctl.threadpool_info()

    def fit(solver):
        return LogisticRegression(solver=solver, n_threads=2).fit(X, y).coef_

    solvers = ["auto", "adam"] * 4
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(fit, solvers)), list(map(fit, solvers)))
    assert threadpoolctl.threadpool_info() == limits


@on_linux
def test_a_forked_child_fits(run_python):
    code = """
model = fastgd.LogisticRegression(n_threads=2)
before = model.fit(X, y).coef_
if (child := os.fork()) == 0:
    os._exit(int(not np.array_equal(model.fit(X, y).coef_, before)))
print(os.waitpid(child, 0)[1])
"""
    assert run_python(SETUP + code).strip() == "0"


@on_linux
@pytest.mark.parametrize("options", ["solver='sgd', batch_size=1", "solver='newton'"])
def test_ctrl_c_stops_inside_a_native_call_and_keeps_the_last_fit(options, run_python):
    # Rows that repeat through a zero stride make one pass outlast any test, at no cost in memory.
    code = f"""
model = fastgd.LinearRegression({options}, tol=0, max_iter=1).fit(X[:99], y[:99])
before = model.coef_
wide = np.broadcast_to(rng.standard_normal(2000), (20_000_000, 2000))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(2)
try:
    model.fit(wide, np.broadcast_to(1.0, len(wide)))
except KeyboardInterrupt:
    print(model.coef_ is before, model.n_features_in_)
"""
    assert run_python(SETUP + code).split() == ["True", "20"]


@on_linux
@pytest.mark.measures_memory
@pytest.mark.parametrize("solver", ["auto", "adam"])
@pytest.mark.parametrize("make", ["A", "A.T.reshape(-1, 200, order='F')", "A.view('u1')[:, ::4]"])
def test_x_is_never_copied(make, solver, run_python):
    code = f"""
model = fastgd.LogisticRegression(solver={solver!r}, alpha=1e-3, tol=1e-2)
model.fit(X, y)
A = rng.standard_normal((300_000, 200), np.float32)
X, y = {make}, rng.random(len(A)) < 0.5
before = status("VmRSS")
model.fit(X, y)
print((status("VmHWM") - before) * 1024 / A.nbytes)
"""
    assert float(run_python(SETUP + code)) < 0.1


@on_linux
@pytest.mark.measures_memory
@pytest.mark.parametrize(
    "call", ["fit(X, y)", "fit(X, y).summary(X, y, cov='cluster', clusters=np.arange(len(y)) % 9)"]
)
def test_many_classes_take_no_memory_for_each_row_and_class(call, run_python):
    code = f"""
model = fastgd.LogisticRegression()
model.fit(X, y).summary(X, y)
X, y = rng.standard_normal((200_000, 1)), rng.integers(100, size=200_000)
before = status("VmRSS")
model.{call}
print((status("VmHWM") - before) * 1024 / (200_000 * 100 * 8))
"""
    assert float(run_python(SETUP + code)) < 0.25


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-2, "l1_ratio": 1.0}])
@pytest.mark.parametrize("larger", [{"n": 200_000}, {"p": 100}, {"n_levels": 2000}, {"n_classes": 30}])
def test_ten_times_the_size_takes_about_as_many_iterations(larger, options):
    def n_iter(n=20_000, p=10, n_levels=200, n_classes=3):
        rng = np.random.default_rng(0)
        X = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("x")
        y = (X.to_numpy() @ rng.normal(0, p**-0.5, (p, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(
            1
        )
        X["level"] = pd.Categorical(rng.integers(n_levels, size=n))
        return LogisticRegression(**{"alpha": 1e-4, **options}).fit(X, y).n_iter_

    assert n_iter(**larger) <= 2 * n_iter() + 3


def test_a_memory_map_is_read_in_place(tmp_path, simulate):
    X, y = simulate()
    np.save(tmp_path / "X.npy", X)
    mapped = LogisticRegression().fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    np.testing.assert_array_equal(mapped.coef_, LogisticRegression().fit(X, y).coef_)


@on_linux
@pytest.mark.measures_memory
def test_a_thousand_fits_leak_no_memory_and_no_threads(run_python):
    code = """
S = sparse.random_array((3000, 2000), density=0.002, rng=0, format="csr")
def fit_many(n):
    for _ in range(n // 4):
        for data in (X[:3000], S):
            fastgd.LogisticRegression(alpha=0.1, n_threads=2).fit(data, y[:3000]).predict(data)
            fastgd.LogisticRegression(solver="adam", max_iter=1, tol=0).fit(data, y[:3000])
    return status("VmRSS"), status("Threads")
print(*np.subtract(fit_many(100), fit_many(1000)))
"""
    kilobytes, threads = map(int, run_python(SETUP + code).split())
    assert kilobytes > -2000
    assert threads == 0


@on_linux
@pytest.mark.measures_memory
def test_requests_that_cannot_fit_are_refused_or_rerouted_under_a_memory_cap(run_python):
    code = """
import resource
model = fastgd.LogisticRegression(solver="newton", alpha=1e-3)
model.fit(X, y)
resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") * 1024 + 2**30, resource.RLIM_INFINITY))
S = sparse.random_array((2000, 10**6), density=1e-5, rng=rng, format="csr")
print(model.fit(S, y[:2000]).converged_)
for call in (
    lambda: model.summary(S, y[:2000]),
    lambda: model.fit(np.zeros((10**6, 1)), np.arange(10**6)),
    lambda: model.fit(S, np.arange(2000)),
):
    try:
        call()
    except ValueError as error:
        print("refused")
"""
    assert run_python(SETUP + code).split() == ["True", "refused", "refused", "refused"]


@pytest.mark.parametrize(
    ("verbose", "terminal", "patience", "shown"),
    [
        (True, False, 2, True),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", False, 0, False),
        ("auto", True, 1e9, False),
    ],
)
def test_the_progress_bar(verbose, terminal, patience, shown, capsys, monkeypatch, simulate):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    LinearRegression(solver="sgd", max_iter=3, tol=0, verbose=verbose).fit(*simulate())
    output = capsys.readouterr()
    assert output.out == ""
    assert (
        all(word in output.err for word in ("epoch", "3/3", "loss=", "rows/s")) if shown else output.err == ""
    )
