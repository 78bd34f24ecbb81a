import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastgd.data import Schema, open_source


def chunked(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:1], table[:0], table[1:]])


LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Arrow": chunked,
    "Arrow batch": pa.record_batch,
}
COLUMNS = {
    "city": ["Rome", "Oslo", "Lima", "Oslo"],
    "size": [1.5, 2.5, 3.5, 4.5],
    "kind": ["b", "a", "a", "b"],
    "rooms": [1, 2, 3, 4],
    "lift": [True, False, True, True],
    "fee": [Decimal("0.25"), Decimal("1.50"), Decimal("2.00"), Decimal("0.00")],
}
Y = np.arange(4.0)


@pytest.fixture(params=LIBRARIES)
def frame(request):
    return LIBRARIES[request.param]


@pytest.mark.parametrize(
    ("reference", "dropped"),
    [("none", []), ("all", ["city[Lima]", "kind[a]"]), ("all_but_first", ["kind[a]"])],
)
def test_design_is_the_one_hot_matrix(frame, design, reference, dropped):
    expected = {}
    for name, values in COLUMNS.items():
        if isinstance(values[0], str):
            expected |= {f"{name}[{level}]": np.equal(values, level) for level in sorted(set(values))}
        else:
            expected[name] = values
    expected = pd.DataFrame(expected).drop(columns=dropped)
    source = open_source(frame(COLUMNS), Y, reference=reference)
    schema = Schema.from_state(json.loads(json.dumps(source.schema.to_state())))
    assert schema.feature_names == tuple(COLUMNS) and schema.n_dense == 4
    assert np.array(schema.names())[schema.order].tolist() == list(expected)
    np.testing.assert_array_equal(design(source.block, schema)[:, schema.order], expected.astype(float))


def test_vectors_by_name_or_as_series(frame):
    table = frame(COLUMNS)
    for pick in (str, table.__getitem__):
        source = open_source(table, *map(pick, ("kind", "rooms", "fee", "city")), labels=True)
        block = source.block
        assert source.schema.classes.tolist() == ["a", "b"] and block.y.tolist() == [1, 0, 0, 1]
        assert block.weight.tolist() == COLUMNS["rooms"] and block.offset.tolist() == COLUMNS["fee"]
        assert pd.factorize(block.clusters)[0].tolist() == [0, 1, 2, 1]
    assert open_source(table, "size", "rooms").schema.feature_names == ("city", "kind", "lift", "fee")
    with pytest.raises(ValueError, match="y names the column 'price'"):
        open_source(table, "price")
    with pytest.raises(ValueError, match=r"y \(column 'city'\) must hold numbers"):
        open_source(table, "city")


def test_columns_and_levels_are_matched_by_name(frame, whole):
    trained = open_source(pd.DataFrame(COLUMNS), Y, reference="all")
    later = {name: values[:0:-1] for name, values in reversed(COLUMNS.items())}
    later["extra"] = [datetime.date(2020, 1, 1)] * 3
    np.testing.assert_array_equal(
        whole(open_source(frame(later), schema=trained.schema)), whole(trained)[:0:-1, :-1]
    )
    del later["size"]
    with pytest.raises(ValueError, match="now missing:\n- size"):
        open_source(frame(later), schema=trained.schema)


def test_unseen_level(frame):
    later = frame(COLUMNS | {"city": ["Rome", "Oslo", "Bern", "Oslo"]})
    schema = open_source(frame(COLUMNS), Y).schema
    assert open_source(later, schema=schema).block.codes[:, 0].tolist() == [2, 1, -1, 1]
    schema = open_source(frame(COLUMNS), Y, reference="all").schema
    with pytest.raises(ValueError, match="column 'city' has the level 'Bern' at row 2"):
        open_source(later, schema=schema)


@pytest.mark.parametrize(("name", "values"), [("city", [1, 2, 3, 4]), ("size", list("abab"))])
def test_column_that_changed_its_type(frame, name, values):
    with pytest.raises(ValueError, match=f"column '{name}'"):
        open_source(frame(COLUMNS | {name: values}), schema=open_source(frame(COLUMNS), Y).schema)


@pytest.mark.parametrize("name", COLUMNS)
def test_null_is_named(frame, name):
    table = frame(COLUMNS | {name: [*COLUMNS[name][:2], None, None]})
    with pytest.raises(ValueError, match=f"(?=.*null)(?=.*column '{name}').*row 2"):
        open_source(table, Y).raise_if_not_finite()
    with pytest.raises(ValueError, match=f"column '{name}'.*null.*row 2"):
        open_source(table, name, labels=True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([datetime.datetime(2020, 1, 1)] * 30, "Cannot fit on column 'odd'.* Convert"),
        ([datetime.date(2020, 1, 1)] * 30, "Cannot fit on column 'odd'.* Convert"),
        ([[1, 2]] * 30, "Cannot fit on column 'odd'.* Convert"),
        (["1.5", "2,000", "n/a"] * 10, "'odd' is text that holds numbers"),
        ([f"user{i}" for i in range(30)], "'odd' is text with a different value in nearly every row"),
    ],
)
def test_unusable_column(frame, values, message):
    with pytest.raises(ValueError, match=message):
        open_source(frame({"odd": values}), np.zeros(30))


@pytest.mark.parametrize(
    "categorical",
    [
        lambda values: pd.DataFrame({"zip": pd.Categorical(values)}),
        lambda values: pl.DataFrame({"zip": pl.Series(values, dtype=pl.Categorical)}),
        lambda values: chunked({"zip": pa.array(values).dictionary_encode()}),
        lambda values: pa.table(
            {"zip": pa.chunked_array([[v] for v in values], pa.dictionary(pa.int8(), pa.string()))}
        ),
    ],
)
def test_a_categorical_type_says_that_it_is_meant(categorical):
    source = open_source(categorical([str(i) for i in range(129, 99, -1)]), np.zeros(30))
    assert source.schema.names() == [f"zip[{i}]" for i in range(100, 130)]
    assert source.block.dense is None and source.block.codes[:, 0].tolist() == list(range(29, -1, -1))
    with pytest.raises(ValueError, match=r"'zip' contains a null.* row 1"):
        open_source(categorical(["a", None]), np.zeros(2))


def test_null_inside_an_arrow_dictionary():
    table = pa.table({"c": pa.array(["a", None]).dictionary_encode(null_encoding="encode")})
    with pytest.raises(ValueError, match=r"'c' contains a null.* row 1"):
        open_source(table, np.zeros(2))


def test_declared_order_is_kept():
    order, values = ["low", "unused", "mid", "high"], ["high", "low", "mid", "low"]
    tables = [
        pd.DataFrame({"c": pd.Categorical(values, order)}),
        pl.DataFrame({"c": pl.Series(values, dtype=pl.Enum(order))}),
        pa.table({"c": pd.Categorical(values, order, ordered=True)}),
    ]
    for table in tables:
        source = open_source(table, Y, reference="all")
        assert source.schema.names() == ["c[mid]", "c[high]"]
        assert source.block.codes[:, 0].tolist() == [1, -1, 0, -1]
        assert open_source(table, Y, keep_declared=True).schema.levels == {0: tuple(order)}


def test_levels_that_are_not_text():
    table = pd.DataFrame({"month": pd.Categorical([3, 1, 3, 12]), "band": pd.cut(Y, [-1, 1, 5])})
    source = open_source(table, Y)
    schema = Schema.from_state(json.loads(json.dumps(source.schema.to_state())))
    assert schema.names() == ["month[1]", "month[3]", "month[12]", "band[(-1, 1]]", "band[(1, 5]]"]
    later = open_source(table.astype({"month": int}), schema=schema)
    np.testing.assert_array_equal(later.block.codes, source.block.codes)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_numeric_columns_are_not_copied(library):
    table = library({"a": np.ones(4, np.float32), "b": np.ones(4, np.int16)})
    for name, column in zip("ab", open_source(table, Y).block.dense, strict=True):
        assert np.shares_memory(column, table[name].to_numpy())


@pytest.mark.parametrize("one_matrix", [True, False])
def test_a_large_uniform_pandas_frame_is_not_copied(one_matrix):
    matrix = np.arange(30_000.0).reshape(-1, 3)
    table = pd.DataFrame(matrix) if one_matrix else pd.DataFrame(dict(enumerate(matrix.T)), copy=False)
    dense = open_source(table, matrix[:, 0]).block.dense
    assert all(np.shares_memory(column, table[j]) for j, column in enumerate(dense))
    np.testing.assert_array_equal(np.column_stack(dense), matrix)


def test_rarer_types(whole):
    half = np.ones(2, np.float16)
    text = pa.array(["b", "a"], pa.string_view())
    tables = [
        pd.DataFrame({"x": half, "c": pd.array(["b", "a"], "string[python]")}),
        pl.DataFrame({"x": pl.Series([1, 1], dtype=pl.Int128), "c": ["b", "a"]}),
        pa.table({"x": half, "c": text}),
        pa.table(pl.DataFrame({"x": half, "c": pl.Series(["b", "a"], dtype=pl.Categorical)})),
    ]
    for table in tables:
        assert whole(open_source(table, [5, 6])).tolist() == [[1, 0, 1, 5], [1, 1, 0, 6]]


def test_tables_and_arrays_are_matched_by_position_with_a_warning():
    matrix = np.eye(4)
    table = pd.DataFrame(matrix, columns=list("abcd"))
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        open_source(matrix, schema=open_source(table, Y).schema)
    with pytest.warns(UserWarning, match="X has feature names"):
        open_source(table, schema=open_source(matrix, Y).schema)
    assert open_source(pd.DataFrame(matrix), Y).schema.feature_names is None
    schema = open_source(pd.DataFrame({0: list("abab")}), Y).schema
    with pytest.raises(ValueError, match="another type"):
        open_source(matrix[:, :1], schema=schema)


@pytest.mark.parametrize(
    ("table", "error", "message"),
    [
        (pl.LazyFrame({"a": Y}), TypeError, "Collect it"),
        (pd.DataFrame(np.ones((4, 2)), columns=["a", "a"]), ValueError, "'a'"),
        (pd.DataFrame({"a": pd.arrays.SparseArray(Y, fill_value=0)}), ValueError, "to_coo"),
        (pd.DataFrame({"a": [1, "b", 2, "c"]}), ValueError, "Cannot fit on column 'a'"),
        (pd.DataFrame({"a": Y + 1j}), ValueError, "column 'a'"),
        (pd.Series(Y), ValueError, "Reshape your data"),
    ],
)
def test_unusable_table(table, error, message):
    with pytest.raises(error, match=message):
        open_source(table, Y)


def test_no_rows(frame):
    with pytest.raises(ValueError, match=r"0 sample\(s\)"):
        open_source(frame(COLUMNS)[:0], "size")
