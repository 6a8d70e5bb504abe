"""Rows of unknown number: Arrow batches from another engine, or dict rows from any iterable."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import torch

from torch_ragged.io.frames import Frame, frame_of, is_table
from torch_ragged.io.nulls import check_fill_type, check_fills
from torch_ragged.io.source import Stream, StreamPass
from torch_ragged.io.unify import unify
from torch_ragged.schema import Schema
from torch_ragged.table import Table

# How far to read ahead for the type of a column that so far holds only nulls or empty lists.
_LOOKAHEAD_ROWS = 16_384
_LOOKAHEAD_BYTES = 64 * 2**20
_CHUNK_ROWS = 1024
_FIRST_CHUNK_ROWS = 256
_CHUNK_BYTES = 4 * 2**20


class ArrowStream(Stream):
    """`factory` is called once for each pass."""

    def __init__(self, factory: Callable[[], Any], *, fill_null: Any = None) -> None:
        if not callable(factory):
            raise TypeError(
                "from_batches takes a function that returns the batches anew for each epoch, such "
                f"as `lambda: relation.to_arrow_reader()`, not a {type(factory).__name__}"
            )
        check_fill_type(fill_null)
        self.factory, self.fill_null = factory, fill_null

    def __repr__(self) -> str:
        return f"from_batches({getattr(self.factory, '__name__', type(self.factory).__name__)})"

    def open(self) -> StreamPass:
        return _Pass(self._frames, self.fill_null)

    def _frames(self, columns: Callable[[], Any]) -> Generator[Frame, None, None]:
        made = batches = self.factory()  # `made` may own the connection behind a reader
        if is_table(made):
            batches = [made]
        elif hasattr(made, "__arrow_c_stream__") and not isinstance(made, pa.RecordBatchReader):
            batches = pa.RecordBatchReader.from_stream(made)
        if not isinstance(batches, Iterable):
            raise TypeError(
                "The function given to from_batches must return an Arrow stream or an iterable of "
                f"tables, not {type(made).__name__}"
            )
        with _iterating(batches) as iterator:
            number = -1
            for number, batch in enumerate(iterator):
                yield frame_of(batch, f"batch {number} of the stream", columns(), self.fill_null)
            if number < 0 and isinstance(batches, pa.RecordBatchReader):
                yield frame_of(batches.schema.empty_table(), "the stream")


class RowStream(Stream):
    """`rows` is iterated once for each pass."""

    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.rows = rows

    def __repr__(self) -> str:
        return type(self.rows).__name__

    def open(self) -> StreamPass:
        return _Pass(self._frames, self.fill_null)

    def _frames(self, columns: Callable[[], Any]) -> Generator[Frame, None, None]:
        first, size = 0, _FIRST_CHUNK_ROWS
        with _iterating(self.rows) as iterator:
            while rows := list(map(_own_dict, islice(iterator, size))):
                frame = frame_of(rows, f"rows {first} to {first + len(rows) - 1}", columns())
                first += len(rows)
                size = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES * len(rows) // max(frame.nbytes, 1)))
                yield frame


class _Pass(StreamPass):
    """The first batches set the schema; later ones are converted to it or refused."""

    def __init__(self, frames: Callable[..., Generator[Frame, None, None]], fill_null: Any) -> None:
        self._needed: Sequence[str] | None = None  # all, unless `read` asks for fewer
        self._frames, self._fill_null = frames(lambda: self._needed), fill_null
        self._ahead: deque[Frame] = deque()
        try:
            self.schema = self._look_ahead()
        except BaseException:
            self.close()
            raise

    def read(self, columns: Sequence[str]) -> Iterator[Table]:
        if len(columns) < len(self.schema):
            self._needed = columns
        with closing(self):
            while frame := self._ahead.popleft() if self._ahead else next(self._frames, None):
                if frame.num_rows:
                    if self._needed is None:
                        self._check_no_new_column(frame)
                    yield frame.table(self.schema, columns, self._fill_null)

    def close(self) -> None:
        self._ahead.clear()
        self._frames.close()

    def _look_ahead(self) -> Schema:
        rows = nbytes = 0
        untyped: set[str] | None = None
        empty = None
        for frame in self._frames:
            if not frame.num_rows:  # its types are a guess
                empty = empty or frame
                continue
            self._ahead.append(frame)
            rows, nbytes = rows + frame.num_rows, nbytes + frame.nbytes
            nulls = {name for name, leaf in frame.leaves.items() if leaf.kind == "null"}
            untyped = nulls if untyped is None else untyped & nulls
            if not untyped or rows >= _LOOKAHEAD_ROWS or nbytes >= _LOOKAHEAD_BYTES:
                break
        frames = list(self._ahead) or ([empty] if empty else [])
        schema = unify([(frame.where, frame.leaves) for frame in frames], self._fill_null)
        floats = {n for frame in frames for n, leaf in frame.leaves.items() if leaf.kind == "float"}
        schema |= {
            n: replace(schema[n], dtype=torch.float64) for n in floats if schema[n].is_integer
        }
        if schema:
            check_fills(self._fill_null, schema)
        return schema

    def _check_no_new_column(self, frame: Frame) -> None:
        for name, leaf in frame.leaves.items():
            if name not in self.schema and leaf.kind != "null":
                raise ValueError(
                    f"Column {name!r} first appears in {frame.where}. Give every batch the same "
                    "columns, or select the ones that you need."
                )


@contextmanager
def _iterating(items: Iterable[Any]) -> Iterator[Iterator[Any]]:
    """An iterator that is closed at the end, so that its engine lets go at once."""
    iterator = iter(items)
    try:
        yield iterator
    finally:
        owner = items if isinstance(items, pa.RecordBatchReader) else iterator
        if isinstance(owner, Generator | pa.RecordBatchReader):
            owner.close()


def _own_dict(row: Any) -> dict[str, Any]:
    """A copy, since a generator may fill the same dict again."""
    if not isinstance(row, Mapping):
        raise TypeError(
            f"Each row must be a dict of column names to values, not a {type(row).__name__}. "
            "Map the rows to dicts first."
        )
    return dict(row)
