"""Exact logistic fits of data that stay in Parquet files or on Dask workers.

The largest case writes 8 GB to the temporary folder; `-k "not 50M"` leaves it out.
"""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from interpreters import Python
from scipy.special import expit

import fastgd

FILE_ROWS, PARQUET_COLUMNS = 1_000_000, 20
MOST_SCANS, MOST_MEGABYTES = 6, 700
DASK_COLUMNS, DASK_CHUNKS = 50, 8

# VmHWM, since getrusage's peak starts from that of the parent process.
FIT_AND_PRINT_PEAK = """
import sys, fastgd
assert fastgd.LogisticRegression().fit(fastgd.scan_parquet(sys.argv[1]), "y").converged_
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def simulate(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    return X, rng.random(n_rows) < expit(X @ np.linspace(-0.5, 0.5, n_columns) - 0.5)


def assert_optimal(model, parts):
    """The gradient is that of a point within a few thousandths of a standard error of the optimum."""
    gradient, n_rows = 0.0, 0
    for X, y in parts:
        residual = expit(X @ model.coef_[0] + model.intercept_[0]) - y
        gradient, n_rows = gradient + np.append(residual @ X, residual.sum()), n_rows + len(y)
    assert np.abs(gradient).max() < 2e-3 * np.sqrt(n_rows)


@pytest.fixture(scope="module", params=[5, 50], ids=["5M", "50M"])
def parquet(request, tmp_path_factory):
    """The case's name, its folder and the number of files there."""
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    folder = tmp_path_factory.mktemp("parquet")
    for seed in range(request.param):
        X, y = simulate(FILE_ROWS, PARQUET_COLUMNS, seed)
        columns = {f"x{j}": column for j, column in enumerate(X.T)}
        pq.write_table(pa.table(columns | {"y": y}), folder / f"{seed:02}.parquet")
    yield f"logistic from Parquet, {request.param}M x {PARQUET_COLUMNS}", folder, request.param
    shutil.rmtree(folder)


def test_parquet_fastgd(race, benchmark, parquet):
    group, folder, n_files = parquet
    model = race(group, "fastgd", lambda: fastgd.LogisticRegression().fit(fastgd.scan_parquet(folder), "y"))
    assert_optimal(model, (simulate(FILE_ROWS, PARQUET_COLUMNS, seed) for seed in range(n_files)))
    if sys.platform == "linux":
        megabytes = int(subprocess.check_output([sys.executable, "-c", FIT_AND_PRINT_PEAK, folder])) * 1024e-6
        benchmark.extra_info["peak_megabytes"] = megabytes
        print(f"{group}: peak memory {megabytes:.0f} MB")
        assert megabytes < MOST_MEGABYTES


def test_parquet_plain_scan(race, parquet):
    from pyarrow.dataset import dataset

    group, folder, n_files = parquet

    def scan():
        return sum(map(len, dataset(folder).to_batches()))

    assert race(group, "pyarrow scan", scan, target=round(1 / MOST_SCANS, 3)) == n_files * FILE_ROWS


@pytest.fixture(scope="module", params=[80_000, 2_000_000], ids=["80k", "2M"])
def on_workers(request):
    """The case's name, X and y persisted on two worker processes, and their chunks as NumPy arrays."""
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    parts = [simulate(request.param // DASK_CHUNKS, DASK_COLUMNS, seed) for seed in range(DASK_CHUNKS)]
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        workers = sorted(client.nthreads())
        chunks = [
            [
                da.from_delayed(client.scatter(array, workers=workers[index % 2]), array.shape, array.dtype)
                for array in (X, y.astype(float))
            ]
            for index, (X, y) in enumerate(parts)
        ]
        X, y = client.persist([da.concatenate(arrays) for arrays in zip(*chunks, strict=True)])
        distributed.wait([X, y])
        yield f"logistic on two Dask workers, {request.param:,} x {DASK_COLUMNS}", X, y, parts


def test_dask_fastgd(race, on_workers):
    group, X, y, parts = on_workers
    assert_optimal(race(group, "fastgd", lambda: fastgd.LogisticRegression().fit(X, y)), parts)


def test_dask_ml(race, on_workers, request):
    group, X, y, parts = on_workers
    if is_large := len(X) > 1_000_000:
        request.applymarker(pytest.mark.slow)
    newton = Python(
        setup="""
            import dask.array as da
            from dask_ml.linear_model import LogisticRegression
            from distributed import Client, wait

            client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            workers = sorted(client.nthreads())
            chunks = [
                [
                    da.from_delayed(client.scatter(a, workers=workers[index % 2]), a.shape, a.dtype)
                    for a in (X, y.astype(float))
                ]
                for index, (X, y) in enumerate(parts)
            ]
            X, y = client.persist([da.concatenate(arrays) for arrays in zip(*chunks)])
            wait([X, y])
        """,
        call="LogisticRegression(solver='newton').fit(X, y)",  # this solver applies no penalty
        result="fit.coef_, fit.intercept_",
        data={"parts": parts},
    )

    def loss(coef, intercept):
        margins = [(X @ np.ravel(coef) + intercept, y) for X, y in parts]
        return np.mean([np.logaddexp(0, eta) - y * eta for eta, y in margins])

    peer = race(group, "dask-ml newton", newton, target=8 if is_large else None)
    ours = fastgd.LogisticRegression().fit(X, y)
    assert loss(ours.coef_, ours.intercept_) == pytest.approx(loss(*peer), rel=1e-8)
