"""Which files a path names, in what order, and with which keys."""

from pathlib import Path

import pandas as pd
import pytest

from fastgd.data import open_source, scan_parquet


@pytest.fixture
def write(tmp_path):
    def write_file(name, value=0.0):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"x": [value], "y": 1.0}).to_parquet(path)
        return path

    return write_file


def names(path):
    return [Path(file.path).name for file in scan_parquet(path).files]


def test_numbers_in_names_count_as_numbers(write, tmp_path):
    ordered = ["day=9/part.2", "day=9/part.10", "day=10/part.1"]
    for index, name in enumerate(ordered):
        write(name, index)
    block = open_source(scan_parquet(tmp_path), "y").block
    assert [column.tolist() for column in block.dense] == [[0, 1, 2], [9, 9, 10]]


def test_links(write, tmp_path):
    (tmp_path / "table/latest").parent.mkdir()
    (tmp_path / "table/latest").symlink_to(write("table/z"))
    (tmp_path / "table/linked").symlink_to(write("other/a").parent)
    assert names(tmp_path / "table") == names(tmp_path / "tab*") == ["a", "z"]
    for key in "pq":
        (tmp_path / f"keys/k={key}").mkdir(parents=True)
        (tmp_path / f"keys/k={key}/0").symlink_to(tmp_path / "other/a")
    assert open_source(scan_parquet(tmp_path / "keys"), "y").schema.levels == {1: ("p", "q")}


def test_brackets_in_a_folder_that_exists(write):
    folder = write("run[1]/a1.parquet").parent
    write("run[1]/a2.parquet")
    assert names(folder / "*.parquet") == names(folder) == ["a1.parquet", "a2.parquet"]
    assert names(folder / "a[2].parquet") == ["a2.parquet"]


def test_a_delta_table_is_refused_with_a_remedy_that_works(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for x in (1.0, 2.0):
        frame = pd.DataFrame({"x": x, "y": 1.0, "k": ["a", "b"]})
        deltalake.write_deltalake(tmp_path / "t", frame, mode="overwrite", partition_by="k")
    for path in (tmp_path, tmp_path / "t", tmp_path / "t/k=a", tmp_path / "t/*/*.parquet"):
        with pytest.raises(ValueError, match=r"Delta table.*file_uris"):
            scan_parquet(path)
    current = scan_parquet(deltalake.DeltaTable(tmp_path / "t").file_uris())
    assert open_source(current, "y").block.dense[0].tolist() == [2, 2]


def test_the_rows_of_an_iceberg_table_are_refused(write, tmp_path):
    write("data/k=a/0.parquet")
    (tmp_path / "metadata").mkdir()
    assert names(tmp_path / "data") == ["0.parquet"]
    (tmp_path / "metadata/00001.metadata.json").touch()
    for path in (tmp_path, tmp_path / "data", tmp_path / "data/k=a"):
        with pytest.raises(ValueError, match="Iceberg"):
            scan_parquet(path)


@pytest.mark.parametrize(
    ("texts", "column"),
    [(["False", "True"], "k"), (["1.5", "2"], "k"), (["01", "1"], "k[01]"), (["1_0", "2_0"], "k[1_0]")],
)
def test_the_type_of_a_key(write, tmp_path, texts, column):
    for text in texts:
        write(f"k={text}/a")
    categorical = None if column == "k" else "k"
    assert column in open_source(scan_parquet(tmp_path), "y", categorical=categorical).schema.names()
