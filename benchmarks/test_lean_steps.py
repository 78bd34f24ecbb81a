"""Adam steps that move fewer bytes: on some rows of an embedding table, and in bfloat16."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgd
from fastgd import reference

LR, EPS = 1e-3, 1e-12  # so small an eps hides that SparseAdam leaves it out of the bias correction
N_ROWS, N_TOKENS, N_BATCHES = 1_000_000, 4096, 32
SIZE = 30_000_000


def token_batches(width, spread):
    """Each step has other rows than the last, so that it does not find them in the cache."""
    rng = np.random.default_rng(0)
    shape = (N_BATCHES, N_TOKENS)
    ranks = rng.integers(N_ROWS, size=shape) if spread == "uniform" else N_ROWS ** rng.random(shape) - 1
    tokens = rng.permutation(N_ROWS)[ranks.astype(np.int64)]
    return list(zip(tokens, rng.random((*shape, width), np.float32) + 0.5, strict=True))


# Each contender returns its step, and a function that reads its parameters.


def rows_of_array(library, table, batches):
    optimizer = library.Adam(table, LR, eps=EPS)
    grads = itertools.cycle([fastgd.Rows(*batch) for batch in batches])
    return lambda: optimizer.step(next(grads)), lambda: table


def rows_of_tensor(make, table, batches):
    torch = pytest.importorskip("torch")
    weight = torch.from_numpy(table).requires_grad_()
    optimizer = make([weight], LR, eps=EPS)
    grads = itertools.cycle(
        torch.sparse_coo_tensor(index[None], values, table.shape, check_invariants=True)
        for index, values in batches
    )

    def step():
        weight.grad = next(grads)
        optimizer.step()

    return step, lambda: table


def checked_row_step(contender, width, spread):
    """The contender's step, once a round of the batches has matched the reference on the first column."""
    batches, table = token_batches(width, spread), np.full((N_ROWS, width), 0.5, np.float32)
    first_column = [(index, values[:, 0]) for index, values in batches]
    expected_step, expected = rows_of_array(reference, table[:, 0].copy(), first_column)
    if contender in ("fastgd", "numpy"):
        step, read = rows_of_array(fastgd if contender == "fastgd" else reference, table, batches)
    else:
        theirs = pytest.importorskip("torch").optim.SparseAdam
        step, read = rows_of_tensor(
            theirs if contender == "SparseAdam" else fastgd.torch.Adam, table, batches
        )
    for _ in batches:
        step()
        expected_step()
    np.testing.assert_allclose(read()[:, 0], expected(), rtol=0, atol=LR / 100)
    return step


TABLES = [(32, "uniform"), (64, "Zipf")]


def rows_title(width, spread):
    return f"Adam, {N_TOKENS:,} {spread} rows of {N_ROWS:,} x {width}"


@pytest.mark.parametrize("contender", ["fastgd", "numpy", "SparseAdam"])
@pytest.mark.parametrize(("width", "spread"), TABLES)
def test_rows(race, width, spread, contender):
    step = checked_row_step(contender, width, spread)
    race(
        f"step: {rows_title(width, spread)}", contender, step, target=5 if contender == "SparseAdam" else None
    )


@pytest.mark.parametrize("contender", ["fastgd", "SparseAdam"])
@pytest.mark.parametrize(("width", "spread"), TABLES)
def test_torch_rows(race, width, spread, contender):
    step = checked_row_step("fastgd.torch" if contender == "fastgd" else contender, width, spread)
    target = 4 if contender == "SparseAdam" else None
    race(f"fastgd.torch step: {rows_title(width, spread)}", contender, step, target=target)


def halved_step(contender, param, grad):
    """torch keeps its state in the parameters' type."""
    if contender != "torch":
        optimizer = (fastgd if contender == "fastgd" else reference).Adam(param, LR, state_dtype="bfloat16")
        return lambda: optimizer.step(grad), lambda: param[-9999:].astype(np.float32)
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, param.dtype.name)
    tensor, tensor.grad = (torch.tensor(a.view(np.uint8)).view(dtype) for a in (param, grad))
    return torch.optim.Adam([tensor], LR, fused=True).step, lambda: tensor[-9999:].float().numpy()


@pytest.mark.parametrize("contender", ["fastgd", "numpy", "torch"])
@pytest.mark.parametrize(
    ("dtype", "title", "target"),
    [(np.float32, "float32, bfloat16 state", 1.3), (bfloat16, "all bfloat16", 1)],
    ids=["state", "all"],
)
def test_bfloat16(race, dtype, title, target, contender):
    grad = (np.random.default_rng(0).random(SIZE, np.float32) + 0.5).astype(dtype)
    step, read = halved_step(contender, np.zeros(SIZE, dtype), grad)
    step()
    step()
    # Under a gradient that stays the same, each of Adam's steps is its rate.
    np.testing.assert_allclose(read(), -2 * LR, rtol=0.03)
    assert read().mean() == pytest.approx(-2 * LR, rel=5e-3 if contender == "torch" else 2e-4)
    race(f"step: Adam, {SIZE:,} {title}", contender, step, target=target if contender == "torch" else None)
