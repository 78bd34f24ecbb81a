"""fastgd.torch against the optimizers that it replaces."""

import copy
import doctest
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fastgd

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(dtype=torch.float64):
    layers = torch.nn.Conv2d(3, 4, 2), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(16, 1)
    return torch.nn.Sequential(*layers).to(dtype)


def train(model, optimizer, steps=3, scheduler=None):
    x = torch.linspace(-3, 20, 135).sin().reshape(5, 3, 3, 3).to(model[0].weight.dtype)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        return loss

    for _ in range(steps):
        with torch.no_grad():
            loss = optimizer.step(closure)
        if scheduler:
            scheduler.step()
    return loss.item()


def assert_same(model, twin, **tolerances):
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), **tolerances)


def with_grad(data, grad=None):
    param = torch.nn.Parameter(data)
    param.grad = torch.ones_like(data) if grad is None else grad
    return param


@pytest.fixture
def pair(rule):
    """A model with our optimizer, and its twin with torch's."""
    model = network()
    twin = copy.deepcopy(model)
    return [(model, rule(model.parameters(), fastgd.torch)), (twin, rule(twin.parameters(), torch.optim))]


@pytest.mark.parametrize("precision", [torch.float32, torch.float64])
def test_groups_schedulers_closures_and_frozen_parameters(rule, precision):
    model = network(precision).to(memory_format=torch.channels_last)
    model[0].bias.requires_grad = False
    twin, losses = copy.deepcopy(model), []
    for net, library in [(model, fastgd.torch), (twin, torch.optim)]:
        optimizer = rule(net[0].parameters(), library)
        optimizer.add_param_group({"params": net[3].parameters(), "lr": 0.003, "weight_decay": 0.3})
        losses.append(train(net, optimizer, 6, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)))
    assert_same(model, twin)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", ["SGD", "RMSprop", "Adam"])
def test_a_scheduler_may_cycle_momentum(name):
    model = network()
    twin = copy.deepcopy(model)
    for net, library in [(model, fastgd.torch), (twin, torch.optim)]:
        optimizer = getattr(library, name)(net.parameters())
        train(net, optimizer, 9, torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10))
    assert_same(model, twin)


def test_state_dicts_load_into_torch_and_back(pair):
    for _ in range(3):
        for net, optimizer in pair:
            train(net, optimizer)
        assert_same(pair[0][0], pair[1][0])
        ours, theirs = (optimizer.state_dict() for _, optimizer in pair)
        torch.save(ours, file := io.BytesIO())
        pair[0][1].load_state_dict(theirs)
        pair[1][1].load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


def test_replaced_data_and_state_are_followed(pair):
    def replace_data(net, optimizer):
        for param in net.parameters():
            param.data = param.data * 0.5

    def move_state(net, optimizer):
        for state in optimizer.state.values():
            for name in set(state) - {"step"}:
                state[name] = (state[name] * 0.5).share_memory_()

    changes = [
        replace_data,
        move_state,
        lambda net, _: net.share_memory(),
        lambda net, _: net.to(memory_format=torch.channels_last),
        lambda *_: None,
    ]
    for change in changes:
        for net, optimizer in pair:
            train(net, optimizer, 2)
            change(net, optimizer)
    assert_same(pair[0][0], pair[1][0])


def test_a_pickled_run_resumes_bit_for_bit(rule):
    model = network()
    optimizer = rule(model.parameters(), fastgd.torch, clip_norm=0.1)
    train(model, optimizer)
    twin, resumed = pickle.loads(pickle.dumps((model, optimizer)))
    train(model, optimizer)
    train(twin, resumed)
    assert_same(model, twin, rtol=0, atol=0)


def test_views_scalars_and_odd_gradients(rule):
    results = []
    for library in (fastgd.torch, torch.optim):
        base = torch.linspace(1, 2, 20, dtype=torch.float64)
        matrix = base[:6].reshape(2, 3).clone()
        params = [
            with_grad(base[1::2]),
            with_grad(matrix.t(), torch.arange(6.0, dtype=torch.float64).reshape(3, 2)),
            with_grad(torch.ones(4), torch.ones(1).expand(4)),
            with_grad(torch.ones(1), torch.tensor([2j]).conj().imag),
            with_grad(torch.tensor(2.0)),
            with_grad(torch.empty(0, 2)),
        ]
        optimizer = rule(params, library)
        optimizer.step()
        optimizer.step()
        results.append([base, matrix, *params])
    torch.testing.assert_close(*results)


def test_state_made_out_of_order_stays_with_its_parameter():
    results = []
    for library in (fastgd.torch, torch.optim):
        params = [torch.nn.Parameter(torch.zeros(2)) for _ in range(4)]
        optimizer = library.Adam([{"params": params[:2]}, {"params": params[2:]}], lr=0.1)
        for active in ([2], [1, 3], [0, 1, 2, 3], [0, 3], [0, 1, 2, 3]):
            for index, param in enumerate(params):
                param.grad = param.detach() + index + 1 if index in active else None
            optimizer.step()
        results.append(params)
    torch.testing.assert_close(*results)


def test_steps_keep_no_tensor_alive():
    optimizer = fastgd.torch.Adam([param := with_grad(torch.ones(2))])
    optimizer.step()
    tensors = [param, param.grad, *optimizer.state[param].values()]
    before = [sys.getrefcount(tensor) for tensor in tensors]
    for _ in range(10):
        optimizer.step()
    assert [sys.getrefcount(tensor) for tensor in tensors] == before


def test_clipping_spans_the_groups_and_leaves_gradients_alone():
    a, b = with_grad(torch.zeros(1), torch.tensor([3.0])), with_grad(torch.zeros(1), torch.tensor([4.0]))
    fastgd.torch.SGD([{"params": [a]}, {"params": [b], "lr": 2}], lr=1, clip_norm=1).step()
    assert [a.item(), b.item(), a.grad.item()] == pytest.approx([-0.6, -1.6, 3])


def test_autograd_notices_the_step():
    param = with_grad(torch.ones(3))
    loss = param.square().sum()
    fastgd.torch.Adam([param]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_scaler_unscales_even_when_fused_is_asked_for():
    param = torch.nn.Parameter(torch.zeros(1))
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(param.sum()).backward()
    scaler.step(fastgd.torch.SGD([param], lr=1, fused=True))
    assert param.item() == -1


def test_the_count_passes_2_to_the_24():
    param = with_grad(torch.ones(1))
    theirs, ours = torch.optim.Adam([param]), fastgd.torch.Adam([param])
    theirs.step()
    theirs.state[param]["step"].fill_(2**24)
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert ours.state[param]["step"].item() == 2**24 + 1


def test_loaded_state_is_not_shared():
    a, b = (fastgd.torch.Adam([with_grad(torch.ones(2))]) for _ in range(2))
    a.step()
    stored = a.state_dict()
    before = copy.deepcopy(stored["state"])
    b.load_state_dict(stored)
    a.step()
    torch.testing.assert_close(b.state_dict()["state"], before, rtol=0, atol=0)
    b.step()
    torch.testing.assert_close(stored["state"], before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored.pop("state"),
        lambda stored: stored["state"][1].pop("exp_avg"),
        lambda stored: stored["state"][1].pop("step"),
        lambda stored: stored["state"][1].update(step=torch.tensor(-1.0)),
        lambda stored: stored["state"][1].update(exp_avg=torch.zeros(1)),
        lambda stored: stored["state"][1].update(exp_avg="text"),
        lambda stored: stored["state"][1]["exp_avg_sq"].fill_(torch.nan),
        lambda stored: stored["param_groups"][0].pop("betas"),
        lambda stored: stored["param_groups"][0]["params"].pop(),
    ],
)
def test_a_damaged_state_dict_changes_nothing(damage):
    optimizer = fastgd.torch.Adam([with_grad(torch.ones(2)), with_grad(torch.ones(3))])
    optimizer.step()
    stored = optimizer.state_dict()
    damage(stored)
    optimizer.step()
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match="cannot load"):
        optimizer.load_state_dict(stored)
    torch.testing.assert_close(optimizer.state_dict()["state"], before["state"], rtol=0, atol=0)
    assert optimizer.state_dict()["param_groups"] == before["param_groups"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.float16}, "float16"),
        ({"dtype": torch.complex64}, "complex64"),
        ({"device": "meta"}, "on meta"),
    ],
)
def test_other_tensors_are_refused(options, message):
    with pytest.raises(TypeError, match=f"parameter 0 of group 0 .*{message}"):
        fastgd.torch.Adam([torch.ones(2, requires_grad=True, **options)])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.untyped_storage().resize_(0), "storage of the data of bias was resized to 0 bytes"),
        (lambda p: p.untyped_storage().resize_(4), "storage of the data of bias was resized to 4 bytes"),
        (lambda p: p.grad.untyped_storage().resize_(8), "storage of the gradient of bias was resized"),
        (lambda p: p.grad.resize_(2), r"gradient of bias has shape \(2,\)"),
        (lambda p: setattr(p, "data", p.data.half()), "bias is a dense torch.float16"),
        (lambda p: setattr(p, "data", torch.ones(300)), r"of bias has shape \(3,\)"),
        (lambda p: setattr(p.grad, "data", torch.ones(1)), r"gradient of bias has shape \(1,\)"),
    ],
)
def test_a_tensor_that_turns_unfit_stops_the_whole_step(spoil, message):
    weight, bias = with_grad(torch.ones(2)), with_grad(torch.ones(3))
    optimizer = fastgd.torch.Adam([("weight", weight), ("bias", bias)])
    optimizer.step()
    before = weight.clone()
    spoil(bias)
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step()
    assert torch.equal(weight, before) and optimizer.state[weight]["step"] == 1


@pytest.mark.parametrize("n_bytes", [0, 64])
def test_state_whose_storage_shrank_is_named_and_a_view_is_followed_when_its_storage_grows(n_bytes):
    base = torch.zeros(100_000)
    optimizer = fastgd.torch.SGD([param := with_grad(base[10:])], lr=1, momentum=0.5)
    optimizer.step()
    base.resize_(1_000_000)
    optimizer.step()
    assert (base[10:100_000] == -2.5).all()
    optimizer.state[param]["momentum_buffer"].untyped_storage().resize_(n_bytes)
    for _ in range(2):
        with pytest.raises(ValueError, match="storage of the momentum_buffer of parameter 0"):
            optimizer.step()


def test_shared_memory_and_differentiable_steps_are_refused():
    base = torch.ones(4)
    with pytest.raises(ValueError, match="share memory"):
        fastgd.torch.SGD([with_grad(base[:3]), with_grad(base[2:])]).step()
    with pytest.raises(ValueError, match="differentiable"):
        fastgd.torch.SGD([with_grad(base)], differentiable=True)


def test_parameters_may_share_memory_while_only_one_has_a_gradient():
    base = torch.ones(4)
    trained, frozen = with_grad(base[:3]), torch.nn.Parameter(base[2:])
    optimizer = fastgd.torch.SGD([trained, frozen, torch.nn.Parameter(torch.ones(1).expand(3))], lr=1)
    optimizer.step()
    frozen.grad = torch.ones(2)
    with pytest.raises(ValueError, match="share memory"):
        optimizer.step()
    assert base.tolist() == [0, 0, 0, 1]


def test_a_gradient_of_zeros_without_memory_counts_as_zeros():
    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = fastgd.torch.SGD([weight], lr=1, weight_decay=0.5)
    torch.sgn(weight).sum().backward()
    optimizer.step()
    optimizer.step()
    assert weight.tolist() == [0.25] * 3


def test_a_non_finite_gradient_is_named_and_kept_out():
    param = with_grad(torch.zeros(2), torch.tensor([1, torch.nan]))
    optimizer = fastgd.torch.Adam([("idle", torch.nn.Parameter(torch.ones(1))), ("bias", param)], lr=1)
    with pytest.raises(FloatingPointError, match="gradient of bias"):
        optimizer.step()
    assert param.tolist() == pytest.approx([-1, 0])
    assert optimizer.state[param]["exp_avg"].tolist() == pytest.approx([0.1, 0])


def test_two_threads_may_step_one_optimizer():
    param = with_grad(torch.zeros(50_000))
    optimizer = fastgd.torch.SGD([param], lr=1)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: optimizer.step(), range(200)))
    assert (param == -200).all()


def test_docstring_example():
    failed, attempted = doctest.testmod(fastgd.torch)
    assert attempted and not failed
