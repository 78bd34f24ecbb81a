"""Turn arrays, sparse matrices, frames, files and Dask collections into blocks of rows.

`open_source` is the way in. narwhals, pyarrow and dask are imported only for data that need them.
"""

from fastgd.data.block import Block
from fastgd.data.finite import raise_if_not_finite
from fastgd.data.opening import open_source
from fastgd.data.scan import CsvScan, ParquetScan, scan_csv, scan_parquet
from fastgd.data.schema import Schema
from fastgd.data.source import Source

__all__ = [
    "Block",
    "CsvScan",
    "ParquetScan",
    "Schema",
    "Source",
    "open_source",
    "raise_if_not_finite",
    "scan_csv",
    "scan_parquet",
]
