"""One optimizer step, against NumPy, torch's fused optimizers and jitted optax."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

import fastgd
from fastgd import reference
from fastgd._native import _fastgd

LR = 1e-3
# Each rule's class and settings, and the same for optax.
RULES = {
    "Adam": ("Adam", {}, "adam", {}),
    "momentum": ("SGD", {"momentum": 0.9}, "sgd", {"momentum": 0.9}),
    "RMSprop": ("RMSprop", {}, "rmsprop", {"decay": 0.99, "eps_in_sqrt": False}),
}


@dataclass
class Case:
    rule: str
    size: int
    n_arrays: int = 1
    dtype: str = "float32"
    targets: dict = field(default_factory=dict)

    def __str__(self):
        shape = f"{self.n_arrays} x {self.size:,}" if self.n_arrays > 1 else f"{self.size:,}"
        return f"{self.rule}, {shape} {self.dtype}"

    def id(self):
        return f"{self.rule}-{self.n_arrays}x{self.size}-{self.dtype}"


def targets(numpy=None, peers=None):
    return {"numpy": numpy, "torch": peers, "optax": peers}


CASES = [
    Case("Adam", 100, targets=targets(8, 20)),
    Case("Adam", 10_000, targets=targets(10, 5)),
    Case("Adam", 100_000, targets=targets(10, 3)),
    Case("Adam", 1_000_000, targets=targets(15, 1.5)),
    Case("Adam", 30_000_000, targets=targets(8, 1)),
    Case("Adam", 1_000, n_arrays=200, targets=targets(peers=8)),
    Case("momentum", 100_000, targets=targets(peers=3)),
    Case("RMSprop", 1_000_000, targets=targets(peers=5)),
    Case("Adam", 100, dtype="float64"),
    Case("Adam", 100_000, dtype="float64"),
    Case("Adam", 1_000_000, dtype="float64"),
]
TENSOR_CASES = [
    Case("Adam", 1_000, n_arrays=200, targets={"torch": 4}),
    Case("Adam", 1_000_000, targets={"torch": 1}),
    Case("Adam", 30_000_000, targets={"torch": 1}),
]


# Each contender returns its step, and a function that reads its last array of parameters.


def on_arrays(library, rule, params, grads):
    name, settings, *_ = RULES[rule]
    if len(params) == 1:
        return partial(getattr(library, name)(params[0], LR, **settings).step, grads[0]), lambda: params[0]
    return partial(getattr(library, name)(params, LR, **settings).step, grads), lambda: params[-1]


def on_tensors(ours, rule, params, grads):
    torch = pytest.importorskip("torch")
    name, settings, *_ = RULES[rule]
    tensors = [torch.tensor(p, requires_grad=True) for p in params]
    for tensor, grad in zip(tensors, grads, strict=True):
        tensor.grad = torch.tensor(grad)
    if not ours:
        settings = settings | ({"foreach": True} if name == "RMSprop" else {"fused": True})
    optimizer = getattr(fastgd.torch if ours else torch.optim, name)(tensors, LR, **settings)
    return optimizer.step, lambda: tensors[-1].detach().numpy()


def with_optax(rule, params, grads):
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", params[0].dtype == np.float64)
    *_, name, settings = RULES[rule]
    optimizer = getattr(optax, name)(LR, **settings)
    params, grads = ([jax.numpy.array(array) for array in arrays] for arrays in (params, grads))
    state = optimizer.init(params)

    @partial(jax.jit, donate_argnums=(0, 1))  # lets it update in place
    def update(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    def step():
        nonlocal params, state
        params, state = update(params, state, grads)
        params[-1].block_until_ready()

    return step, lambda: np.array(params[-1])


CONTENDERS = {
    "fastgd": partial(on_arrays, fastgd),
    "numpy": partial(on_arrays, reference),
    "torch": partial(on_tensors, False),
    "optax": with_optax,
}


def checked_step(case, contender):
    """The contender's step, once its first three have matched the reference on the last elements."""
    rng = np.random.default_rng(0)
    params, grads = ([rng.standard_normal(case.size, case.dtype) for _ in range(case.n_arrays)] for _ in "pg")
    expected_step, expected = on_arrays(reference, case.rule, [params[-1][-99:].copy()], [grads[-1][-99:]])
    step, read = contender(case.rule, params, grads)
    for _ in range(3):
        step()
        expected_step()
    np.testing.assert_allclose(read()[-99:], expected(), rtol=0, atol=LR / 500)
    return step


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", CASES, ids=Case.id)
def test_step(race, case, contender):
    step = checked_step(case, CONTENDERS[contender])
    race(f"step: {case}", contender, step, target=case.targets.get(contender))


@pytest.mark.parametrize("contender", ["fastgd", "torch"])
@pytest.mark.parametrize("case", TENSOR_CASES, ids=Case.id)
def test_torch_step(race, case, contender):
    step = checked_step(case, partial(on_tensors, contender == "fastgd"))
    race(f"fastgd.torch step: {case}", contender, step, target=case.targets.get(contender))


@pytest.mark.parametrize("isa", _fastgd.available_isas())
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_instruction_sets(race, dtype, isa):
    case, chosen = Case("Adam", 100_000, dtype=dtype), _fastgd.get_isa()
    _fastgd.set_isa(isa)
    try:
        step = checked_step(case, CONTENDERS["fastgd"])
        race(f"instruction sets: {case}", "fastgd" if isa == chosen else f"fastgd, {isa}", step)
    finally:
        _fastgd.set_isa(chosen)
