import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastgd


@pytest.fixture(scope="session")
def heavy_tails():
    """X and y, with errors whose spread grows with the first column."""

    def make(n=300, p=4, seed=0):
        rng = np.random.RandomState(seed)  # unlike a Generator's, its stream is the same in every NumPy
        X = rng.standard_normal((n, p))
        signal = X[:, :10] @ np.linspace(2, -1, min(p, 10))
        return X, 1 + signal + rng.standard_t(3, n) * (1 + 0.3 * np.abs(X[:, 0]))

    return make


@pytest.fixture(params=["fortran", "csr", "frame", "parquet", "dask"])
def fit_in_container(request, tmp_path):
    """Fits a model to the same numbers, held in another way. Returns it with that X and y."""

    def fit(model, X, y, weight=None):
        if request.param in ("fortran", "csr"):
            X = np.asfortranarray(X) if request.param == "fortran" else sparse.csr_array(X)
        elif request.param == "dask":
            da = pytest.importorskip("dask.array")
            X, y, weight = (
                None if a is None else da.from_array(a, (len(y) // 3, -1)[: a.ndim]) for a in (X, y, weight)
            )
        else:
            names = "y" if y.ndim == 1 else [f"y{k}" for k in range(y.shape[1])]
            X = pd.DataFrame(X).add_prefix("x")
            X[names], y = y, names
            if weight is not None:
                X["weight"], weight = weight, "weight"
            if request.param == "parquet":
                X.to_parquet(tmp_path / "rows.parquet", row_group_size=len(X) // 3)
                X = fastgd.scan_parquet(tmp_path / "rows.parquet")
        return model.fit(X, y, weight), X, y

    return fit
