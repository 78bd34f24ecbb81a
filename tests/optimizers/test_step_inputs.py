"""Layouts, types and values of parameters and gradients, good and bad."""

import ctypes
import mmap
import sys
import tempfile
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import fastgd
from fastgd import reference


@st.composite
def views(draw, shape, dtypes):
    """A view of that shape, with any order of axes, steps and offset, and the flat array that it lies in."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in shape]
    whole = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    offset = draw(st.integers(0, 17))
    values = np.random.default_rng(draw(st.integers(0, 99))).uniform(1, 3, offset + int(np.prod(whole)))
    base = values.astype(draw(st.sampled_from(dtypes)))
    view = base[offset:].reshape(whole)[(*(slice(None, None, step) for step in steps), ...)]
    return view.transpose(np.argsort(order)), base


@given(
    data=st.data(), shapes=st.lists(array_shapes(min_dims=0, min_side=0, max_side=7), min_size=1, max_size=3)
)
def test_any_layout_gives_the_bits_of_a_contiguous_copy(rule, data, shapes):
    params, bases = zip(*(data.draw(views(shape, ["f4", "f8"])) for shape in shapes), strict=True)
    grads = [data.draw(views(shape, ["f4", "f8", ">f8", "f2", "i8", "?"]))[0] for shape in shapes]
    originals, copies = [p.copy() for p in params], [p.copy() for p in params]
    bases_before, grads_before = [base.copy() for base in bases], [g.copy() for g in grads]
    ours, plain = rule(params), rule(copies)
    for _ in range(2):
        ours.step(grads)
        plain.step([g.astype(p.dtype, order="C") for g, p in zip(grads, params, strict=True)])
    np.testing.assert_equal(list(params), copies)
    np.testing.assert_equal(grads, grads_before)
    for param, original in zip(params, originals, strict=True):
        param[...] = original
    np.testing.assert_equal(list(bases), bases_before)  # so nothing outside the views was written


def test_a_strided_parameter_changes_its_own_elements_and_sees_outside_writes():
    base = np.zeros(6)
    optimizer = fastgd.SGD([base[::2], base[1::2]], lr=1)
    optimizer.step([np.array([1.0, 2, 3]), None])
    base[0] = 10
    optimizer.step([np.ones(3), None])
    assert base.tolist() == [9, 0, -3, 0, -4, 0]


def test_a_transposed_parameter_takes_a_c_order_gradient():
    base, grad = np.zeros((3, 3)), np.arange(9.0).reshape(3, 3)
    fastgd.SGD(base.T, lr=1).step(grad)
    np.testing.assert_array_equal(base.T, -grad)


def test_arrays_at_odd_byte_addresses(rule, dtype, assert_close):
    p, g = (np.ndarray(40, dtype, bytearray(400), offset) for offset in (1, 3))
    p[:], g[:] = 1, np.arange(40)
    expected = p.copy()
    rule(p).step(g)
    rule(expected, reference).step(g)
    assert_close(p, expected)


def test_a_memory_mapped_parameter_reaches_its_file(tmp_path):
    p = np.lib.format.open_memmap(tmp_path / "p.npy", "w+", np.float32, (5,))
    fastgd.SGD(p, lr=1).step(np.broadcast_to(2.0, 5))
    p.flush()
    assert np.load(tmp_path / "p.npy").tolist() == [-2] * 5


def test_gradients_may_be_lists_and_numbers_in_any_sequence():
    params = (np.zeros(2), np.zeros(()))
    fastgd.SGD(iter(params), lr=1).step(([1, 2], 3.0))
    assert [p.tolist() for p in params] == [[-1, -2], -3]


def test_a_gradient_may_be_another_parameter():
    x, y = np.full(50, 2.0), np.full(50, 3.0)
    fastgd.SGD([x, y], lr=1).step([y, x])
    assert (x == -1).all() and (y == 1).all()


def test_a_gradient_may_overlap_its_parameter():
    base = np.arange(50.0)
    fastgd.SGD(base[1:], lr=1).step(base[:-1])
    assert (base[1:] == 1).all()


SHARED = np.zeros(4)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.frombuffer(bytes(8)), ValueError, "is read-only"),
        (np.zeros(2, int), TypeError, "must be float32, float64 or bfloat16; got int64"),
        (np.zeros(2, np.float16), TypeError, "must be float32, float64 or bfloat16; got float16"),
        (np.zeros(2, np.dtype(float).newbyteorder()), TypeError, "must be float32, float64 or"),
        ([1.0], TypeError, "must be a NumPy array"),
        (np.float64(1), TypeError, "must be a NumPy array"),
        (SHARED, ValueError, "share memory"),
        (SHARED[3:], ValueError, "share memory"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)), ValueError, "has elements that share"),
    ],
)
def test_a_bad_parameter_is_named(bad, error, message):
    with pytest.raises(error, match=rf"params\['bad'\] {message}"):
        fastgd.Adam({"good": SHARED, "bad": bad})


@pytest.mark.parametrize("params", [[], {}, 1.0, None])
def test_params_must_hold_arrays(params):
    with pytest.raises((TypeError, ValueError), match="params"):
        fastgd.Adam(params)


@pytest.mark.parametrize(
    ("container", "grads", "message"),
    [
        (dict, {"w": np.ones(2), "b": np.ones(4)}, r"grads\['b'\] has shape \(4,\), but params\['b'\] has"),
        (dict, {"w": np.ones(2), "b": np.ones((3, 1))}, r"grads\['b'\] has shape \(3, 1\)"),
        (dict, {"w": np.ones(2), "b": 1.0}, r"grads\['b'\] has shape \(\)"),
        (dict, {"w": np.ones(2), "b": np.ones(3, complex)}, r"grads\['b'\] must hold real numbers"),
        (dict, {"w": np.ones(2), "b": np.ones(3, "M8[s]")}, r"grads\['b'\] must hold real numbers"),
        (dict, {"w": np.ones(2), "b": [[1], [1, 2]]}, r"grads\['b'\] is not an array"),
        (dict, {"w": np.ones(2)}, r"lacks the keys \['b'\]"),
        (dict, defaultdict(lambda: None, w=np.ones(2)), r"lacks the keys \['b'\]"),
        (dict, {"w": np.ones(2), "b": None, "c": None}, r"params lacks: \['c'\]"),
        (dict, [np.ones(2), np.ones(3)], "must be a dict"),
        (list, [np.ones(2)], "grads has 1 entries, but params has 2"),
        (list, [np.ones(2), np.ones(2)], r"grads\[1\] has shape"),
        (list, np.ones(2), "must be a list"),
        (list, None, "must be a list"),
    ],
)
def test_a_bad_gradient_is_named_before_anything_changes(container, grads, message):
    params = {"w": np.zeros(2), "b": np.zeros(3)}
    optimizer = fastgd.Adam(params if container is dict else params.values())
    before = optimizer.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        optimizer.step(grads)
    assert not params["w"].any()
    np.testing.assert_equal(optimizer.state_dict(), before)


@pytest.mark.parametrize("size", [35, 40_003])
def test_non_finite_entries_reach_neither_parameter_nor_state(rule, dtype, isa, size, rng):
    params = {"w": rng.normal(size=9).astype(dtype), "b": rng.normal(size=size).astype(dtype)}
    clean_params = {key: p.copy() for key, p in params.items()}
    grads = {key: rng.normal(size=p.shape).astype(dtype) for key, p in params.items()}
    optimizer, clean = rule(params), rule(clean_params)
    optimizer.step(grads)
    clean.step(grads)

    def arrays(of):
        return [of.params["b"].copy(), *list(of.state_dict()["state"][1].values())[2:]]

    before, spoilt, places = arrays(optimizer), grads["b"].copy(), [0, size // 2, size - 1]
    spoilt[places] = np.nan, np.inf, -np.inf
    with pytest.raises(
        FloatingPointError, match=r"of params\['b'\] has.*\(3 in all\).*applied to all the others"
    ):
        optimizer.step({**grads, "b": spoilt})
    clean.step(grads)
    for now, old, expected in zip(arrays(optimizer), before, arrays(clean), strict=True):
        expected[places] = old[places]
        np.testing.assert_array_equal(now, expected)
    np.testing.assert_array_equal(params["w"], clean_params["w"])

    optimizer.step(grads)
    assert np.isfinite(params["b"]).all() and (params["b"][places] != before[0][places]).all()


@pytest.mark.parametrize(
    ("clip_norm", "grad"), [(1, [1, np.nan]), (1, [np.inf, 1]), (None, [np.nan, np.nan])]
)
def test_a_step_with_nothing_to_apply_does_not_count(rule, clip_norm, grad):
    params = [np.ones(2), np.ones(2, np.float32)]
    optimizer = rule(params, clip_norm=clip_norm)
    before = optimizer.state_dict()
    with pytest.raises(FloatingPointError, match=r"of params\[1\] has.*Nothing was applied"):
        optimizer.step([np.ones(2) if clip_norm else None, grad])
    assert (np.concatenate(params) == 1).all()
    np.testing.assert_equal(optimizer.state_dict(), before)


@pytest.mark.parametrize("grad", [np.float32([1e30]), np.float64([1e300])])
def test_a_gradient_that_would_overflow_the_state_is_refused(grad):
    p = np.zeros(1, np.float32)
    optimizer = fastgd.Adam(p, lr=1)
    with pytest.raises(FloatingPointError, match="overflowing"):
        optimizer.step(grad)
    optimizer.step([1])
    assert p[0] == pytest.approx(-1)


def test_an_infinite_parameter_stays_infinite():
    p = np.array([-np.inf, 0])
    fastgd.Adam(p, lr=1).step(np.array([0.0, 1]))
    assert p.tolist() == pytest.approx([-np.inf, -1])


@pytest.mark.parametrize("part", [..., np.s_[10:], np.s_[::2]])
def test_memory_that_an_optimizer_steps_cannot_be_resized(part):
    whole = np.zeros(100_000)
    optimizer = fastgd.SGD(whole if part is ... else whole[part], lr=1)
    with pytest.raises(ValueError, match="cannot resize"):
        whole.resize(10, refcheck=False)
    optimizer.step(np.ones_like(whole[part]))
    assert (whole[part] == -1).all()
    del optimizer
    whole.resize(10, refcheck=False)


@pytest.mark.parametrize(
    "change",
    [lambda p: p.resize(50, 2000, refcheck=False), lambda p: p.__setstate__(np.zeros(3).__reduce__()[2])],
)
@pytest.mark.parametrize("grad", [np.ones(100_000), fastgd.Rows([99_999], [1.0])])
def test_a_parameter_that_was_rebuilt_in_place_is_named(change, grad):
    params = {"a": np.zeros(2), "b": np.zeros(100_000)}
    optimizer = fastgd.Adam(params)
    change(params["b"])
    with pytest.raises(ValueError, match=r"params\['b'\] was changed in place"):
        optimizer.step({"a": np.ones(2), "b": grad})
    assert not params["a"].any()


def test_misuse_raises_instead_of_crashing():
    with pytest.raises(RuntimeError, match="no parameters"):
        fastgd.Adam.__new__(fastgd.Adam).step([])
    optimizer = fastgd.Adam(p := np.zeros(2))
    with pytest.raises(RuntimeError, match="already has its parameters"):
        optimizer.__init__(np.zeros(3))
    optimizer.lr = lambda t: optimizer.step(np.ones(2))
    with pytest.raises(RuntimeError, match="inside step"):
        optimizer.step(np.ones(2))
    assert not p.any()


@pytest.mark.huge
@pytest.mark.skipif(sys.platform != "linux", reason="maps memory with Linux's calls")
def test_the_last_of_over_2_to_the_31_elements_counts():
    """The first 2^31 elements are one small block mapped many times; their gradient is never written."""
    block, repeated, size = 2**22, 4 * 2**31, 2**31 + 1001
    no_reserve, fixed = 0x4000, 0x10
    p, g = (
        np.frombuffer(mmap.mmap(-1, 4 * size, mmap.MAP_PRIVATE | no_reserve), np.float32) for _ in range(2)
    )
    remap = ctypes.CDLL(None).mmap
    remap.restype = ctypes.c_void_p
    remap.argtypes = [
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_long,
    ]
    with tempfile.TemporaryFile() as file:
        file.truncate(block)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE | fixed
        for address in range(p.ctypes.data, p.ctypes.data + repeated, block):
            assert remap(address, block, access, flags, file.fileno(), 0) == address
    g[2**31], g[-1] = 3, 4
    fastgd.SGD(p, lr=1, clip_norm=1).step(g)
    assert [p[2**31], p[-1]] == pytest.approx([-0.6, -0.8])
    assert np.count_nonzero(p[-(2**21) :]) == 2
