"""The arithmetic of each rule."""

import doctest
import inspect

import numpy as np
import pytest

import fastgd
from fastgd import reference
from fastgd.optimizers import METHODS, resolve_method

NAMES = ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW"]


def test_every_short_length_at_every_alignment_stays_in_bounds(rule, dtype, isa, rng, assert_close):
    lanes = 64 // np.dtype(dtype).itemsize
    lengths = [*range(4 * lanes + 2), 0, 256 * lanes + 3, 0]
    starts = np.cumsum([1] + [n + 3 for n in lengths])
    memory = rng.normal(size=starts[-1]).astype(dtype)
    before, expected = memory.copy(), memory.copy()
    inside = np.zeros(len(memory), bool)

    def cut(array):
        return [array[start : start + n] for start, n in zip(starts, lengths, strict=False)]

    for part in cut(inside):
        part[:] = True
    ours, theirs = rule(cut(memory)), rule(cut(expected), reference)
    for _ in range(4):
        grads = cut(np.where(inside, rng.normal(size=len(memory)), np.nan).astype(dtype))
        ours.step(grads)
        theirs.step(grads)
    assert_close(memory, expected)
    np.testing.assert_array_equal(memory[~inside], before[~inside])


@pytest.mark.parametrize("clip_norm", [None, 3.0, 1e6])
def test_mixed_arrays_on_a_schedule_follow_the_reference(rule, clip_norm, rng, assert_close):
    params = {
        "large": rng.normal(size=(300, 170)).astype(np.float32),
        "empty": np.empty((0, 3)),
        "scalar": np.array(0.5),
        "small": rng.normal(size=1001),
    }
    expected = {key: p.copy() for key, p in params.items()}
    settings = {"lr": fastgd.schedules.inverse_time(0.01), "clip_norm": clip_norm}
    ours, theirs = rule(params, **settings), rule(expected, reference, **settings)
    for step in range(5):
        # Away from zero, where the sign of the sum with weight decay would hang on rounding.
        grads = {
            key: np.asarray(rng.uniform(1, 2, p.shape) * -np.sign(p), p.dtype) for key, p in params.items()
        }
        grads = {key: g if rule.settings.get("maximize") else -g for key, g in grads.items()}
        grads["small"] = grads["small"] if step % 2 else None
        ours.step(grads)
        theirs.step(grads)
    for key in params:
        np.testing.assert_allclose(params[key], expected[key], atol=1e-5 if key == "large" else 1e-8)


@pytest.mark.parametrize("clip_norm", [None, 2.0])
def test_agrees_with_torch(rule, dtype, clip_norm, rng, assert_close):
    torch = pytest.importorskip("torch")
    params = [rng.normal(size=n).astype(dtype) for n in (37, 5)]
    tensors = [torch.tensor(p) for p in params]
    ours, theirs = rule(params, clip_norm=clip_norm), rule(tensors, torch.optim)
    for step in range(20):
        grads = [rng.normal(size=37).astype(dtype), rng.normal(size=5).astype(dtype) if step % 2 else None]
        for tensor, grad in zip(tensors, grads, strict=True):
            tensor.grad = None if grad is None else torch.tensor(grad)
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(tensors, clip_norm)
        ours.step(grads)
        theirs.step()
    for p, tensor in zip(params, tensors, strict=True):
        assert_close(p, tensor.numpy())


@pytest.mark.parametrize("name", NAMES)
def test_arguments_have_torchs_names_defaults_and_order(name):
    torch = pytest.importorskip("torch")
    theirs = inspect.signature(getattr(torch.optim, name)).parameters
    for library in (fastgd, reference):
        ours = inspect.signature(getattr(library, name)).parameters
        positional = [key for key in ours if ours[key].kind != inspect.Parameter.KEYWORD_ONLY]
        assert positional == list(theirs)[: len(positional)]
        assert all(ours[key].default == theirs[key].default for key in positional)


@pytest.mark.parametrize("name", NAMES)
def test_docstring_example(name):
    optimizer = getattr(fastgd, name)
    example = doctest.DocTestParser().get_doctest(optimizer.__doc__, {name: optimizer}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_adamw_decays_before_it_steps(dtype):
    p = np.ones(1, dtype)
    fastgd.AdamW(p, lr=0.5, weight_decay=0.1).step(np.ones(1, dtype))
    assert p[0] == pytest.approx(0.45)


def test_rmsprop_adds_eps_outside_the_root(dtype):
    p = np.zeros(1, dtype)
    fastgd.RMSprop(p, lr=1, alpha=0.99, eps=0.01).step(np.ones(1, dtype))
    assert p[0] == pytest.approx(-1 / 0.11)


def test_centred_variance_of_a_constant_gradient_is_never_negative(dtype, isa, rng):
    p, g = np.zeros(500, dtype), rng.uniform(0.1, 10, 500).astype(dtype)
    optimizer = fastgd.RMSprop(p, alpha=0.6, centered=True)
    for _ in range(200):
        optimizer.step(g)
    assert np.isfinite(p).all() and (p < 0).all()


@pytest.mark.parametrize("name", NAMES[1:])
def test_eps_of_zero_divides_nothing_by_zero(name, dtype):
    p = np.zeros(3, dtype)
    getattr(fastgd, name)(p, lr=0.01, eps=0).step(np.array([0, np.finfo(dtype).tiny * 1e6, 1], dtype))
    assert p[0] == 0 and -0.11 < p[2] <= p[1] <= 0


def valley_gradient(theta):
    return np.array([2, 20]) * theta


def test_momentum_is_the_textbooks():
    p, theta, v = np.array([5.0, 5.0]), np.array([5.0, 5.0]), 0
    optimizer = fastgd.SGD(p, lr=0.02, momentum=0.9)
    for _ in range(50):
        optimizer.step(valley_gradient(p))
        v = 0.9 * v + 0.02 * valley_gradient(theta)
        theta -= v
        np.testing.assert_allclose(p, theta, atol=1e-12)


def test_nesterov_holds_the_textbooks_look_ahead_point():
    p, theta, v = np.array([5.0, 5.0]), np.array([5.0, 5.0]), 0
    optimizer = fastgd.SGD(p, lr=0.02, momentum=0.9, nesterov=True)
    for _ in range(50):
        optimizer.step(valley_gradient(p))
        v = 0.9 * v + 0.02 * valley_gradient(theta - 0.9 * v)
        theta -= v
        np.testing.assert_allclose(p, theta - 0.9 * v, atol=1e-12)


def test_bias_corrections_hold_until_they_vanish(rng):
    p, expected = np.ones(3), np.ones(3)
    ours, theirs = fastgd.Adam(p, betas=(0.5, 0.9)), reference.Adam(expected, betas=(0.5, 0.9))
    for g in rng.normal(size=(500, 3)):
        ours.step(g)
        theirs.step(g)
    np.testing.assert_allclose(p, expected, rtol=1e-13)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e30), (np.float64, 1e30), (np.float64, 1e300)])
def test_clipping_tames_gradients_whose_squares_overflow(dtype, size):
    params = [np.zeros(1, dtype), np.zeros(1, dtype), np.zeros(1, np.float32)]
    grads = [np.array([3 * size], dtype), np.array([4 * size], dtype), np.ones(1, np.float32)]
    fastgd.SGD(params, lr=1, clip_norm=1).step(grads)
    np.testing.assert_allclose(np.concatenate(params), [-0.6, -0.8, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("SGD", {"lr": -1}, "lr must be at least 0"),
        ("SGD", {"lr": np.nan}, "lr must be at least 0 and finite"),
        ("SGD", {"lr": "0.1"}, "lr must be a number"),
        ("SGD", {"nesterov": True}, "needs a positive momentum"),
        ("SGD", {"momentum": 0.9, "nesterov": 0.5}, "nesterov must be True or False"),
        ("SGD", {"clip_norm": 0}, "clip_norm must be above 0"),
        ("SGD", {"n_threads": 0}, "n_threads"),
        ("Adagrad", {"initial_accumulator_value": -1}, "initial_accumulator_value"),
        ("RMSprop", {"alpha": 1}, "alpha must be at least 0 and below 1"),
        ("Adam", {"betas": (0.9, 1)}, r"betas\[1\]"),
        ("Adam", {"betas": 0.9}, "pair"),
        ("AdamW", {"weight_decay": np.inf}, "weight_decay"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(fastgd, name)(np.zeros(1), **settings)


def test_a_setting_that_steps_would_ignore_cannot_be_set():
    with pytest.raises(AttributeError):
        fastgd.SGD(np.zeros(1)).momentum = 0.9


@pytest.mark.parametrize("name", METHODS)
def test_methods_by_name(name):
    method = resolve_method(name, {"weight_decay": 0.5})
    assert (method.rule.kind, method.rule.decoupled) == (name.rstrip("w"), name == "adamw")
    p = np.ones(1)
    method.build(p).step(np.zeros(1))
    assert p[0] < 1


def test_unknown_methods_and_options_are_named():
    with pytest.raises(ValueError, match="choose from sgd"):
        resolve_method("adamax")
    with pytest.raises(ValueError, match="no option 'clip_norm'; its options are betas"):
        resolve_method("adam", {"clip_norm": 1})
    assert resolve_method("adam", {"clip_norm": 1}, clipping=True).build(np.ones(1)).clip_norm == 1
