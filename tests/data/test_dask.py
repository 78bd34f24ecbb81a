import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse

from fastgd.data import open_source

ROLES = ("count", "weight", "log_years")
X = np.random.default_rng(0).normal(size=(100, 4))
Y = (X[:, 0] > 0).astype(int)
CHUNKS = ((30, 0, 45, 25), (3, 1))


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("y", [Y, Y.tolist(), da.from_array(Y, 17), dd.from_array(Y, chunksize=25)], ids=type)
@pytest.mark.parametrize("known", [True, False])
def test_vectors_are_aligned_to_the_chunks(whole, y, known):
    lazy = da.from_array(X, CHUNKS)
    if not known:
        lazy = lazy[lazy[:, 0] < np.inf]
    source = open_source(lazy, y, 2.0, labels=True)
    assert source.distributed and source.n_rows == 100 and source.schema.classes.tolist() == [0, 1]
    np.testing.assert_array_equal(whole(source), np.column_stack([X, Y, np.full(100, 2)]))


@pytest.mark.parametrize("form", ["csr_array", "csc_matrix", "pydata"])
def test_sparse_chunks(whole, form):
    convert = pytest.importorskip("sparse").COO if form == "pydata" else getattr(sparse, form)
    source = open_source(da.from_array(X, (30, 4)).map_blocks(convert), np.arange(100))
    np.testing.assert_array_equal(whole(source)[:, :-1], X)
    sample = source.sample(20, 0)
    np.testing.assert_array_equal(sample.sparse.toarray(), X[sample.y])


@pytest.mark.parametrize("vectors", ["names", "series", "arrays", "memory", "repartitioned"])
def test_frames_with_empty_partitions_and_unknown_categories(claims, whole, vectors):
    lazy = dd.from_pandas(claims, npartitions=20).astype({"region": "category"})
    lazy, claims = lazy[lazy["region"] != "north"], claims[claims["region"] != "north"]
    pick = {
        "series": lambda name: lazy[name],
        "arrays": lambda name: lazy[name].to_dask_array(),
        "memory": lambda name: claims[name],
        "repartitioned": lambda name: lazy[name].repartition(npartitions=3),
    }.get(vectors)
    arguments = (lazy.drop(columns=list(ROLES)), *map(pick, ROLES)) if pick else (lazy, *ROLES)
    source, expected = open_source(*arguments, reference="all"), open_source(claims, *ROLES, reference="all")
    assert source.schema.names() == expected.schema.names() and source.n_rows == len(claims)
    np.testing.assert_array_equal(whole(source), whole(expected))


def test_series_stays_with_its_rows_through_parquet_and_a_shuffle(claims, tmp_path, whole):
    dd.from_pandas(claims.assign(y=2 * claims["power"]), npartitions=12).to_parquet(tmp_path)
    for lazy in (dd.read_parquet(tmp_path), dd.read_parquet(tmp_path).shuffle("broker")):
        source = open_source(lazy[["power", "age", "weight", "count", "fuel"]], lazy["y"])
        for _ in range(2):
            rows = whole(source)
            assert len(rows) == 3000
            np.testing.assert_array_equal(2 * rows[:, 0], rows[:, -1])


def test_sum_is_a_fixed_tree_with_one_call_a_block():
    source = open_source(da.from_array(X, (5, 4)), da.arange(100, chunks=5))
    assert source.reduce(lambda block: [block.y[0]]) == list(range(0, 100, 5))
    assert len({source.reduce(lambda block: block.dense.sum()) for _ in range(3)}) == 1


def test_sample_is_bounded_and_in_proportion():
    sample = open_source(da.from_array(X, CHUNKS), np.arange(100)).sample(20, 0)
    assert np.histogram(sample.y, [0, 30, 75, 100])[0].tolist() == [6, 9, 5]
    np.testing.assert_array_equal(sample.dense, X[sample.y])


def test_map_is_lazy(claims):
    array_schema, frame_schema = (
        open_source(X, Y).schema,
        open_source(claims[["power", "fuel"]], claims["age"]).schema,
    )
    lazy = dd.from_pandas(claims, npartitions=20)
    with dask.config.set(scheduler=refuse_to_compute):
        doubled = open_source(da.from_array(X, CHUNKS), schema=array_schema).map(
            lambda block: 2 * block.dense
        )
        source = open_source(lazy[lazy["region"] == "west"], schema=frame_schema)
        fuel = source.map(lambda block: np.array(["diesel", "electric", "petrol"])[block.codes[:, 0]])
    assert doubled.shape == X.shape and fuel.dtype == "U8"
    np.testing.assert_array_equal(doubled.compute(), 2 * X)
    np.testing.assert_array_equal(fuel.compute(), claims["fuel"][claims["region"] == "west"])


def test_data_that_change_between_passes():
    calls = itertools.count()
    source = open_source(da.from_array(X, (50, 4)).map_blocks(lambda chunk: chunk + next(calls), meta=X), Y)
    source.sample(10, 0)
    with pytest.raises(ValueError, match="Partition 0 changed between passes"):
        source.reduce(lambda block: 0)


def test_errors_name_the_cause(claims):
    matrix = X.copy()
    matrix[[40, 90], 1] = np.nan
    source = open_source(da.from_array(matrix, CHUNKS), Y)
    with pytest.raises(ValueError, match="column 'x1', first at row 10 of partition 2"):
        source.raise_if_not_finite()
    for iterate in (source.blocks, lambda: source.shuffled(0)):
        with pytest.raises(ValueError, match="'auto', 'newton', 'lbfgs' and 'gd'"):
            iterate()
    frame = dd.from_pandas(claims, npartitions=2)
    for arguments, message in [
        ((da.from_array(X), da.from_array(Y[1:])), "y has length 99"),
        ((da.from_array(Y), Y), "Reshape your data"),
        ((frame["age"], Y), "Reshape your data"),
        ((da.from_array(X), "price"), "not a table"),
        ((da.from_array(X), Y, da.ones(2).sum()), "lazy scalar"),
        ((frame, "price"), "y names the column 'price'"),
        ((frame[frame["age"] < 0], "count"), r"0 sample\(s\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            open_source(*arguments)


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_vectors_that_are_shuffled_apart_are_refused(claims, whole, method):
    frame = dd.from_pandas(claims.assign(y=2 * claims["power"]), npartitions=4)
    lazy = frame.shuffle("broker", shuffle_method=method)
    if method == "disk":  # which delivers rows in the order that they arrive
        for arguments in [(lazy[["power"]].values, lazy["y"].values), (lazy[["power"]], claims["age"])]:
            with pytest.raises(ValueError, match=r"shuffle.*persist"):
                open_source(*arguments)
        lazy = lazy.persist()
    rows = whole(open_source(lazy[["power"]].values, lazy["y"].values))
    np.testing.assert_array_equal(2 * rows[:, 0], rows[:, 1])


@pytest.mark.parametrize("known", [True, False])
def test_series_with_as_many_partitions_of_other_lengths(claims, whole, known):
    frame = dd.from_pandas(claims, npartitions=3)
    X, y = frame[["age"]], frame["count"].repartition(divisions=[0, 5, 2000, 2999])
    source = open_source(*((X, y) if known else (X.clear_divisions(), y.clear_divisions())))
    np.testing.assert_array_equal(whole(source), claims[["age", "count"]])
