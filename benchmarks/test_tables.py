"""Fits that start from a table or a file, and predictions for one record."""

import numpy as np
import problems
import pytest
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fastgd

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
pq = pytest.importorskip("pyarrow.parquet")

NUMBERS, TEXT, Y = ["dep_delay", "distance", "hour"], ["carrier", "origin", "dest"], "arr_delay"
FEATURES = NUMBERS + TEXT
N_LEVELS = 200_000


def pipeline():
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(drop="first"), TEXT))
    return make_pipeline(columns, linear_model.LinearRegression())


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    """The table of the columns used, a folder with all of it in files, and the fitted peer."""
    whole, folder = problems.flights()[1], tmp_path_factory.mktemp("flights")
    whole.to_parquet(folder / "flights.parquet", index=False)
    whole.to_csv(folder / "flights.csv", index=False)
    table = whole[[*FEATURES, Y]].reset_index(drop=True)
    return table, folder, pipeline().fit(table[FEATURES], table[Y])


def hold(table, container):
    if container == "Dask":
        return pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=4).persist()
    return {"Polars": pl.from_pandas, "Arrow": pa.table}.get(container, pd.DataFrame)(table)


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn"])
@pytest.mark.parametrize("container", ["pandas", "Polars", "Arrow", "Dask", "Parquet", "CSV"])
def test_flights(race, flights, container, contender):
    table, folder, expected = flights
    if container in ("Parquet", "CSV"):
        path = folder / f"flights.{container.lower()}"
        scan = getattr(fastgd, f"scan_{container.lower()}")
        read, keyword = (pd.read_csv, "usecols") if container == "CSV" else (pd.read_parquet, "columns")
        ours, theirs = (lambda: scan(path, FEATURES)), (lambda: read(path, **{keyword: list(table)}))
    else:
        held = hold(table, container)
        ours, theirs = (
            (lambda: held),
            getattr(held, "compute" if container == "Dask" else "to_pandas", lambda: held),
        )

    def fit():
        if contender == "fastgd":
            return fastgd.LinearRegression().fit(ours(), Y)
        return pipeline().fit((frame := theirs())[FEATURES], frame[Y])

    model = race(f"least squares on flights from {container}", contender, fit)
    assert model.score(table[FEATURES], table[Y]) == pytest.approx(
        expected.score(table[FEATURES], table[Y]), abs=1e-5
    )


@pytest.mark.parametrize("contender", ["fastgd", "scikit-learn"])
@pytest.mark.parametrize("form", ["dict", "one-row pandas frame"])
def test_one_record(race, flights, form, contender):
    table, _, peer = flights
    model, row = fastgd.LinearRegression().fit(table, Y), table[FEATURES][:1]
    (record,) = row.to_dict("records")
    calls = {
        "fastgd": lambda: model.predict(record if form == "dict" else row),
        "scikit-learn": lambda: peer.predict(pd.DataFrame([record]) if form == "dict" else row),
    }
    assert race(f"predict for a {form}", contender, calls[contender]) == pytest.approx(
        peer.predict(row), abs=0.1
    )


@pytest.mark.parametrize("form", ["dict", "one-row pandas frame"])
def test_one_record_with_a_spline(race, flights, form):
    table = flights[0]
    model = fastgd.LinearRegression(formula=f"{Y} ~ bs(hour, df=5) + dep_delay + carrier").fit(table)
    row = table[FEATURES][:1]
    X = row.to_dict("records")[0] if form == "dict" else row
    found = race(f"predict with a spline for a {form}", "fastgd", lambda: model.predict(X))
    assert found == pytest.approx(model.predict(table[:2])[:1])


@pytest.mark.parametrize("contender", ["fastgd", "pandas first, then fastgd"])
def test_first_fit_from_csv(race, flights, contender):
    table, folder, _ = flights
    path = folder / "flights.csv"

    def fit():
        X = (
            fastgd.scan_csv(path, FEATURES)
            if contender == "fastgd"
            else pd.read_csv(path, usecols=list(table))
        )
        return fastgd.LinearRegression().fit(X, Y)

    model = race("least squares on flights from CSV, against reading it into memory", contender, fit)
    assert model.predict(table) == pytest.approx(
        fastgd.LinearRegression().fit(table, Y).predict(table), abs=1e-6
    )


@pytest.fixture(scope="module", params=[2, pytest.param(6, marks=pytest.mark.slow)], ids=["2M", "6M"])
def many_levels(request, tmp_path_factory):
    """The larger file is too large to be kept in memory, and so is read in each pass."""
    rng, n_rows = np.random.default_rng(0), request.param * 1_000_000
    codes, X = rng.integers(N_LEVELS, size=n_rows), rng.normal(size=(3, n_rows))
    y = X[0] + rng.normal(0, 0.5, N_LEVELS)[codes] + rng.logistic(size=n_rows) > 0
    users = pa.array([f"user{index:06}" for index in range(N_LEVELS)]).take(codes)
    path = tmp_path_factory.mktemp("levels") / "clicks.parquet"
    pq.write_table(pa.table({"user": users, **dict(zip("abc", X, strict=True)), "y": y}), path)
    return f"logistic from Parquet with 200k levels, {request.param}M rows", path, codes, y


@pytest.mark.parametrize("contender", ["fastgd", "read first, then fastgd"])
def test_many_levels(race, many_levels, contender):
    (group, path, codes, y), alpha = many_levels, 1e-6
    read, target = (
        (fastgd.scan_parquet, None) if contender == "fastgd" else (pq.read_table, round(1 / 1.5, 2))
    )
    model = race(
        group, contender, lambda: fastgd.LogisticRegression(alpha=alpha).fit(read(path), "y"), target=target
    )
    residuals = model.predict_proba(fastgd.scan_parquet(path))[:, 1] - y
    gradient = (np.bincount(codes, residuals) / len(y))[np.unique(codes)] + alpha * model.coef_[0, :-3]
    assert gradient @ gradient / alpha < 1e-6
