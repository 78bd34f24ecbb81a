"""The memory that a path takes beside its data."""

import tracemalloc

import numpy as np
import pytest

from fastgd import LinearRegression
from fastgd.models.exact.l1 import room


@pytest.fixture
def wide(monkeypatch):
    """Bytes, of which a copy as float64 is eight times as large."""
    monkeypatch.setattr(room, "LEAST_BYTES", 0)
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (3000, 4000), np.uint8)
    return X, X[:, :50] @ rng.normal(size=50) + rng.normal(size=len(X))


def path_of(X, y, n_threads):
    model = LinearRegression(l1_ratio=1, n_threads=n_threads)
    return model.path(X, y, alphas=np.geomspace(1, 0.2, 6), cv=5)


def test_parallel_folds_copy_no_more_than_the_data(wide):
    path_of(*wide, 1)
    tracemalloc.start()
    try:
        path = path_of(*wide, 6)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert path.converged.all()
    assert peak < 1.25 * wide[0].nbytes


def test_folds_that_wait_for_room_give_the_same_bits(wide):
    alone, together = path_of(*wide, 1), path_of(*wide, 6)
    np.testing.assert_array_equal(alone.coefs, together.coefs)
    np.testing.assert_array_equal(alone.cv_loss, together.cv_loss)
