import pytest
from statsmodels import datasets


@pytest.fixture
def grunfeld():
    """Investment by 11 firms over 20 years."""
    return datasets.grunfeld.load_pandas().data


@pytest.fixture
def hold(tmp_path):
    """Puts a pandas frame into a container of several blocks."""
    import fastgd

    def held(table, container):
        if container == "parquet":
            table.to_parquet(tmp_path / "table.parquet", row_group_size=len(table) // 4 + 1, index=False)
            return fastgd.scan_parquet(tmp_path / "table.parquet")
        if container == "dask":
            return pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
        return table

    return held
