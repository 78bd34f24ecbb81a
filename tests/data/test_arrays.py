import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastgd.data import Schema, open_source

X = np.arange(24.0).reshape(6, 4) % 5
Y = np.array([0.0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("dtype", "?bBhHiIqQfd")
def test_readable_arrays_are_not_copied(dtype):
    matrix = np.asfortranarray(X.astype(dtype))[::-1, ::2]
    matrix.flags.writeable = False
    vector = Y.astype(dtype)
    block = open_source(matrix, vector, vector, vector).block
    assert block.dense is matrix
    assert block.y is block.weight is block.offset is vector


@pytest.mark.parametrize(
    "matrix",
    [
        X.tolist(),
        *(X.astype(dtype) for dtype in (object, ">f8", ">i4", np.float16, np.longdouble)),
        np.ma.masked_array(X),
    ],
)
def test_other_arrays_become_readable(matrix):
    dense = open_source(matrix, Y).block.dense
    assert type(dense) is np.ndarray and dense.flags.aligned
    assert dense.dtype.isnative and dense.dtype.char in "ifd"
    np.testing.assert_array_equal(dense, X)


def spoilt(vector, value):
    return [*vector[:2], value, *vector[3:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], Y), "Reshape your data"),
        (("claims.parquet", "y"), "scan_parquet"),
        ((X[None], Y), "3D array"),
        ((X + 1j, Y), "Complex data not supported"),
        ((X.astype(str), Y), "pass a data frame"),
        ((np.ma.masked_equal(X, 4), Y), "masked .* 'x0', first at row 1"),
        ((X[:0], Y[:0]), r"0 sample\(s\)"),
        ((X[:, :0], Y), r"0 feature\(s\) \(shape=\(6, 0\)\) while a minimum of 1 is required."),
        ((X, None), "requires y to be passed, but the target y is None"),
        ((X, Y[:5]), "X has 6 rows, but y has length 5"),
        ((X, X), "y should be a 1d array"),
        ((X, "price"), "not a table"),
        ((X, list("abcabc")), "y must hold numbers"),
        ((X, spoilt(Y, np.nan)), "y contains a null.* row 2"),
        ((X, spoilt(Y, None)), "y contains a null.* row 2"),
        ((X, Y, spoilt(Y, -1)), "Negative values in sample_weight.* row 2"),
        ((X, Y, Y[:2]), "sample_weight has length 2"),
        ((X, Y, None, spoilt(Y, np.inf)), "offset contains infinity.* row 2"),
        ((X, Y, None, None, spoilt("abcabc", None)), "clusters contains .*null.* row 2"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        open_source(*arguments)


def test_column_vector_and_scalar():
    with pytest.warns(DataConversionWarning, match="column-vector"):
        block = open_source(X, Y[:, None], 2).block
    np.testing.assert_array_equal(block.y, Y)
    np.testing.assert_array_equal(block.weight, np.full(6, 2))


def test_width_must_match_the_schema():
    with pytest.raises(ValueError, match="X has 3 features, but fastgd is expecting 4"):
        open_source(X[:, :3], schema=open_source(X, Y).schema)


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_first_non_finite_value_is_named(container, value, word):
    open_source(container(X), Y).raise_if_not_finite()
    matrix = X.copy()
    matrix[3, 2] = matrix[4, 0] = value
    source = open_source(container(matrix), Y)
    with pytest.raises(ValueError, match=f"{word}.* column 'x2', first at row 3"):
        source.raise_if_not_finite()


def test_search_for_non_finite_values_needs_little_memory():
    source = open_source(np.broadcast_to(np.float32(1), (200_000, 100)), np.zeros(200_000))
    tracemalloc.start()
    source.raise_if_not_finite()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20


@given(st.integers(1, 500), st.integers(1, 600), st.integers(0, 9))
def test_sample_is_spread_and_copies_nothing(total, wanted, seed):
    source = open_source(np.zeros((total, 1)), np.zeros(total))
    sample = source.sample(wanted, seed)
    assert sample.dense is source.block.dense and sample.n_rows == total
    if wanted >= total:
        assert sample.rows is None
        return
    rows = sample.rows
    assert rows.dtype == np.int64 and max(wanted - 8, 0) < len(rows) <= wanted
    assert rows[0] >= 0 and rows[-1] < total and (np.diff(rows) > 0).all()
    assert abs((rows < total / 2).sum() - len(rows) / 2) <= 8


def test_arrays_load_no_frame_library(run_python):
    code = """
        import sys, numpy as np
        from fastgd.data import open_source
        open_source(np.eye(2), ["a", "b"], labels=True)
        print([name for name in ("narwhals", "pyarrow", "dask", "pandas", "sklearn") if name in sys.modules])
    """
    assert run_python(code).strip() == "[]"


@pytest.mark.parametrize(
    "y",
    [
        np.array([True, False, True]),
        np.array([1, -1, 1], np.int8),
        np.array([127, -128, 5], np.int8),
        np.array([2**63 + 1, 2**63, 0], np.uint64),
        np.array([0, 1, 0], ">i4"),
        np.array([300.0, -2, 7], np.float32),
        np.array([1e12, 0, 1]),
        np.array([3, 1, 3], object),
        np.array(["b", "a", "c"]),
        np.array(["b", "a", "b"], object),
        np.array([b"b", b"a", b"b"]),
        np.array(["2020-02-01", "2020-01-01", "2020-02-01"], "M8[D]"),
    ],
    ids=str,
)
def test_labels_become_indices(y):
    source = open_source(X[:3], y, labels=True)
    classes, indices = np.unique(y, return_inverse=True)
    np.testing.assert_array_equal(source.block.y, indices)
    assert source.block.y.dtype.kind in "iu" and source.block.y.dtype.isnative
    stored = Schema.from_state(pickle.loads(pickle.dumps(source.schema.to_state())))
    np.testing.assert_array_equal(stored.classes, classes)
    assert stored.classes.dtype == source.schema.classes.dtype
    assert y.dtype == object or stored.classes.dtype == y.dtype
    np.testing.assert_array_equal(open_source(X[:2], y[1:], schema=stored).block.y, indices[1:])


def test_indices_are_not_copied_and_a_late_class_is_found():
    y = np.arange(50_000) % 2 * 2
    y[-1] = 1
    source = open_source(y[:, None], y, labels=True)
    assert source.block.y is y and source.schema.classes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        ([0, 1, 0.5], None, "Unknown label type: continuous.* 0.5 at row 2"),
        ([0, 1, np.nan], None, "NaN.* row 2"),
        ([0, np.inf, 1], None, "infinity.* row 1"),
        (["a", np.nan, "b"], None, "NaN.* row 1"),
        (np.fromiter([[0], [1], [0]], object), None, "one label a row"),
        (["a", None, "b"], None, "null.* row 1"),
        (np.array(["a", 1, "b"], object), None, "mix types"),
        ([1, 1, 1], None, "one class"),
        (["a", "c", "b"], ["a", "b"], "label 'c' at row 1"),
    ],
)
def test_bad_labels(y, classes, message):
    with pytest.raises(ValueError, match=message):
        open_source(X[:3], y, labels=True, classes=classes)


def test_declared_classes():
    source = open_source(X[:2], [7, 7], labels=True, classes=[9, 7, 3])
    assert source.block.y.tolist() == [1, 1]
    with pytest.raises(ValueError, match="not the same as on the first call"):
        open_source(X[:2], [7, 7], schema=source.schema, classes=[3, 7])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_sparse_formats(kind, form, dtype):
    matrix = open_source(getattr(sparse, f"{form}_{kind}")(X.astype(dtype)), Y).block.sparse
    assert matrix.format == "csr" and matrix.dtype.char in "fd"
    np.testing.assert_array_equal(matrix.toarray(), X.astype(dtype))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_csr_is_neither_copied_nor_tidied(index_type):
    indices, indptr = np.array([2, 0, 2], index_type), np.array([0, 3, 3], index_type)
    matrix = sparse.csr_array((np.ones(3), indices, indptr), shape=(2, 3))
    assert open_source(matrix, Y[:2]).block.sparse is matrix
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("form", "field", "position", "value"),
    [
        *((form, "indices", 1, value) for form in ("csr", "csc", "bsr") for value in (-1, 6, 2**30)),
        *((form, "indptr", *change) for form in ("csr", "csc") for change in ((1, 15), (0, 1), (-1, 99))),
        ("coo", "row", 0, 6),
        ("coo", "col", 0, -1),
        ("lil", "rows", 0, [0, 1, 99]),
        ("lil", "data", 0, []),
    ],
)
def test_broken_sparse_structure_is_refused(form, field, position, value):
    matrix = sparse.coo_array(X).asformat(form)
    getattr(matrix, field)[position] = value
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        open_source(matrix, Y)
