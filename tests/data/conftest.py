import numpy as np
import pandas as pd
import pytest

from fastgd.data import file_source, table_file


@pytest.fixture
def streamed(monkeypatch):
    """Has even small files read in batches, and once a pass."""
    monkeypatch.setattr(file_source, "SMALL_BYTES", 0)
    monkeypatch.setattr(table_file, "MAX_BATCH_ROWS", 400)


@pytest.fixture(scope="session")
def design():
    """Turns a block into the dense matrix that it stands for, in storage order."""

    def expand(block, schema):
        if block.sparse is not None:
            return block.sparse.toarray()
        matrix = np.zeros((block.n_rows, schema.n_columns))
        if block.dense is not None:
            dense = np.column_stack(block.dense) if isinstance(block.dense, tuple) else block.dense
            matrix[:, : schema.n_dense] = dense
        if block.codes is not None:
            assert block.codes.dtype == np.int32 and block.codes.flags.c_contiguous
            rows, columns = np.nonzero(block.codes >= 0)
            matrix[rows, schema.n_dense + block.codes[rows, columns]] = 1
        return matrix

    return expand


@pytest.fixture(scope="session")
def whole(design):
    """Gathers a source's design, y, weights and offsets into one matrix, through `reduce`."""

    def gather(source):
        schema = source.schema

        def rows(block):
            vectors = [v for v in (block.y, block.weight, block.offset) if v is not None]
            return [np.column_stack([design(block, schema), *vectors])]

        return np.concatenate(source.reduce(rows))

    return gather


@pytest.fixture
def claims():
    """A table sorted by region, so that no stretch of it has every level."""
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "region": np.sort(rng.choice(["east", "north", "south", "west"], n)),
            "power": rng.normal(100, 20, n),
            "fuel": rng.choice(["petrol", "diesel", "electric"], n),
            "weight": rng.integers(1, 4, n).astype(float),
            "log_years": np.log(rng.uniform(0.5, 2, n)),
            "broker": rng.integers(40, size=n),
        }
    )
    eta = 0.01 * (frame["power"] - frame["age"]) - 0.5 * (frame["region"] == "south") + frame["log_years"]
    frame["count"] = rng.poisson(np.exp(eta))
    return frame
