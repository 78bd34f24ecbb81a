"""Levels match by value, whatever holds them."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastgd
from fastgd.data import Schema, coded_text, file_source, open_source

DAYS = pd.to_datetime(["2024-01-01", "2024-02-01"]).as_unit("us")
FAR = np.array(["1500-01-01", "9999-12-31"], "M8[D]")
HOURS = pd.to_timedelta([1, 36], "h")
Y = np.zeros(2)


def pandas(values):
    return pd.DataFrame({"c": pd.Categorical(values)})


SAME = {
    "dates": [
        pandas(DAYS),
        pandas(DAYS.as_unit("ns")),
        pandas(DAYS.date),
        pd.DataFrame({"c": DAYS.as_unit("s")}),
        pa.table({"c": DAYS.date}),
        pl.DataFrame({"c": list(DAYS.date)}),
        pl.DataFrame({"c": DAYS.to_numpy()}),
    ],
    "far dates": [pa.table({"c": FAR}), pd.DataFrame({"c": FAR}), pandas(FAR.tolist())],
    "zoned": [
        pandas(zoned := DAYS.tz_localize("UTC")),
        pandas(zoned.tz_convert("Asia/Tokyo")),
        pa.table(pandas(zoned.as_unit("ns"))),
        pl.from_pandas(pd.DataFrame({"c": zoned.tz_convert("America/Lima")})),
    ],
    "durations": [
        pandas(HOURS),
        pa.table({"c": HOURS.as_unit("ms")}),
        pl.DataFrame({"c": [datetime.timedelta(hours=1), datetime.timedelta(hours=36)]}),
    ],
    "intervals": [
        pandas(bins := pd.IntervalIndex.from_breaks([0, 10, 20])),
        pandas(bins.astype("interval[float64]")),
        pa.table(pandas(bins)),
    ],
    "fractions": [
        pandas([0.1, 0.2]),
        pandas(single := np.float32([0.1, 0.2])),
        pandas(single.astype(float)),
        pl.DataFrame({"c": single}),
        pandas([Decimal("0.10"), Decimal("0.2")]),
    ],
    "large numbers": [
        pandas(large := [2**60, 2**60 + 1]),
        pl.DataFrame({"c": large}),
        pa.table({"c": large}),
    ],
}


@pytest.mark.parametrize("kind", SAME)
def test_equal_values_are_one_level(kind):
    first, *others = SAME[kind]
    for trained, later in [*((first, other) for other in others), *((other, first) for other in others)]:
        state = open_source(trained, Y, categorical="c").schema.to_state()
        schema = Schema.from_state(json.loads(json.dumps(state)))
        assert open_source(later, schema=schema).block.codes[:, 0].tolist() == [0, 1]


def test_a_time_without_a_zone_is_not_one_with():
    schema = open_source(pandas(DAYS), Y).schema
    with pytest.raises(ValueError, match="another type"):
        open_source(pandas(DAYS.tz_localize("UTC")), schema=schema)


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        (["2024-01-01T00:00:00.000000", "2024-02-01T00:00:00.000000"], "dates"),
        (["2024-01-01 00:00:00+00:00", "2024-02-01 00:00:00+00:00"], "zoned"),
        (["3600000000 microsecon", "129600000000 microsec"], "durations"),
        (["(0, 10]", "(10, 20]"], "intervals"),
        ([0.10000000149011612, 0.20000000298023224], "fractions"),
    ],
)
def test_levels_that_the_first_format_stored_as_text(stored, kind):
    state = {"version": 1, "n_features_in": 1, "feature_names": ["c"], "levels": [[0, stored]]}
    schema = Schema.from_state(state | {"reference": "none", "classes": None, "classes_dtype": None})
    assert schema.names() == [f"c[{text}]" for text in stored]
    for table in [*SAME[kind], pd.DataFrame({"c": stored})]:
        assert open_source(table, schema=schema).block.codes[:, 0].tolist() == [0, 1]


def test_decimals_that_the_first_format_stored_as_text():
    later = pandas([Decimal("1.50"), Decimal(2)])
    assert open_source(later, schema=Schema(1, ("c",), {0: ("1.50", "2")})).block.codes.tolist() == [[0], [1]]


def test_what_pandas_notes_survives_arrow_and_parquet(tmp_path):
    frame = pd.DataFrame({"n": pd.Categorical([3, 1]), "c": pd.Categorical(["a", "z"], ["z", "a"])}, [7, 2])
    frame.to_parquet(path := tmp_path / "a.parquet")
    for table in (pa.table(frame), pq.read_table(path), fastgd.scan_parquet(path)):
        assert open_source(table, Y).schema.names() == ["n[1]", "n[3]", "c[z]", "c[a]"]
    assert open_source(pl.read_parquet(path), Y).schema.feature_names == ("n", "c")


def test_arrows_packed_columns(whole):
    table = pa.table(
        {
            "flag": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 7], pa.int8())),
            "run": pa.compute.run_end_encode(pa.array([4, 4])),
            "text": pa.compute.run_end_encode(pa.array(["b", "a"])),
            "cents": pa.array([Decimal("0.25"), Decimal("2.5")], pa.decimal32(4, 2)),
        }
    )
    for held in (table, pa.concat_tables([table[:1], table[1:]])):
        assert whole(open_source(held, Y)).tolist() == [[0, 4, 0.25, 0, 1, 0], [1, 4, 2.5, 1, 0, 0]]


@pytest.mark.parametrize("has_room", [True, False])
def test_many_levels_are_decoded_once(tmp_path, streamed, monkeypatch, whole, has_room):
    monkeypatch.setattr(file_source, "has_room_for", lambda n_bytes: has_room)
    monkeypatch.setattr(file_source, "MANY_VALUES", 20)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in rng.integers(90, size=1000)], "y": rng.random(1000)})
    frame.loc[::50, "shop"] = None
    frame.to_parquet(
        tmp_path / "a.parquet", use_dictionary=False, column_encoding={"shop": "DELTA_BYTE_ARRAY"}
    )
    source = open_source(fastgd.scan_parquet(tmp_path), "y", missing="drop", reference="all")
    assert isinstance(source._coded["shop"], coded_text.CodedText)
    next(source.blocks())  # an unfinished pass leaves no copy
    for _ in range(2):
        np.testing.assert_array_equal(whole(source), whole(open_source(frame.dropna(), "y", reference="all")))
    assert (source._copy is not None) == has_room
    for formula in (None, "y ~ shop"):
        model = fastgd.LinearRegression(formula=formula, missing="drop", alpha=0.01)
        fits = [model.fit(X, "y").predict(frame) for X in (frame, fastgd.scan_parquet(tmp_path))]
        np.testing.assert_allclose(*fits, atol=1e-5)


@pytest.mark.parametrize("estimator", [fastgd.LinearRegression, fastgd.LogisticRegression])
def test_a_penalised_stream_learns_late_levels(estimator):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(list("abc"), 3000), "x": rng.normal(size=3000)})
    frame["h"] = rng.choice(list("pqr"), 3000)
    y = 2.0 * (frame["g"] == "a") - (frame["h"] == "q") + frame["x"] + rng.logistic(size=3000)
    frame["y"] = y if estimator is fastgd.LinearRegression else y > 0
    model = estimator(alpha=1e-3).partial_fit(frame.query("g != 'a' and h != 'q'")[:200], "y")
    for _ in range(20):
        model.partial_fit(frame)
    assert model.coef_names_ == ["g[b]", "g[c]", "g[a]", "x", "h[p]", "h[r]", "h[q]"]
    exact = estimator(alpha=1e-3).fit(frame, "y")
    predictors = [getattr(m, "decision_function", m.predict)(frame) for m in (model, exact)]
    np.testing.assert_allclose(*predictors, atol=0.25)
