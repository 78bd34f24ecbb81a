import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastgd import LogisticRegression
from fastgd.data import open_source, scan_parquet, streaming, table_file

ROLES = ("count", "weight", "log_years")


pytestmark = pytest.mark.usefixtures("streamed")


@pytest.fixture
def folder(claims, tmp_path):
    for index in range(3):
        claims[1000 * index : 1000 * (index + 1)].to_parquet(
            tmp_path / f"{index}.parquet", row_group_size=700
        )
    return tmp_path


def rewrite(path, change):
    change(pd.read_parquet(path)).to_parquet(path)


def test_every_way_to_name_the_files(claims, folder, whole):
    (folder / "_SUCCESS").touch()
    (folder / ".0.parquet.crc").write_text("checksum")
    expected = open_source(claims, *ROLES, reference="all")
    files = sorted(folder.glob("*.parquet"))
    for path in (folder, str(folder / "*"), folder / "**/*.parquet", files, folder.as_uri()):
        source = open_source(scan_parquet(path), *ROLES, reference="all")
        assert source.n_rows == 3000 and source.block is None and not source.distributed
        assert source.schema.to_state() == expected.schema.to_state()
        np.testing.assert_array_equal(whole(source), whole(expected))
    assert open_source(scan_parquet(files[1]), "count").n_rows == 1000
    for nothing in ("absent", "*.pq"):
        with pytest.raises(FileNotFoundError, match="no Parquet files"):
            scan_parquet(folder / nothing)


def test_differences_between_writers_change_nothing(claims, tmp_path, whole):
    duckdb = pytest.importorskip("duckdb")
    a, b, c, d, e = (claims[start : start + 600] for start in range(0, 3000, 600))
    a.set_axis(np.arange(600) ** 2).astype({"fuel": "category"}).to_parquet(tmp_path / "a.parquet")
    pl.from_pandas(b).cast({"age": pl.Int32, "region": pl.Categorical}).write_parquet(tmp_path / "b.parquet")
    with duckdb.connect() as connection:
        connection.from_df(c).write_parquet(str(tmp_path / "c.parquet"))
    pq.write_table(pa.table(d[d.columns[::-1]]), tmp_path / "d.parquet", use_dictionary=False)
    e.set_axis(pd.Index(np.arange(600) ** 2, name="id")).astype({"age": float}).to_parquet(
        tmp_path / "e.parquet"
    )
    claims[:0].astype(object).to_parquet(tmp_path / "empty.parquet")
    source = open_source(scan_parquet(tmp_path), *ROLES)
    np.testing.assert_array_equal(whole(source), whole(open_source(claims, *ROLES)))


def test_declared_order_survives_the_file(tmp_path):
    order, values = ["low", "mid", "high"], ["high", "mid", "high", "low"]
    table = pd.DataFrame({"c": pd.Categorical(values, order, ordered=True), "y": 1.0})
    table.to_parquet(tmp_path / "pandas.parquet", row_group_size=2)
    pl.from_pandas(table).cast({"c": pl.Enum(order)}).write_parquet(
        tmp_path / "polars.parquet", row_group_size=2
    )
    for path in tmp_path.iterdir():
        assert open_source(scan_parquet(path), "y").schema.levels == {0: tuple(order)}, path


def test_hive_partitions_become_columns(claims, tmp_path, whole):
    claims = claims.assign(year=2020 + claims["age"] % 2, region=claims["region"] + " side/a")
    root = tmp_path / "run=7"
    claims.to_parquet(root, partition_cols=["region", "year"])
    claims = claims.sort_values(["region", "year"], kind="stable")
    for path in (root, root / "*/*/*.parquet", root / "region=*", sorted(root.rglob("*.parquet"))):
        source = open_source(scan_parquet(path), *ROLES)
        assert source.schema.feature_names == ("age", "power", "fuel", "broker", "region", "year")
        np.testing.assert_array_equal(whole(source), whole(open_source(claims, *ROLES, schema=source.schema)))
    only_keys = open_source(scan_parquet(root, ["year"]), claims["count"])
    np.testing.assert_array_equal(whole(only_keys), claims[["year", "count"]])


def test_only_the_columns_needed_are_read(claims, folder, monkeypatch):
    read, iter_batches = [], pq.ParquetFile.iter_batches

    def spy(self, *args, columns, **kwargs):
        read.append(columns)
        return iter_batches(self, *args, columns=columns, **kwargs)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", spy)
    open_source(scan_parquet(folder, ["power", "age"]), "count")
    assert not read
    schema = open_source(scan_parquet(folder, ["power", "fuel"]), "region", labels=True).schema
    assert read == [["fuel", "region"]] * 3
    assert schema.classes.tolist() == ["east", "north", "south", "west"]
    read.clear()
    power = open_source(scan_parquet(folder), schema=schema).map(lambda block: block.dense[0])
    assert read == [["power", "fuel"]] * 3
    np.testing.assert_array_equal(power, claims["power"])


def test_the_certificate_costs_no_pass_of_its_own(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((20_000, 2)), columns=["a", "b"])
    table.assign(y=table["a"] > rng.logistic(size=len(table))).to_parquet(tmp_path / "rows.parquet")
    read, iter_batches = [], pq.ParquetFile.iter_batches

    def spy(self, *args, columns, **kwargs):
        read.append("a" in columns)
        return iter_batches(self, *args, columns=columns, **kwargs)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", spy)
    model = LogisticRegression().fit(scan_parquet(tmp_path), "y")
    assert model.converged_ and sum(read) == 2 + model.n_iter_  # the sample, the start, and each step


def test_vectors_in_memory(claims, folder, whole):
    scan, vectors = scan_parquet(folder, ["age"]), (claims["fuel"], claims["weight"].to_numpy(), 0.5)
    expected = whole(open_source(claims[["age"]], *vectors, labels=True))
    np.testing.assert_array_equal(whole(open_source(scan, *vectors, labels=True)), expected)
    with pytest.raises(ValueError, match="X has 3000 rows, but y has length 2"):
        open_source(scan, [1, 2])


def test_sample_is_spread_over_all_rows(claims, folder, design, whole):
    source = open_source(scan_parquet(folder), np.arange(3000))
    sample = source.sample(300, 0)
    assert sample.n_rows == 300 and sample.rows is None
    assert np.diff(sample.y).min() > 0 and np.diff(sample.y).max() < 20
    np.testing.assert_array_equal(design(sample, source.schema), whole(source)[sample.y, :-1])
    assert source.sample(10**9, 0).n_rows == 3000 and source.sample(1, 0).n_rows == 1


@pytest.mark.parametrize("block_bytes", [20_000, 1 << 25])
def test_shuffled_blocks_mix_all_files(folder, design, whole, monkeypatch, block_bytes):
    monkeypatch.setattr(streaming, "MIXED_BLOCK_BYTES", block_bytes)
    source = open_source(scan_parquet(folder), np.arange(3000), "weight", "log_years")
    expected, orders = whole(source), []
    for seed in (0, 1, 0):
        blocks = list(source.shuffled(seed))
        for block in blocks:
            assert block.dense.nbytes <= block_bytes
            np.testing.assert_allclose(
                np.bincount(block.y.astype(int) // 1000) / block.n_rows, 1 / 3, atol=0.1
            )
            rows = np.column_stack([design(block, source.schema), block.y, block.weight, block.offset])
            np.testing.assert_array_equal(rows, expected[block.y.astype(int)])
        orders.append([row for block in blocks for row in block.y])
        assert sorted(orders[-1]) == list(range(3000))
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="age"), r"1\.parquet has no column 'age'"),
        (lambda f: f.assign(more=1), r"0\.parquet has no column 'more'"),
        (lambda f: f.astype({"age": str}), r"column 'age': it is int64 in .*0\.parquet, but .*1\.parquet"),
        (lambda f: f.assign(age=None), r"null.*'age', first at row 0 of .*1\.parquet"),
        (
            lambda f: f.assign(power=f["power"].mask(f.index >= 1900)),
            r"'power', first at row 900 of .*1\.parquet",
        ),
        (
            lambda f: f.assign(fuel=f["fuel"].mask(f.index >= 1900)),
            r"'fuel' .*null.* row 900 of .*1\.parquet",
        ),
        (lambda f: f.assign(weight=-1), r"Negative .* row 0 of .*1\.parquet"),
    ],
)
def test_bad_file_is_named(folder, change, message):
    rewrite(folder / "1.parquet", change)
    with pytest.raises(ValueError, match=message):
        open_source(scan_parquet(folder), *ROLES).raise_if_not_finite()


def test_missing_and_unusable_columns(tmp_path):
    path = tmp_path / "a.parquet"
    names = [f"n{i}" for i in range(1000)]
    pd.DataFrame({"name": names, "zip": "10115", "day": pd.Timestamp(0), "y": 1.0}).to_parquet(path)
    for column, message in [
        ("name", "identifier"),
        ("zip", "holds numbers"),
        ("day", "Convert"),
        ("no", "not have"),
    ]:
        with pytest.raises(ValueError, match=f"'{column}'.*{message}"):
            open_source(scan_parquet(path, [column]), "y").sample(10, 0)
    with pytest.raises(ValueError, match="y names the column 'z'"):
        open_source(scan_parquet(path), "z")


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-100], lambda b: b"", lambda b: b[:4] + bytes(2000) + b[2004:]]
)
def test_damaged_file_is_named(folder, damage):
    path = folder / "2.parquet"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"2\.parquet.* (truncated|damaged)"):
        open_source(scan_parquet(folder), "count").sample(10, 0)


@pytest.mark.parametrize(
    "change", [lambda path: rewrite(path, lambda f: f[::-1]), lambda path: path.unlink()]
)
def test_file_that_changes_between_passes(folder, change):
    source = open_source(scan_parquet(folder), "count")
    assert source.reduce(lambda block: block.n_rows) == 3000
    change(folder / "1.parquet")
    with pytest.raises(ValueError, match=r"1\.parquet was changed or removed"):
        source.reduce(lambda block: block.n_rows)


def test_an_interrupted_pass_leaves_no_thread(folder):
    def interrupt(block):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_source(scan_parquet(folder), "count").reduce(interrupt)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastgd")]


def test_a_huge_row_group_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(table_file, "MAX_BATCH_ROWS", 1 << 15)
    values = np.random.default_rng(0).random(4_000_000)
    pq.write_table(pa.table({"x": values, "y": values}), tmp_path / "a.parquet", row_group_size=len(values))
    before = pa.total_allocated_bytes()
    held = open_source(scan_parquet(tmp_path), "y").reduce(lambda block: [pa.total_allocated_bytes()])
    assert max(held) - before < values.nbytes / 2
