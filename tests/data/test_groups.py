"""Coding, crossing and joining factors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastgd.data.groups import cross, distinct, join, number_values


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1, 50),
        np.arange(-128, 128, dtype=np.int8),
        np.arange(2000, 2010, dtype=">i4"),
        np.array([-(2**63), 0, 2**63 - 1]),
        np.array([0, 2**64 - 1], np.uint64),
        np.arange(3000) * 2**40,
        np.array([0.0, -0.0, 0.1, 1e30], np.float32),
        np.array(["b", "a"], object),
    ],
)
def test_codes_give_the_column_back(values):
    column = np.random.default_rng(0).choice(values, 20_000)[::2]
    factor = number_values(column)
    assert_array_equal(factor.decode(), column)
    assert len(factor.present) == len(np.unique(column))


def test_nan_is_missing():
    assert number_values(np.array([np.nan, 2.0, -np.nan])).codes.tolist() == [-1, 0, -1]


def test_crossing_and_joining():
    columns = np.random.default_rng(0).integers(6, size=(3, 100)) * [[1], [10], [10**12]]
    factors = [join([number_values(column[:40]), number_values(column[40:])]) for column in columns]
    codes, cells = cross(factors)
    assert_array_equal([cell.decode()[codes] for cell in cells], columns)
    assert len(distinct(factors)[0]) == np.unique(columns, axis=1).shape[1]
