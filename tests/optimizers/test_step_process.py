"""What steps do to the process around them: threads, forks, memory and the floating-point mode."""

import gc
import os
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastgd


def stepped(rule, **settings):
    rng = np.random.default_rng(0)
    params = [
        rng.normal(size=n).astype(dtype)
        for n, dtype in [(90_001, "f4"), (0, "f4"), (7, "f8"), (30_000, "f8")]
    ]
    params += list(rng.normal(size=(30, 333)))
    optimizer = rule(params, **settings)
    for _ in range(3):
        optimizer.step([None if i == 9 else np.sin(p) for i, p in enumerate(params)])
    return params


@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_any_number_of_threads_gives_the_same_bits(rule, clip_norm):
    alone = stepped(rule, clip_norm=clip_norm, n_threads=1)
    for n_threads in (2, 7):
        np.testing.assert_equal(stepped(rule, clip_norm=clip_norm, n_threads=n_threads), alone)


def test_python_threads_may_step_their_own_optimizers():
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: stepped(fastgd.Adam, n_threads=2), range(6)))
    np.testing.assert_equal(results, [stepped(fastgd.Adam, n_threads=1)] * 6)


def test_python_threads_may_step_and_save_one_optimizer():
    shared, alone, grad = np.zeros(50_000), np.zeros(50_000), np.ones(50_000)
    optimizer, serial = (fastgd.Adagrad(p, lr=fastgd.schedules.inverse_time(1)) for p in (shared, alone))

    def step_and_save(_):
        optimizer.step(grad)
        (state,) = optimizer.state_dict()["state"]
        return (state["sum"] == state["step"]).all()

    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(step_and_save, range(300)))
    for _ in range(300):
        serial.step(grad)
    np.testing.assert_array_equal(shared, alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_stepping(run_python):
    printed = run_python("""
        import os, numpy as np, fastgd
        p, g = np.zeros(200_000), np.ones(200_000)
        optimizer = fastgd.SGD(p, lr=1, n_threads=3)
        optimizer.step(g)
        child = os.fork()
        for _ in range(20):
            optimizer.step(g)
        if child == 0:
            os._exit(int((p != -21).any()))
        print(os.waitpid(child, 0)[1], (p == -21).all())
    """)
    assert printed.split() == ["0", "True"]


def test_joblib_workers_step(run_python):
    printed = run_python("""
        import joblib, numpy as np, fastgd
        def work(lr):
            p = np.zeros(200_000)
            fastgd.SGD(p, lr=lr, n_threads=2).step(np.ones_like(p))
            return float(p.mean())
        print(work(1), *joblib.Parallel(2)(joblib.delayed(work)(lr) for lr in (2, 3)))
    """)
    assert printed.split() == ["-1.0", "-2.0", "-3.0"]


@pytest.mark.parametrize("imports", ["torch, fastgd", "fastgd, torch"])
def test_torchs_threads_and_ours_get_along(run_python, imports):
    pytest.importorskip("torch")
    printed = run_python(f"""
        import {imports}
        p = torch.zeros(200_000)
        optimizer = fastgd.SGD(p.numpy(), lr=1, n_threads=2)
        for _ in range(20):
            optimizer.step((p * 0 + 1).numpy())
        print(p.mean().item())
    """)
    assert float(printed) == -20


def test_optimizers_load_numpy_alone(run_python):
    printed = run_python("""
        import sys, numpy as np, fastgd
        fastgd.Adam(np.zeros(1), lr=fastgd.schedules.linear(1, 5)).step([1])
        print({"scipy", "sklearn", "torch"} & set(sys.modules))
    """)
    assert printed.strip() == "set()"


def test_decaying_state_never_turns_denormal(dtype, isa):
    """Denormal arithmetic is what would slow a long run of zero gradients."""
    optimizer, zeros = fastgd.Adam(np.ones(20, dtype), betas=(0.9, 0.99)), np.zeros(20, dtype)
    optimizer.step(np.ones(20, dtype))
    for _ in range(100_000):
        optimizer.step(zeros)
    (state,) = optimizer.state_dict()["state"]
    assert not state["exp_avg"].view(np.uint8).any() and not state["exp_avg_sq"].view(np.uint8).any()


def test_every_thread_flushes_denormals_and_the_caller_gets_its_mode_back():
    tiny = np.finfo(np.float32).tiny
    optimizer = fastgd.SGD(np.ones(200_000, np.float32), momentum=0.25, clip_norm=1, n_threads=3)
    optimizer.step(np.full(200_000, tiny))
    optimizer.step(np.zeros(200_000, np.float32))
    assert not optimizer.state_dict()["state"][0]["momentum_buffer"].view(np.uint8).any()
    assert tiny / np.float32(4) * np.float32(4) == tiny


def test_100_000_steps_leak_nothing():
    params = {"dense": np.zeros(10), "strided": np.zeros(10)[::2]}
    good = {"dense": np.ones(10), "strided": np.ones(5, np.float32)}
    bad = [{**good, "strided": np.ones(6)}, {**good, "dense": np.full(10, np.nan)}]
    optimizer = fastgd.Adam(params, lr=fastgd.schedules.inverse_time(0.1), clip_norm=1)

    def run(steps):
        for step in range(steps):
            optimizer.step(good)
            if step % 100 == 0:
                with pytest.raises((ValueError, FloatingPointError)):
                    optimizer.step(bad[step // 100 % 2])
        gc.collect()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(g) for g in good.values()]

    tracemalloc.start()
    try:
        (memory_before, references_before), (memory, references) = run(1000), run(100_000)
    finally:
        tracemalloc.stop()
    assert memory - memory_before < 20_000 and references == references_before


def test_a_dropped_optimizer_lets_go_of_its_arrays():
    optimizer = fastgd.Adam(p := np.zeros(3))
    optimizer.lr = lambda t, cycle=optimizer: 0.1
    optimizer.step(g := np.ones(3))
    watched = [weakref.ref(thing) for thing in (optimizer, p, g)]
    del optimizer, p, g
    gc.collect()
    assert [ref() for ref in watched] == [None] * 3
