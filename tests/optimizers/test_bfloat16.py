"""Parameters, gradients and state in bfloat16."""

import copy
import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16
from sklearn.datasets import load_digits

import fastgd
from fastgd import reference

FORMATS = [
    (np.float32, "bfloat16"),
    (bfloat16, "bfloat16"),
    (bfloat16, None),
    (np.float64, "bfloat16"),
    (np.float64, "float32"),
]


@pytest.mark.parametrize(("param_type", "state_dtype"), FORMATS)
def test_every_short_length_rounds_as_the_reference_and_stays_in_bounds(
    rule, param_type, state_dtype, isa, rng
):
    lengths = [*range(0, 66, 5), 1, 16, 31, 64, 4099]
    starts = np.cumsum([1] + [n + 3 for n in lengths])
    memory = rng.uniform(1, 2, starts[-1]).astype(param_type)
    before, expected = memory.copy(), memory.copy()

    def cut(array):
        return [array[start : start + n] for start, n in zip(starts, lengths, strict=False)]

    ours, theirs = (
        rule(cut(a), library, state_dtype=state_dtype)
        for a, library in [(memory, fastgd), (expected, reference)]
    )
    for _ in range(3):
        grads = cut(rng.uniform(1, 2, len(memory)).astype(bfloat16))
        ours.step(grads)
        theirs.step(grads)
    # Where the two differ in float32's last bit, they may round to neighbouring bfloat16s.
    error = np.abs(memory.astype(float) - expected.astype(float))
    assert error.max() <= 2**-7 and np.mean(error > 2e-6) < 0.003
    for part, original in zip(cut(memory), cut(before), strict=True):
        part[:] = original
    assert memory.tobytes() == before.tobytes()


@pytest.mark.parametrize("state_dtype", [None, "bfloat16"])
def test_slow_weight_decay_survives(state_dtype, isa):
    p = np.ones(2000, bfloat16)
    optimizer = fastgd.AdamW(p, lr=1e-3, weight_decay=0.1, state_dtype=state_dtype)
    for _ in range(1000):
        optimizer.step(np.zeros_like(p))
    assert p.astype(float).mean() == pytest.approx(0.9999**1000, abs=0.002)
    assert p.astype(float).std() < 0.025  # what independent roundings give; so no element is stuck


def test_a_slowly_decaying_mean_square_survives(isa):
    optimizer = fastgd.Adam(np.zeros(2000, np.float32), state_dtype="bfloat16")
    for t in range(1001):
        optimizer.step(np.full(2000, t == 0, np.float32))
    squares = optimizer.state_dict()["state"][0]["exp_avg_sq"]
    assert squares.dtype == bfloat16
    assert squares.astype(float).mean() == pytest.approx(0.001 * 0.999**1000, rel=0.01)


def test_rounding_errors_are_unrelated_between_neighbours_and_between_steps(isa):
    p = np.empty(1000, bfloat16)
    optimizer, went_up = fastgd.SGD(p, lr=2**-8), []
    for _ in range(2000):
        p[:] = 1
        optimizer.step(np.full(1000, -1, bfloat16))
        went_up.append(p > 1)
    errors = np.array(went_up) - 0.5
    assert np.abs(errors.mean(axis=0)).max() < 0.06
    for lag in (1, 2, 3, 8, 16, 64, 89):
        assert abs(np.mean(errors[lag:] * errors[:-lag])) < 0.005
        assert abs(np.mean(errors[:, lag:] * errors[:, :-lag])) < 0.012  # 3.7 standard errors


def test_rounding_does_not_empty_a_centred_variance(rng):
    p = np.zeros(500, np.float32)
    optimizer = fastgd.RMSprop(p, lr=1e-3, centered=True, state_dtype="bfloat16")
    for _ in range(1500):
        optimizer.step(rng.normal(1, 0.1, 500))
    assert (p < -1.5).all() and (p > -15).all()  # float32 moves 1e-3 / 0.1 a step at most


@pytest.mark.parametrize(("param_type", "state_dtype"), FORMATS)
def test_threads_alignment_and_checkpoints_change_no_bit(param_type, state_dtype, isa):
    def through_state_dict(optimizer):
        fresh = fastgd.Adam(optimizer.params, amsgrad=True, state_dtype=state_dtype)
        fresh.load_state_dict(pickle.loads(pickle.dumps(optimizer.state_dict())))
        return fresh

    def run(n_threads, resume):
        p = np.ones(40_020, param_type)[n_threads:][:40_003]
        optimizer = fastgd.Adam(p, amsgrad=True, clip_norm=9, n_threads=n_threads, state_dtype=state_dtype)
        for t in range(3):
            optimizer.step(np.sin(np.arange(40_003.0) + t).astype(param_type))
            optimizer = resume(optimizer)
        state = optimizer.state_dict()["state"][0]
        assert state["exp_avg"].dtype.name == (state_dtype or "float32")
        return optimizer.params.tobytes(), state["exp_avg_sq"].tobytes()

    assert run(1, lambda same: same) == run(2, copy.deepcopy) == run(7, through_state_dict)


@pytest.mark.parametrize("param_type", [bfloat16, np.float32, np.float64])
def test_a_gradient_of_any_type_and_layout_keeps_its_precision(param_type, rng):
    grad = rng.normal(size=(5, 7)).astype(bfloat16)
    results = []
    for given in (
        grad,
        grad.astype(np.float32),
        grad.astype(float),
        np.asfortranarray(grad),
        grad.astype(">f4"),
    ):
        fastgd.Adam(p := np.ones((5, 14), param_type)[:, ::2], lr=0.1, clip_norm=1).step(given)
        results.append(p.tobytes())
    assert len(set(results)) == 1
    optimizer = fastgd.SGD(np.ones(1, param_type), momentum=0.5)
    optimizer.step([1.001])
    assert optimizer.state_dict()["state"][0]["momentum_buffer"] == pytest.approx(1.001)


@pytest.mark.parametrize(("param_type", "state_dtype"), FORMATS)
def test_what_the_state_cannot_hold_is_refused(param_type, state_dtype, isa):
    p = np.ones(19, param_type)
    optimizer = fastgd.Adam(p, lr=0.5, state_dtype=state_dtype)
    with pytest.raises(FloatingPointError, match=r"\(3 in all\)"):
        optimizer.step(np.r_[np.nan, np.ones(16), np.inf, 1e30].astype(param_type))
    assert p.astype(float) == pytest.approx([1, *[0.5] * 16, 1, 1], abs=0.005)
    assert not optimizer.state_dict()["state"][0]["exp_avg_sq"][[0, 17, 18]].any()


def test_state_dtype_is_checked_and_kept():
    with pytest.raises(ValueError, match="state_dtype must be"):
        fastgd.Adam(np.ones(1), state_dtype="float16")
    narrow = fastgd.Adam(np.ones(1, np.float32), state_dtype=bfloat16)
    assert repr(narrow).endswith("state_dtype='bfloat16')")
    with pytest.raises(ValueError, match="make it with state_dtype='bfloat16'"):
        fastgd.Adam(np.ones(1, np.float32)).load_state_dict(narrow.state_dict())
    damaged = narrow.state_dict()
    damaged["state"][0]["exp_avg"][0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        narrow.load_state_dict(damaged)


def network_loss(X, y, seed, param_type, state_dtype):
    """The training loss of a network with one hidden layer, after ten epochs."""
    rng = np.random.default_rng(seed)
    params = [rng.normal(0, 0.15, shape).astype(param_type) for shape in [(64, 32), (32, 10)]]
    optimizer = fastgd.AdamW(params, lr=fastgd.schedules.cosine(0.01, 300), state_dtype=state_dtype)

    def forward(rows):
        first, second = (p.astype(np.float32) for p in params)
        hidden = np.maximum(X[rows] @ first, 0)
        odds = np.exp(hidden @ second)
        return hidden, second, odds / odds.sum(axis=1, keepdims=True)

    for rows in rng.integers(len(y), size=(300, 60)):
        hidden, second, error = forward(rows)
        error[np.arange(60), y[rows]] -= 1
        grads = X[rows].T @ (error @ second.T * (hidden > 0)), hidden.T @ error
        optimizer.step([(g / 60).astype(param_type) for g in grads])
    return -np.log(forward(...)[2][np.arange(len(y)), y]).mean()


def test_a_network_ends_at_float32s_loss_within_its_noise_over_seeds():
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(np.float32)
    single, *others = (
        np.array([network_loss(X, y, seed, *formats) for seed in range(6)])
        for formats in [(np.float32, None), *FORMATS[:3]]
    )
    assert single.mean() < 0.2
    for losses in others:
        assert abs(losses.mean() - single.mean()) < single.std() / 2
