"""Row-sparse gradients."""

import copy
import doctest
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import fastgd
from fastgd import Rows, reference


def random_rows(rng, shape, n, dtype=np.float64):
    """Positive, so that no sum is near zero, where an adaptive step's sign would hang on rounding."""
    return Rows(rng.integers(shape[0], size=n), rng.uniform(1, 2, (n, *shape[1:])).astype(dtype))


def arrays_of(optimizer):
    state = optimizer.state_dict()["state"][0]
    return [optimizer.params.copy(), *(state[name] for name in list(state)[2:])]


@pytest.mark.parametrize("clip_norm", [None, 100.0])
def test_rows_of_every_width_follow_the_reference(rule, dtype, isa, clip_norm, rng):
    shapes = [(9,), (9, 0), *((9, width) for width in (1, 3, 8, 16, 17, 65)), (9, 2, 5), (4, 1100)]
    params = [rng.uniform(0, 1, shape).astype(dtype) for shape in [*shapes, (7,)]]
    expected, settings = (
        copy.deepcopy(params),
        {"clip_norm": clip_norm, "lr": fastgd.schedules.linear(0.01, 9)},
    )
    ours, theirs = rule(params, **settings), rule(expected, reference, **settings)
    for _ in range(4):
        grads = [*(random_rows(rng, shape, 6, dtype) for shape in shapes), np.ones(7, dtype)]
        ours.step(grads)
        theirs.step(grads)
    for param, of_reference in zip(params, expected, strict=True):
        np.testing.assert_allclose(param, of_reference, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("state_dtype", [None, "bfloat16"])
def test_all_the_rows_in_any_order_are_a_dense_step(rule, isa, state_dtype, rng):
    grad, order = rng.normal(size=(30, 21)).astype(np.float32), rng.permutation(30)
    sparse, dense = (rule(np.ones((30, 21), np.float32), state_dtype=state_dtype) for _ in range(2))
    for _ in range(3):
        sparse.step(Rows(order, grad[order]))
        dense.step(grad)
    np.testing.assert_equal(arrays_of(sparse), arrays_of(dense))


def test_a_repeated_row_is_summed_first_and_the_others_stay(rule, dtype, isa):
    twice, once = (rule(np.ones((5, 2), dtype), clip_norm=1) for _ in range(2))
    for optimizer in (twice, once):
        optimizer.step(np.ones((5, 2)))
    before = arrays_of(twice)
    twice.step(Rows([3, 3], [[1, 1], [2, 2]]))
    once.step(Rows([3], [[3, 3]]))
    np.testing.assert_equal(arrays_of(twice), arrays_of(once))
    assert (twice.params[3] != before[0][3]).all()
    np.testing.assert_equal(
        [np.delete(a, 3, 0) for a in arrays_of(twice)], [np.delete(a, 3, 0) for a in before]
    )


@pytest.mark.parametrize("empty", [Rows([], []), Rows(np.empty(0, int), np.empty((0, 2)))])
@pytest.mark.parametrize("clip_norm", [None, 1])
def test_no_rows_move_nothing(rule, isa, empty, clip_norm):
    optimizer = rule(np.ones((5, 2)), clip_norm=clip_norm)
    optimizer.step(np.ones((5, 2)))
    before = arrays_of(optimizer)
    optimizer.step(empty)
    np.testing.assert_equal(arrays_of(optimizer), before)
    assert optimizer.step_count == 2


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda a: a[::2],
        lambda a: a[::-1, :, 1:],
        lambda a: a.transpose(0, 2, 1),
        np.transpose,
    ],
)
def test_any_layout_of_table_index_and_values_gives_the_bits_of_a_plain_one(view, rng):
    table = view(rng.normal(size=(8, 3, 4)))
    plain = fastgd.Adam(table.copy())
    index = rng.integers(len(table), size=(2, 3))
    values = rng.normal(size=index.shape + table.shape[1:]).astype(np.float32)
    ours = fastgd.Adam(table)
    for odd in [
        Rows(index, values),
        Rows(index.tolist(), values.tolist()),
        Rows(np.asfortranarray(index, np.uint8), np.asfortranarray(values)),
        Rows(index.astype(">i4"), values.astype(">f8")),
    ]:
        ours.step(odd)
        plain.step(Rows(index.ravel(), values.reshape(6, *table.shape[1:]).astype(float)))
    np.testing.assert_equal(arrays_of(ours), arrays_of(plain))


def test_values_may_be_rows_of_the_table():
    table = np.arange(40.0)
    fastgd.SGD(table, lr=1).step(Rows(np.arange(40)[::-1], table))
    np.testing.assert_array_equal(table, np.arange(40) - np.arange(40)[::-1])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Rows([0, 4], np.ones((2, 2))), "index 4, which is out of range for 4 rows"),
        (Rows([0, -1], np.ones((2, 2))), "index -1, which is out of range"),
        (Rows(np.uint64([2**63 + 1]), np.ones((1, 2))), f"index {2**63 + 1}, which"),
        (Rows([0.0], np.ones((1, 2))), "must hold integers; got float64"),
        (Rows([True] * 4, np.ones((4, 2))), "must hold integers; got bool"),
        (Rows([0, 1], np.ones((3, 2))), r"have shape \(3, 2\), but those rows"),
        (Rows([0, 1], np.ones(2)), r"have shape \(2,\), but those rows"),
        (Rows([], np.ones((1, 2))), r"have shape \(1, 2\), but those rows"),
        (Rows([0], [[1j, 0]]), "must hold real numbers"),
    ],
)
def test_bad_rows_are_named_before_anything_changes(bad, message):
    params = {"bias": np.zeros(2), "table": np.zeros((4, 2))}
    optimizer = fastgd.Adam(params)
    before = optimizer.state_dict()
    with pytest.raises((TypeError, ValueError), match=rf"grads\['table'\].*{message}"):
        optimizer.step({"bias": np.ones(2), "table": bad})
    assert not params["bias"].any() and not params["table"].any()
    np.testing.assert_equal(optimizer.state_dict(), before)


def test_a_single_number_has_no_rows():
    with pytest.raises(ValueError, match="has no rows"):
        fastgd.SGD(np.zeros(())).step(Rows([0], [1]))


def test_entries_whose_sum_is_not_finite_reach_nothing(rule, isa):
    table = np.zeros((4, 2), np.float32)
    grad = Rows([1, 2, 1, 2], np.float32([[1, np.nan], [3e38, 1], [1, 1], [3e38, 1]]))
    with pytest.raises(FloatingPointError, match="Nothing was applied"):
        rule(table, clip_norm=1).step(grad)
    optimizer = rule(table)
    with pytest.raises(FloatingPointError, match=r"\(2 in all\)"):
        optimizer.step(grad)
    for array in arrays_of(optimizer):
        assert array[1, 1] == array[2, 0] == array[0, 0] not in (array[1, 0], array[2, 1])


@pytest.mark.parametrize("table_type", [np.float32, ml_dtypes.bfloat16])
def test_threads_and_checkpoints_change_no_bit(table_type):
    def run(n_threads, resume):
        rng = np.random.default_rng(0)
        optimizer = fastgd.AdamW(np.ones((5000, 37), table_type), clip_norm=1, n_threads=n_threads)
        for _ in range(3):
            optimizer = resume(optimizer)
            optimizer.step(random_rows(rng, (5000, 37), 3000, table_type))
        return [array.tobytes() for array in arrays_of(optimizer)]

    assert run(1, lambda same: same) == run(2, copy.deepcopy) == run(7, copy.deepcopy)


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda a: a[:, ::2]])
def test_a_step_makes_nothing_of_the_tables_size(view):
    table = view(np.zeros((1000, 1000), np.float32))
    optimizer, grad = fastgd.Adam(table, clip_norm=1), Rows([999], np.ones((1, table.shape[1])))
    tracemalloc.start()
    optimizer.step(grad)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 and table[999].all()


@pytest.mark.huge
def test_a_row_past_2_to_the_31_elements():
    table = np.zeros((2**21 + 1, 1024), ml_dtypes.bfloat16)
    fastgd.SGD(table, lr=1).step(Rows(np.int32([2**21]), np.ones((1, 1024))))
    assert (table[-1] == -1).all() and not table[0].any()


def test_docstring_example():
    failed, attempted = doctest.testmod(fastgd.optimizers.rows)
    assert attempted and not failed
