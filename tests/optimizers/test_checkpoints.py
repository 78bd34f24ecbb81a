"""state_dict and pickle."""

import copy
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fastgd
from fastgd import reference, schedules

STORED = Path(__file__).with_name("stored")


def start(dtype=np.float64):
    return {"w": np.linspace(-1, 2, 12, dtype=dtype).reshape(3, 4).T, "b": np.ones(2, np.float32)}


def run(optimizer, steps):
    for t in steps:
        optimizer.step(
            {key: np.cos(p + t) if key == "w" or t % 2 else None for key, p in optimizer.params.items()}
        )
    return optimizer


def halving(t):
    return 0.1 / 2**t


def through_state_dict(optimizer):
    fresh = type(optimizer)(copy.deepcopy(optimizer.params), halving, **optimizer.state_dict()["settings"])
    fresh.load_state_dict(pickle.loads(pickle.dumps(optimizer.state_dict())))
    return fresh


@pytest.mark.parametrize("lr", [0.05, schedules.warmup(schedules.cosine(0.1, 9), 2), halving])
@pytest.mark.parametrize("resume", [copy.deepcopy, through_state_dict])
def test_a_resumed_run_equals_an_unbroken_one(rule, dtype, lr, resume):
    unbroken, broken = (rule(start(dtype), lr=lr, clip_norm=1.5) for _ in range(2))
    run(unbroken, range(9))
    resumed = run(resume(run(broken, range(4))), range(4, 9))
    np.testing.assert_equal(resumed.params, unbroken.params)
    np.testing.assert_equal(resumed.state_dict(), unbroken.state_dict())


class Tagged(fastgd.SGD):
    def __init__(self, params, tag):
        super().__init__(params, lr=1)
        self.tag = tag


def test_a_copied_subclass_keeps_its_attributes():
    assert copy.deepcopy(Tagged(np.zeros(1), "mine")).tag == "mine"


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_an_optimizer_pickled_with_its_model_still_steps_that_model(protocol):
    model = start()
    model, optimizer = pickle.loads(pickle.dumps((model, fastgd.SGD(model, lr=1)), protocol))
    optimizer.step({"w": None, "b": [1, 2]})
    assert model["b"].tolist() == [0, -1]


def test_no_state_is_shared():
    a, b = run(fastgd.Adam(start()), range(3)), fastgd.Adam(start())
    stored = a.state_dict()
    before = copy.deepcopy(stored)
    b.load_state_dict(stored)
    run(a, range(3))
    np.testing.assert_equal(b.state_dict(), before)
    run(b, range(3))
    np.testing.assert_equal(stored, before)


def test_loading_restores_settings_and_matches_arrays_by_key():
    a = run(fastgd.Adam(start(), lr=0.3, betas=[0.5, np.float32(0.75)]), range(3))
    b = fastgd.Adam({key: a.params[key].copy() for key in ("b", "w")})
    b.load_state_dict(a.state_dict())
    np.testing.assert_equal(run(b, range(3)).params, run(a, range(3)).params)
    assert repr(b).startswith("Adam(lr=0.3, betas=(0.5, 0.75), eps=1e-08")


@pytest.mark.parametrize("count", [2**24, 2**40])
def test_each_array_has_a_64_bit_count_that_alone_gives_the_powers_of_beta(count):
    beta = 1 - 1 / count
    params = [np.zeros(1), np.zeros(1)]
    optimizer = fastgd.Adam(params, lr=1, betas=(0, beta), eps=0)
    stored = optimizer.state_dict()
    stored["step_count"] = stored["state"][0]["step"] = count
    optimizer.load_state_dict(stored)
    optimizer.step([np.ones(1), np.ones(1)])
    assert params[0][0] == pytest.approx(-np.sqrt((1 - beta ** (count + 1)) * count), rel=1e-12)
    assert params[1][0] == pytest.approx(-1, rel=1e-12)
    optimizer.step([np.ones(1), None])
    assert [entry["step"] for entry in optimizer.state_dict()["state"]] == [count + 2, 1]


def entry(**changes):
    return lambda stored: stored["state"][1].update(changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored.clear(), "lacks 'format_version'"),
        (lambda stored: stored.update(format_version=99), "format version 99"),
        (lambda stored: stored.update(optimizer="AdamW"), "saved by AdamW, not Adam"),
        (lambda stored: stored.update(lr=-1), "lr must be"),
        (lambda stored: stored.update(lr=None), "its lr was a function"),
        (lambda stored: stored.update(lr={"schedule": "unknown", "lr": 1}), "unknown"),
        (lambda stored: stored.update(clip_norm=np.nan), "clip_norm"),
        (lambda stored: stored.update(step_count=2**70), "step_count"),
        (lambda stored: stored.update(keys=["w", "c"]), "lacks 'b'"),
        (lambda stored: stored.update(state=None), "NoneType"),
        (lambda stored: stored["state"].pop(), "holds 1 arrays"),
        (lambda stored: stored["state"][1].pop("exp_avg"), "lacks 'exp_avg'"),
        (lambda stored: stored["settings"].update(amsgrad=True), "max_exp_avg_sq"),
        (lambda stored: stored["settings"].update(betas=(2, 2)), "betas"),
        (entry(step=-1), r"step of params\['b'\] is -1"),
        (entry(step=1.5), "integer"),
        (entry(shape=(3,)), r"params\['b'\] has shape \(2,\)"),
        (entry(exp_avg=np.zeros(1, np.float32)), r"exp_avg has shape \(1,\)"),
        (entry(exp_avg=np.zeros(2)), "exp_avg is float64"),
        (entry(exp_avg=np.float32([0, np.nan])), "NaN"),
        (entry(exp_avg_sq=np.float32([0, np.inf])), "infinite"),
        (entry(exp_avg_sq=np.float32([0, -1])), "negative"),
    ],
)
def test_a_damaged_or_mismatched_state_dict_changes_nothing(damage, message):
    stored = run(fastgd.Adam(start(), lr=0.5, eps=0.1, clip_norm=2), range(5)).state_dict()
    damage(stored)
    optimizer, untouched = (run(fastgd.Adam(start()), range(2)) for _ in range(2))
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        optimizer.load_state_dict(stored)
    np.testing.assert_equal(optimizer.state_dict(), untouched.state_dict())
    np.testing.assert_equal(run(optimizer, range(2)).params, run(untouched, range(2)).params)


def stored_run(library):
    """The run whose first five steps are in stored/. Those files are never made again: add new ones."""
    lr = schedules.warmup(schedules.cosine(0.1, steps=20), steps=3)
    return library.AdamW(start(), lr, betas=(0.8, 0.9), amsgrad=True, clip_norm=2.0)


def test_checkpoints_of_format_1_still_resume():
    expected = run(stored_run(reference), range(10)).params
    unpickled = pickle.loads((STORED / "adamw_1.pickle").read_bytes())
    loaded = fastgd.AdamW(copy.deepcopy(unpickled.params), amsgrad=True)
    loaded.load_state_dict(pickle.loads((STORED / "adamw_state_dict_1.pickle").read_bytes()))
    for optimizer in (unpickled, loaded):
        for key, param in run(optimizer, range(5, 10)).params.items():
            np.testing.assert_allclose(param, expected[key], atol=1e-6)


def stored_bfloat16_run(library):
    params = {"w": start(np.float32)["w"].copy(), "b": np.ones(2, ml_dtypes.bfloat16)}
    return library.Adam(params, 0.1, betas=(0.8, 0.9), state_dtype="bfloat16")


def test_checkpoints_of_format_2_still_resume():
    expected = run(stored_bfloat16_run(reference), range(10)).params
    unpickled = pickle.loads((STORED / "adam_bfloat16_2.pickle").read_bytes())
    loaded = fastgd.Adam(copy.deepcopy(unpickled.params), state_dtype="bfloat16")
    loaded.load_state_dict(pickle.loads((STORED / "adam_bfloat16_state_dict_2.pickle").read_bytes()))
    for optimizer in (unpickled, loaded):
        for key, param in run(optimizer, range(5, 10)).params.items():
            np.testing.assert_allclose(param.astype(float), expected[key].astype(float), atol=1e-4)


def test_checkpoints_name_nothing_internal():
    optimizer = stored_run(fastgd)
    assert b"fastgd" not in pickle.dumps(optimizer.state_dict())
    assert b"fastgd." not in pickle.dumps(optimizer)
