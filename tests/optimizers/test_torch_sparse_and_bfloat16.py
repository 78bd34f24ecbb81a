"""Sparse gradients and bfloat16 through fastgd.torch."""

import copy
import io

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastgd

torch = pytest.importorskip("torch")


def embedding_model(dtype=torch.float64):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Embedding(50, 7, sparse=True), torch.nn.Linear(7, 1)).to(dtype)


def train(model, optimizers, steps):
    for t in steps:
        model.zero_grad()
        tokens = torch.randint(50, (4, 9), generator=torch.Generator().manual_seed(t))
        (model(tokens) - 1).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()


def test_one_optimizer_does_the_work_of_sparse_adam_and_adam(isa):
    model, twin = embedding_model(), embedding_model()
    settings = {"lr": 0.01, "eps": 1e-30}  # SparseAdam leaves eps out of its bias correction
    train(model, [fastgd.torch.Adam(model.parameters(), **settings)], range(6))
    table, dense = twin[0].parameters(), twin[1].parameters()
    train(twin, [torch.optim.SparseAdam(table, **settings), torch.optim.Adam(dense, **settings)], range(6))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("state_dtype", [None, "bfloat16"])
@pytest.mark.parametrize(("dtype", "numpy_type"), [(torch.float32, np.float32), (torch.bfloat16, bfloat16)])
def test_tensors_take_the_steps_of_arrays(rule, dtype, numpy_type, state_dtype):
    model, settings = embedding_model(dtype), {"clip_norm": 0.5, "state_dtype": state_dtype}
    arrays = [p.detach().float().numpy().astype(numpy_type) for p in model.parameters()]
    on_tensors, on_arrays = rule(model.parameters(), fastgd.torch, **settings), rule(arrays, **settings)
    for t in range(4):
        train(model, [on_tensors], [t])
        sparse, *dense = (p.grad.float() for p in model.parameters())
        on_arrays.step([fastgd.Rows(sparse._indices()[0], sparse._values()), *dense])
    for tensor, array in zip(model.parameters(), arrays, strict=True):
        np.testing.assert_allclose(tensor.detach().float(), array.astype(np.float32), atol=1e-6)


@pytest.mark.parametrize("sparse_dim", [1, 2, 3])
@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.permute(2, 0, 1), lambda t: t[:, ::2]])
def test_any_sparse_axes_on_any_layout(sparse_dim, view):
    param = torch.nn.Parameter(view(torch.zeros(3, 4, 5)))
    grad = torch.arange(param.numel()).reshape(param.shape) % 3 * 1.0
    param.grad = grad.to_sparse(sparse_dim)
    optimizer = fastgd.torch.SGD([param], lr=1)
    optimizer.step()
    optimizer.step()
    torch.testing.assert_close(param.detach(), -2 * grad)


def test_a_batch_of_padding_alone_moves_nothing(rule):
    table = torch.nn.Embedding(5, 3, padding_idx=0, sparse=True)
    before, optimizer = table.weight.clone(), rule(table.parameters(), fastgd.torch)
    table(torch.zeros(4, dtype=torch.long)).sum().backward()
    optimizer.step()
    optimizer.step()
    assert torch.equal(table.weight, before)


@pytest.mark.parametrize("row", [5, -1])
def test_an_index_out_of_range_stops_the_whole_step(row):
    bias, table = torch.nn.Parameter(torch.zeros(2)), torch.nn.Parameter(torch.zeros(5, 2))
    bias.grad = torch.ones(2)
    table.grad = torch.sparse_coo_tensor([[0, row]], torch.ones(2, 2), (5, 2), check_invariants=False)
    with pytest.raises(ValueError, match=f"table: the gradient has the index {row}"):
        fastgd.torch.Adam([("bias", bias), ("table", table)]).step()
    assert not bias.any() and not table.any()


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW"])
@pytest.mark.parametrize(
    ("dtype", "state_dtype"),
    [(torch.bfloat16, None), (torch.bfloat16, "bfloat16"), (torch.float32, torch.bfloat16)],
)
def test_a_saved_run_keeps_its_states_type_and_resumes_bit_for_bit(name, dtype, state_dtype, fused, recwarn):
    model, make = embedding_model(dtype), getattr(fastgd.torch, name)
    unbroken = make(model.parameters(), lr=0.01, state_dtype=state_dtype, fused=fused)
    train(model, [unbroken], range(3))
    torch.save(unbroken.state_dict(), file := io.BytesIO())
    twin = copy.deepcopy(model)
    resumed = make(twin.parameters())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    train(model, [unbroken], range(3, 6))
    train(twin, [resumed], range(3, 6))
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)
    types = {array.dtype for state in resumed.state.values() for array in state.values() if array.ndim}
    assert types <= {torch.bfloat16 if state_dtype else torch.float32}
    assert not [warning for warning in recwarn if warning.category is FutureWarning]


def test_a_group_has_its_own_state_type_and_keeps_it_when_torchs_state_is_loaded():
    params = [torch.nn.Parameter(torch.ones(2)) for _ in range(2)]
    for param in params:
        param.grad = torch.ones(2)
    theirs = torch.optim.Adam([{"params": [param]} for param in params])
    theirs.step()
    ours = fastgd.torch.Adam([{"params": params[:1], "state_dtype": "bfloat16"}, {"params": params[1:]}])
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert [ours.state[param]["exp_avg"].dtype for param in params] == [torch.bfloat16, torch.float32]
    assert ours.state[params[0]]["exp_avg"][0].item() == pytest.approx(0.19, rel=0.01)
    with pytest.raises(ValueError, match="state_dtype must be"):
        ours.add_param_group({"params": [torch.ones(1)], "state_dtype": torch.float16})


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_slow_decay_survives_also_where_the_gradient_is_converted(name):
    param = torch.nn.Parameter(torch.ones(2000, dtype=torch.bfloat16))
    param.grad = torch.zeros(1, dtype=torch.bfloat16).expand(2000)
    optimizer = getattr(fastgd.torch, name)([param], lr=1e-3, weight_decay=0.1)
    for _ in range(1000):
        optimizer.step()
    assert param.float().mean().item() == pytest.approx(0.9999**1000, abs=0.002)
    assert param.float().std() < 0.025
