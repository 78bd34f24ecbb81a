"""A source that streams files, as tables of bounded size."""

import operator
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from fastgd.data.arrays import check_not_empty
from fastgd.data.block import Array, Block, Place, concatenate, joined, take
from fastgd.data.block_copy import BlockCopy, has_room_for
from fastgd.data.coded_text import CODED_ROWS, MANY_VALUES, CodedText
from fastgd.data.encoding import encode
from fastgd.data.factors import Factor
from fastgd.data.frames import PandasNotes, Table
from fastgd.data.missing import NoRowsError, may_omit
from fastgd.data.options import Options
from fastgd.data.pieces import Piece, check_matches, missing_column, read_table, select_features
from fastgd.data.scan import Scan
from fastgd.data.schema import Schema
from fastgd.data.source import MemorySource, Source, map_block, sample_block, sample_share, sample_size
from fastgd.data.streaming import Spill, read_ahead
from fastgd.data.survey import EARLY_VERDICT_LEVELS, NEARLY_ALL, Survey, needs_survey
from fastgd.data.table_file import NOTHING, NUMBERS, TEXT
from fastgd.data.vectors import Vectors, named_columns, read_vector, whole_role

SMALL_BYTES = 128 << 20  # columns that take less are read once, and not once a pass


def open_files(scan: Scan, given: Vectors, schema: Schema | None, options: Options) -> Source:
    source = FileSource(scan, given, schema, options)
    return source.in_memory() if source.is_small else source


class FileSource(Source):
    """Opening reads the files' types and, for a new schema, only the columns that it depends on."""

    def __init__(self, scan: Scan, given: Vectors, schema: Schema | None, options: Options) -> None:
        features = scan.columns or (schema.feature_names if schema else None)
        files = scan.open(schema, None if features is None else {*features, *named_columns(given)})
        self._files = [file for file in files if file.n_rows]
        self._options, self._n_stored = options, sum(file.n_rows for file in files)
        self._spill: Spill | None = None
        check_not_empty(self._n_stored, len(files[0].types))
        self._notes = PandasNotes(
            frozenset().union(*(file.notes.indices for file in self._files)),
            frozenset().union(*(file.notes.categorical for file in self._files)),
        )
        self._features = self._choose_features(scan.columns, given, schema)
        self._named_categorical = options.categorical_positions(len(self._features), self._features)
        self._check_columns([*self._features, *named_columns(given)])
        self._given = {
            role: value
            if isinstance(value, str)
            else read_vector(value, role, self._n_stored, Place(), options)
            for role, value in given.items()
        }
        self._coded: dict[str, CodedText] = {}
        self._held: list[Piece] | None = None
        self._copy: tuple[Schema, BlockCopy] | None = None
        self.is_small = self._is_worth_copying = False
        if "y" in map(whole_role, given):  # a prediction takes only one pass
            self._prepare_for_many_passes()
        self._counts = None if may_omit(given, options) else (self._n_stored, 0)
        if schema is not None:
            check_matches(schema, len(self._features), named=True)
        if needs_survey(schema, options):
            schema = self._survey().schema(len(self._features), self._features, True, given, options, schema)
        assert schema is not None
        self.schema = schema

    def in_memory(self) -> Source:
        blocks = list(self._all_blocks())
        if not any(block.n_rows for block in blocks):
            raise NoRowsError(sum(block.n_dropped for block in blocks))
        return MemorySource(self.schema, blocks[0] if len(blocks) == 1 else joined(blocks))

    def _prepare_for_many_passes(self) -> None:
        columns = [*self._features, *named_columns(self._given)]
        size = 8 * self._n_stored * len(columns)
        self.is_small = (
            size < SMALL_BYTES and size + sum(f.text_bytes(columns) for f in self._files) < SMALL_BYTES
        )
        if self.is_small:
            self._held = list(self._pieces())
            return
        for name in self._features:
            if all(file.kind(name) == TEXT for file in self._files) and (coded := self._code_text(name)):
                self._coded[name] = coded
        # So many levels call for an iterative solver, whose passes would mostly be spent decoding.
        self._is_worth_copying = bool(self._coded) and has_room_for(size)

    def _code_text(self, name: str) -> CodedText | None:
        """None if the column's first rows show that it has few values."""
        coded, n_rows = CodedText(), 0
        is_named = self._features.index(name) in self._named_categorical
        is_meant = is_named or any(file.is_categorical(name) for file in self._files)
        for native, place in read_ahead(self._tables([name], CODED_ROWS), depth=1):
            factor = Table(native, place, self._notes).column(name, "factor")
            assert isinstance(factor, Factor)
            coded.append(factor)
            n_rows += len(factor)
            # An identifier is left to the survey, which refuses it before its values fill the memory.
            is_identifier = coded.n_values > max(EARLY_VERDICT_LEVELS, NEARLY_ALL * n_rows) and not is_meant
            if coded.n_values < MANY_VALUES or is_identifier:
                return None
        return coded

    def _count(self) -> tuple[int, int]:
        if self._counts is None:
            for _ in self._pieces():
                pass
        assert self._counts is not None
        return self._counts

    def blocks(self) -> Iterator[Block]:
        yield from (block for block in self._all_blocks() if block.n_rows)
        if not self.n_rows:
            raise NoRowsError(self.n_dropped)

    def reduce[T](self, function: Callable[[Block], T]) -> T:
        return reduce(operator.add, map(function, self.blocks()))

    def map(self, function: Callable[[Block], Array]) -> Array:
        return np.concatenate([map_block(function, block, self.schema) for block in self._all_blocks()])

    def sample(self, n_rows: int, seed: int | None) -> Block:
        # A whole pass, since the heads of files or row groups misrepresent sorted data.
        total, rng = self._n_stored, np.random.default_rng(seed)
        wanted = sample_size(self.schema, total, n_rows)
        parts: list[Block] = []
        start = 0
        for block in self._all_blocks():
            share = sample_share(start, start + block.n_stored, total, wanted)
            if block.n_rows and (share or (block.place.kept is not None and not parts)):
                parts.append(sample_block(block, max(share, 1), rng))
            start += block.n_stored
        return concatenate(parts or [take(next(self.blocks()), np.zeros(1, np.intp))])

    def shuffled(self, seed: int | None) -> Iterator[Block]:
        rng = np.random.default_rng(seed)
        if self._spill is None:
            dense = [self._features[position] for position in self.schema.numeric_positions]
            formula = self.schema.formula
            single = formula is None and all(
                file.types[name] == pa.float32() for file in self._files for name in dense
            )
            self._spill = Spill(
                self.blocks(),
                np.float32 if single else np.float64,
                rng.spawn(1)[0],
                formula.entries_per_row if formula else 0,
            )
        return read_ahead(self._spill.mixed_blocks(rng), depth=1)

    def _all_blocks(self) -> Iterator[Block]:
        if self._copy is not None and self._copy[0] is self.schema:
            yield from self._copy[1]
            return
        schema, copy = self.schema, BlockCopy() if self._is_worth_copying else None
        for piece in self._pieces():
            block = encode(piece, schema, self._options)
            if type(block) is not Block:  # a formula is still learning its levels
                copy = None
            if copy is not None:
                copy.append(block)
            yield block
        self._copy = None if copy is None else (schema, copy)

    def _choose_features(
        self, columns: Sequence[str] | None, given: Vectors, schema: Schema | None
    ) -> list[str]:
        names = list(dict.fromkeys(name for file in self._files for name in file.types))
        for role, name in given.items():
            if isinstance(name, str) and name not in names:
                raise missing_column(name, role, names)
        for name in columns or ():
            if name not in names:
                raise missing_column(name, "The scan's `columns`", names)
        place = Place(self._files[0].path)
        if columns is None:
            return list(select_features(names, True, given, schema, place, self._notes))
        return list(select_features(columns, True, given, schema, place))

    def _check_columns(self, names: Sequence[str]) -> None:
        for name in names:
            first = None
            for file in self._files:
                if name not in file.types:
                    raise ValueError(f"{file.path} has no column {name!r}, though other files have.")
                if file.kind(name) == NOTHING:
                    continue
                first = first or file
                if file.kind(name) != first.kind(name):
                    raise ValueError(
                        f"The files disagree on the type of column {name!r}: it is {first.types[name]} in "
                        f"{first.path}, but {file.types[name]} in {file.path}."
                    )

    def _survey(self) -> Survey:
        options, names = self._options, self._features
        positions = self._named_categorical | {
            position
            for position, name in enumerate(names)
            if options.missing != "raise"
            or name in self._notes.categorical
            or any(file.kind(name) not in (NUMBERS, NOTHING) for file in self._files)
        }
        if not positions and not options.labels:
            return Survey(self._n_stored)
        typed = self._named_categorical | {
            j for j in positions if any(file.is_categorical(names[j]) for file in self._files)
        }

        def survey(piece: Piece) -> Survey:
            result = Survey.of(piece, options)
            for position, tally in result.tallies.items():
                tally.typed = position in typed  # as it was written; all text is read as categorical
                tally.remedy = self._files[0].remedy_for_numbers
            return result

        given = {"y": self._given["y"]} if options.labels else {}
        return Survey.merge(map(survey, self._pieces(positions, given if self._counts else None)), names)

    def _pieces(self, only: Container[int] | None = None, given: Vectors | None = None) -> Iterator[Piece]:
        """A pass over the features at some positions, and some vectors. By default, over all of both."""
        if self._held is not None:
            yield from self._held
            return
        given = self._given if given is None else given
        features = [name for j, name in enumerate(self._features) if only is None or j in only]
        stored = [name for name in features if name not in self._coded]
        columns = list(dict.fromkeys([*stored, *named_columns(given)]))
        start = n_rows = n_dropped = 0
        for native, place in read_ahead(self._tables(columns, self._n_stored if self.is_small else None)):
            rows = slice(start, start + len(native))
            vectors = {
                role: value if isinstance(value, str) else value[rows] for role, value in given.items()
            }
            table = Table(native, place, self._notes)
            table.ready.update((name, self._coded[name][rows]) for name in features if name in self._coded)
            piece = read_table(table, self._features, vectors, place, self._options, only)
            start, n_rows, n_dropped = rows.stop, n_rows + piece.n_rows, n_dropped + piece.n_dropped
            yield piece
        self._counts = n_rows, n_dropped

    def _tables(self, columns: Sequence[str], size: int | None) -> Generator[tuple[Any, Place]]:
        for file in self._files:
            first_row = 0
            for table in file.tables(columns, self._options.n_threads != 1, size):
                yield table, Place(file.path, first_row)
                first_row += len(table)
