"""Missing values, rows without weight, and `categorical=`, in every container."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastgd
from fastgd.data import file_source, table_file

MATRICES = {
    "array": lambda X: X,
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X), np.isnan(X)),
    "objects": lambda X: np.where(np.isnan(X), pd.NA, X.astype(object)),
    "csr": sparse.csr_array,
    "Dask": lambda X: da.from_array(X, (70, 2)),
}


@pytest.fixture(params=["pandas", "nullable", "Polars", "Arrow", "Parquet", "small files", "CSV", "Dask"])
def hold(request, tmp_path, monkeypatch):
    def as_parquet(frame):
        monkeypatch.setattr(file_source, "SMALL_BYTES", 0)
        monkeypatch.setattr(table_file, "MAX_BATCH_ROWS", 50)
        frame.to_parquet(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet")
        return fastgd.scan_parquet(path)

    def as_files(frame, write, scan):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        for start in range(0, len(frame), 50):
            write(frame[start : start + 50], folder / f"part.{start}")
        return scan(folder)

    return {
        "small files": lambda frame: as_files(frame, pd.DataFrame.to_parquet, fastgd.scan_parquet),
        "CSV": lambda frame: as_files(frame, pd.DataFrame.to_csv, fastgd.scan_csv),
        "pandas": lambda frame: frame,
        "nullable": pd.DataFrame.convert_dtypes,
        "Polars": pl.from_pandas,
        "Arrow": pa.table,
        "Parquet": as_parquet,
        "Dask": lambda frame: dd.from_pandas(frame, npartitions=4),
    }[request.param]


@pytest.fixture
def gappy():
    """Its first 60 rows, which fill a batch and a partition, all have a gap."""
    rng, n = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "g": rng.choice(["a", "b", "c"], n),
            "k": pd.array(rng.integers(0, 4, n), "Int64"),
            "w": rng.integers(1, 4, n).astype(float),
        }
    )
    frame["y"] = frame["x"] + (frame["g"] == "b") + frame["k"].to_numpy(float) ** 2 + rng.normal(size=n)
    frame.loc[:59, "x"] = np.nan
    for name in ("g", "k", "w", "y"):
        frame.loc[rng.choice(n, 12), name] = None
    frame.loc[3, "g"] = "a level that only a dropped row has"
    return frame


def least_squares(design, y, weight=1.0):
    root = np.sqrt(np.broadcast_to(np.asarray(weight, float), len(y)))
    design = np.column_stack([np.asarray(design, float), np.ones(len(y))])
    return np.linalg.lstsq(design * root[:, None], np.asarray(y, float) * root)[0]


def assert_fitted(model, expected):
    assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-6)


def test_drop_fits_the_complete_rows(gappy, hold):
    model, complete = fastgd.LinearRegression(missing="drop").fit(hold(gappy), "y", "w"), gappy.dropna()
    design = pd.concat([complete["x"], pd.get_dummies(complete["g"], drop_first=True), complete["k"]], axis=1)
    assert_fitted(model, least_squares(design, complete["y"], complete["w"]))
    assert model.n_dropped_ == len(gappy) - len(complete)

    predictions = np.asarray(model.predict(hold(gappy)))
    np.testing.assert_array_equal(np.isnan(predictions), gappy[["x", "g", "k"]].isna().any(axis=1))
    assert_allclose(predictions[complete.index], design.to_numpy(float) @ model.coef_ + model.intercept_)
    assert model.score(hold(gappy)) == pytest.approx(model.score(complete))
    assert_allclose(model.summary(hold(gappy), "y").std_errors, model.summary(complete, "y").std_errors)


def test_indicate_fills_and_flags(gappy, hold):
    gappy.loc[3, "g"] = "a"
    model = fastgd.LinearRegression(missing="indicate").fit(hold(gappy), "y", "w")
    rows = gappy.dropna(subset=["y", "w"]).astype({"k": float})
    filled = {
        name: rows[name].fillna(np.average(rows[name].dropna(), weights=rows["w"][rows[name].notna()]))
        for name in "xk"
    }
    gaps = rows.isna()
    design = [filled["x"], gaps["x"], rows["g"] == "b", rows["g"] == "c", gaps["g"], filled["k"], gaps["k"]]
    assert model.coef_names_ == ["x", "x[<missing>]", "g[b]", "g[c]", "g[<missing>]", "k", "k[<missing>]"]
    assert_fitted(model, least_squares(design := np.column_stack(design), rows["y"], rows["w"]))
    assert model.n_dropped_ == len(gappy) - len(rows)
    assert_allclose(
        np.asarray(model.predict(hold(gappy)))[rows.index], design @ model.coef_ + model.intercept_
    )


def test_the_default_names_the_remedies(gappy, hold):
    for name in ("x", "g", "k", "y"):
        frame = gappy.dropna().assign(**{name: gappy[name].mask(gappy.index >= 200)})
        with pytest.raises(ValueError, match=f"'{name}'.*missing='drop'.*missing='indicate'"):
            fastgd.LinearRegression().fit(hold(frame), "y")


def test_categorical_names_numbers_and_dates(gappy, hold):
    frame = gappy[["k", "y"]].assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(gappy.index % 2, "D"))
    model = fastgd.LinearRegression(categorical=["k", "day"], missing="drop").fit(hold(frame), "y")
    assert model.coef_names_ == ["k[1]", "k[2]", "k[3]", "day[2024-01-02]"]
    rows = frame.dropna()
    assert_fitted(
        model,
        least_squares(pd.get_dummies(rows, columns=["k", "day"], drop_first=True).iloc[:, 1:], rows["y"]),
    )
    assert_allclose(np.asarray(model.predict(hold(frame))), model.predict(frame))


def test_labels_with_gaps_keep_their_type(gappy, hold):
    frame = gappy[["x"]].assign(y=(gappy["y"] > 3).astype("boolean").mask(gappy["y"].isna()))
    model = fastgd.LogisticRegression(missing="drop").fit(hold(frame), "y")
    assert model.classes_.tolist() == [False, True] and model.classes_.dtype == bool
    labels = np.asarray(model.predict(hold(frame)))
    assert pd.isna(labels[:60]).all() and labels[60:].tolist() == model.predict(frame[60:]).tolist()
    assert np.isnan(np.asarray(model.predict_proba(hold(frame[:60])))).all()


def test_rows_without_weight_may_hold_anything(gappy, hold):
    complete = gappy.dropna()
    frame = gappy.assign(w=complete["w"]).fillna({"w": 0})
    model, expected = (fastgd.LinearRegression().fit(X, "y", "w") for X in (hold(frame), complete))
    assert model.coef_names_ == expected.coef_names_ and model.n_dropped_ == 0
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)


def test_no_rows_left(gappy, hold):
    with pytest.raises(ValueError, match="No rows are left after dropping the 60"):
        fastgd.LinearRegression(missing="drop").fit(hold(gappy[:60]), "y")


@pytest.mark.parametrize("form", MATRICES)
@pytest.mark.parametrize("missing", ["drop", "indicate"])
def test_matrices(gappy, form, missing):
    X, y = gappy[["x", "k", "w"]].to_numpy(float, na_value=np.nan), gappy["y"].to_numpy()
    model = fastgd.LinearRegression(missing=missing, categorical=[1]).fit(MATRICES[form](X), y)
    frame = pd.DataFrame(X, columns=["x0", "x1", "x2"])
    expected = fastgd.LinearRegression(missing=missing, categorical="x1").fit(frame, y)
    assert model.coef_names_ == expected.coef_names_ and model.n_dropped_ == expected.n_dropped_ > 0
    assert_allclose(np.asarray(model.predict(MATRICES[form](X))), expected.predict(frame), atol=1e-5)
    plain = fastgd.LinearRegression(missing="drop").fit(MATRICES[form](X), y)
    complete = ~np.isnan(X.sum(axis=1) + y)
    assert_fitted(plain, least_squares(X[complete], y[complete]))


def test_errors_count_the_rows_that_were_dropped(gappy):
    gappy.loc[200, ["x", "g", "k", "w", "y"]] = [np.inf, "a", 1, 1, 1]
    with pytest.raises(ValueError, match="infinity in column 'x', first at row 200"):
        fastgd.LinearRegression(missing="drop").fit(gappy, "y")


def test_a_stream_passes_over_a_batch_of_gaps(gappy):
    model = fastgd.LinearRegression(missing="drop").partial_fit(gappy[60:], "y")
    before, n_dropped = model.coef_.copy(), model.n_dropped_
    model.partial_fit(gappy[:60])
    assert (model.coef_ == before).all() and model.n_dropped_ == n_dropped + 60


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"missing": "omit"}, "missing must be"),
        ({"categorical": "z"}, "categorical holds 'z'"),
        ({"categorical": [7]}, "categorical holds 7"),
    ],
)
def test_bad_settings(gappy, settings, message):
    with pytest.raises(ValueError, match=message):
        fastgd.LinearRegression(**settings).fit(gappy.dropna(), "y")
