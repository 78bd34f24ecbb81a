"""Time and memory at ten times the rows, columns, levels and classes."""

import ctypes
import sys
from pathlib import Path

import pytest
from problems import classes, dense, hashed, table

import fastgd

# The data at a size, and the smaller size.
GROWTH = {
    "rows": (lambda n: dense(n, 20), 500_000),
    "columns": (lambda p: dense(50_000, p), 100),
    "sparse columns": (lambda p: hashed(200_000, p, 10, "float64"), 100_000),
    "levels": (lambda n_levels: table(500_000, 3, (10, n_levels)), 5000),
    "classes": (lambda n_classes: classes(100_000, 10, n_classes), 30),
}
SOLVERS = {
    "auto": {"alpha": 1e-5},
    "L1": {"alpha": 1e-3, "l1_ratio": 1.0},
    "3 adam epochs": {"solver": "adam", "max_iter": 3, "tol": 0},
}


def megabytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("factor", [1, 10])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dimension", GROWTH)
def test_growth(race, benchmark, dimension, solver, factor):
    make, size = GROWTH[dimension]
    X, y = make(size * factor)
    model = fastgd.LogisticRegression(**SOLVERS[solver])
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    model.fit(X, y)
    benchmark.extra_info["megabytes"] = megabytes("VmHWM") - before
    race(
        f"{solver}, from {size:,} {dimension}",
        "fastgd" if factor == 1 else "tenfold",
        lambda: model.fit(X, y),
    )
    assert model.converged_ or model.tol == 0
    assert model.loss_curve_[-1] <= model.loss_curve_[0]
