import gc
import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastgd
from fastgd.data import csv_text, open_source, streaming

CLEAN = (
    "city,area,lift,price\nLima,1030.5,true,-7\nSão Paulo,40.25,false,9\nLima,55,false,11\nOslo,7,true,2\n"
)


@pytest.fixture
def scan(tmp_path):
    def write(text, name="a.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return fastgd.scan_csv(tmp_path / name, **options)

    return write


@pytest.fixture
def small_blocks(monkeypatch, streamed):
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 512)


def assert_clean(source, whole):
    assert source.schema.names() == ["area", "lift", "city[Lima]", "city[Oslo]", "city[São Paulo]"]
    expected = [[1030.5, 1, 1, 0, 0, -7], [40.25, 0, 0, 0, 1, 9], [55, 0, 1, 0, 0, 11], [7, 1, 0, 1, 0, 2]]
    assert whole(source).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , ").replace("true", "TRUE").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("\n", ",,\n") + ",,,,,\n  \n\n",
        "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
        "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    ],
    ids=["clean", "Windows", "spaces", "empty cells around", "saved index", "quoted"],
)
def test_forms_that_need_no_option(scan, whole, text):
    assert_clean(open_source(scan(text), "price"), whole)


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    ("text", "before", "options"),
    [
        (CLEAN.replace(",", "\t"), {}, {"delimiter": "\t"}),
        (EUROPEAN, {}, {"delimiter": ";", "decimal": ","}),
        (EUROPEAN, {"delimiter": ";"}, {"decimal": ","}),
        (EUROPEAN.replace("1030", "1.030"), {"delimiter": ";", "decimal": ","}, {"thousands": "."}),
        (CLEAN.replace("1030.5", '"1,030.5"'), {}, {"thousands": ","}),
        (CLEAN.encode("cp1252"), {}, {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {}, {"encoding": "utf-16"}),
        ("Homes\n\n" + CLEAN, {}, {"skip_rows": 2}),
        ("Homes,,,\n" + CLEAN, {}, {"skip_rows": 1}),
        (CLEAN + "Total,1132.75,true,15\n", {}, {"skip_footer": 1}),
    ],
)
def test_the_error_names_the_option_that_mends_it(scan, whole, text, before, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        open_source(scan(text, **before), "price")
    assert_clean(open_source(scan(text, **before, **options), "price"), whole)


def test_a_point_that_may_mark_thousands(scan):
    text = "x;y\n1.250;1\n980;2\n"
    with pytest.raises(ValueError, match=r"'x'.*may mark thousands"):
        open_source(scan(text, delimiter=";"), "y")
    for marks, first in [({"decimal": "."}, 1.25), ({"decimal": ",", "thousands": "."}, 1250)]:
        assert open_source(scan(text, delimiter=";", **marks), "y").block.dense[0].tolist() == [first, 980]


def test_compressed_and_without_a_header(scan, whole):
    header, _, rows = CLEAN.partition("\n")
    assert_clean(
        open_source(scan(gzip.compress(rows.encode()), "a.csv.gz", names=header.split(",")), "price"), whole
    )


def test_na_may_be_a_level(scan):
    text = "country,y\nNA,1\nZA,2\n"
    assert open_source(scan(text), "y", missing="drop").n_dropped == 1
    assert open_source(scan(text, null_values=[]), "y").schema.levels == {0: ("NA", "ZA")}


def test_types_that_show_only_in_late_rows(scan, small_blocks, whole):
    rows = [f"{i},{'' if i < 300 else i},0{i % 2},{i}" for i in range(400)] + ["0.5,1,K1A,1", "Total,1,1,1"]
    files = scan("\n".join(["whole,empty,code,y", *rows]), skip_footer=1)
    source = open_source(files, "y", missing="drop", categorical="code")
    assert source.schema.levels == {2: ("00", "01", "K1A")} and source.n_dropped == 300
    assert whole(source)[[0, -1]].tolist() == [[300, 300, 1, 0, 0, 300], [0.5, 1, 0, 0, 1, 1]]
    digits = open_source(scan("whole,empty,code\n1,1,01", "b.csv"), schema=source.schema)
    assert whole(digits).tolist() == [[1, 1, 0, 1, 0]]


def test_streamed_fit_parses_once_and_leaves_no_copy(claims, tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(streaming, "MIXED_BLOCK_BYTES", 1000)
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 20_000)
    claims.to_csv(path := tmp_path / "claims.csv", index=False)
    opened, open_csv = [], csv_text.csv.open_csv
    monkeypatch.setattr(csv_text.csv, "open_csv", lambda *args: opened.append(1) or open_csv(*args))
    files = fastgd.scan_csv(path)
    model, expected = (fastgd.GLM("poisson").fit(X, "count") for X in (files, claims))
    assert_allclose(model.predict(files), expected.predict(claims), rtol=1e-5)
    assert len(opened) == 1 and len(pickle.dumps(files)) < 1000

    claims[:7].to_csv(path, index=False)
    assert len(model.predict(files)) == 7
    copy = files._parsed[0]._scratch._file
    del files
    gc.collect()
    assert copy.closed


def test_dates_in_text_match_the_dates_of_a_frame(scan):
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-02-01"] * 2), "y": [1.0, 5, 3, 7]})
    model = fastgd.LinearRegression(categorical="day").fit(frame, "y")
    assert_allclose(model.predict(scan(frame.to_csv())), np.tile([2, 6], 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("x,y\n", "no rows"), ("x,y\n1,2\n3\n", "Row #3"), ("x,x,y\n1,2,3\n", "distinct names")],
)
def test_unusable_file(scan, text, message):
    with pytest.raises(ValueError, match=message):
        open_source(scan(text), "y")
