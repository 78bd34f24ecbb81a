"""A source that streams Parquet files."""

import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from fastgd.data.arrays import check_not_empty
from fastgd.data.block import Array, Block, Place, concatenate, take
from fastgd.data.encoding import encode
from fastgd.data.factors import Factor
from fastgd.data.parquet_file import TEXT, ParquetFile
from fastgd.data.pieces import Piece, Vectors, check_matches, missing_column, read_piece, select_features
from fastgd.data.scan import Listing, ParquetScan
from fastgd.data.schema import Schema
from fastgd.data.source import Source, sample_share, sample_size, spread_rows
from fastgd.data.streaming import Spill, read_ahead
from fastgd.data.survey import Options, Survey
from fastgd.data.vectors import read_vector

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(Source):
    """Opening reads the footers and, for a new schema, the columns of text and labels alone."""

    def __init__(
        self,
        scan: ParquetScan,
        given: Vectors,
        schema: Schema | None,
        options: Options,
        n_threads: int | None,
    ) -> None:
        files = list(map(ParquetFile, scan.files, _partition_values(scan.files, schema), strict=True))
        self._files = [file for file in files if file.n_rows]
        self._labels, self._use_threads = options.labels, n_threads != 1
        self._spill: Spill | None = None
        check_not_empty(self.n_rows, len(files[0].types))
        self._features = self._choose_features(scan.columns, given, schema)
        check_not_empty(self.n_rows, len(self._features))
        self._check_columns([*self._features, *given.column_names])
        self._given = Vectors._make(
            value
            if value is None or isinstance(value, str)
            else read_vector(value, role, self.n_rows, Place())
            for role, value in given._asdict().items()
        )
        if schema is None:
            schema = self._survey().schema(len(self._features), self._features, True, options)
        else:
            check_matches(schema, len(self._features), named=True)
        self.schema = schema

    @property
    def n_rows(self) -> int:
        return sum(file.n_rows for file in self._files)

    def blocks(self) -> Iterator[Block]:
        for piece in self._pieces(self._features, self._given):
            yield encode(piece, self.schema)

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        return reduce(operator.add, map(function, self.blocks()))

    def map(self, function: Callable[[Block], Array]) -> Array:
        return np.concatenate([function(block) for block in self.blocks()])

    def sample(self, n_rows: int, seed: int | None) -> Block:
        # A whole pass, since the heads of files or row groups misrepresent sorted data.
        total, rng = self.n_rows, np.random.default_rng(seed)
        wanted = sample_size(self.schema, total, n_rows)
        parts, start = [], 0
        for block in self.blocks():
            if share := sample_share(start, start + block.n_rows, total, wanted):
                parts.append(take(block, spread_rows(block.n_rows, share, rng)))
            start += block.n_rows
        return concatenate(parts)

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        rng = np.random.default_rng(seed)
        if self._spill is None:
            dense = [name for j, name in enumerate(self._features) if j not in self.schema.levels]
            single = all(file.types[name] == pa.float32() for file in self._files for name in dense)
            self._spill = Spill(self.blocks(), np.float32 if single else np.float64, rng.spawn(1)[0])
        return read_ahead(self._spill.mixed_blocks(rng), depth=1)

    def _choose_features(
        self, columns: Sequence[str] | None, given: Vectors, schema: Schema | None
    ) -> list[str]:
        names = list(dict.fromkeys(name for file in self._files for name in file.types))
        for role, name in given._asdict().items():
            if isinstance(name, str) and name not in names:
                raise missing_column(name, role, names)
        for name in columns or ():
            if name not in names:
                raise missing_column(name, "scan_parquet's `columns`", names)
        if columns is None and (schema is None or schema.feature_names is None):
            index_columns = set().union(*(file.index_columns for file in self._files))
            columns = [name for name in names if name not in index_columns]
        place = Place(self._files[0].path)
        return list(select_features(names if columns is None else columns, True, given, schema, place))

    def _check_columns(self, names: Sequence[str]) -> None:
        first = self._files[0]
        for file in self._files:
            for name in names:
                if name not in file.types:
                    raise ValueError(f"{file.path} has no column {name!r}, though other files have.")
                if file.types[name] == pa.null():
                    raise ValueError(f"Column {name!r} is null from row 0 of {file.path}.")
                if file.kind(name) != first.kind(name):
                    raise ValueError(
                        f"The files disagree on the type of column {name!r}: it is {first.types[name]} in "
                        f"{first.path}, but {file.types[name]} in {file.path}."
                    )

    def _survey(self) -> Survey:
        text = [name for name in self._features if self._files[0].kind(name) == TEXT]
        y = self._given.y if self._labels else None
        if not text and y is None:
            return Survey(self.n_rows)
        typed = {name: any(file.is_categorical(name) for file in self._files) for name in text}

        def survey(piece: Piece) -> Survey:
            result = Survey.of(piece)
            for name, tally in result.tallies.items():
                tally.typed = typed[name]  # as it was written; all text is read as categorical
            return result

        return Survey.merge(map(survey, self._pieces(text, Vectors(y))))

    def _pieces(self, features: Sequence[str], given: Vectors) -> Iterator[Piece]:
        # A table without columns would have no length.
        columns = list(dict.fromkeys([*features, *given.column_names])) or self._features[:1]
        selection = Schema(len(features), tuple(features))
        start = 0
        for table, place in read_ahead(self._tables(columns)):
            rows = slice(start, start + len(table))
            vectors = Vectors._make(v[rows] if isinstance(v, np.ndarray | Factor) else v for v in given)
            yield read_piece(table, vectors, place, labels=self._labels, schema=selection)
            start = rows.stop

    def _tables(self, columns: Sequence[str]) -> Generator[tuple[Any, Place]]:
        for file in self._files:
            first_row = 0
            for table in file.tables(columns, self._use_threads):
                yield table, Place(file.path, first_row)
                first_row += len(table)


def _partition_values(files: Sequence[Listing], schema: Schema | None) -> list[dict[str, Any]]:
    """Each file's partition values: numbers if all of a key's are, unless the model knows it as text."""
    known = {} if schema is None else {schema.input_name(j): levels for j, levels in schema.levels.items()}
    parsers: dict[str, Callable[[str], Any]] = {}
    for key in {key for file in files for key in file.partition}:
        texts = {file.partition.get(key, HIVE_NULL) for file in files} - {HIVE_NULL}
        parsers[key] = str
        if key not in known or not isinstance(known[key][0], str):
            for parser in (np.float64, np.int64):
                with suppress(ValueError, OverflowError):
                    if all(np.isfinite(parser(text)) and "_" not in text for text in texts):
                        parsers[key] = parser
    return [
        {key: None if text == HIVE_NULL else parsers[key](text) for key, text in file.partition.items()}
        for file in files
    ]
