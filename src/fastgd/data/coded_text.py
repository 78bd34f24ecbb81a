"""Keep a column of text that has many distinct values as codes, so that its text is read only once."""

from copy import replace
from itertools import count, filterfalse

import numpy as np

from fastgd.data.factors import Factor
from fastgd.data.streaming import Scratch

CODED_ROWS = 1 << 21  # in one batch, whose every distinct value costs a look-up in Python
MANY_VALUES = 4096  # in one batch; fewer are sooner looked up again in each pass


class CodedText:
    """A column's codes in a temporary file, four bytes a row, and its distinct values in memory."""

    def __init__(self) -> None:
        self._index: dict[object, int] = {}
        self._scratch = Scratch("A column with many levels is coded once, into a copy")
        self._whole: Factor | None = None

    @property
    def n_values(self) -> int:
        return len(self._index)

    def append(self, factor: Factor) -> None:
        index, values = self._index, factor.values.tolist()
        is_same = self._whole is None or (self._whole.declared and values == list(index))
        self._whole = replace(factor, codes=factor.codes[:0], declared=factor.declared and is_same)
        index.update(zip(list(filterfalse(index.__contains__, values)), count(len(index))))
        table = np.fromiter(map(index.__getitem__, values), np.int32, len(values))
        self._scratch.write(np.append(table, np.int32(-1))[factor.codes].data)

    def __getitem__(self, rows: slice) -> Factor:
        assert self._whole is not None
        if self._whole.memo is None:
            values = np.fromiter(self._index, object, len(self._index))
            self._whole, self._index = replace(self._whole, values=values, memo={}), {}
        codes = np.empty(rows.stop - rows.start, np.int32)
        self._scratch.read_into(4 * rows.start, codes.view(np.uint8))
        return replace(self._whole, codes=codes)
