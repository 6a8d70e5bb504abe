"""Collecting a window's chunks, which decoding threads deliver in any order."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_ragged.ops.memory import empty
from torch_ragged.schema import Field, Schema
from torch_ragged.table import Lists, Table, Text, join

Chunks = dict[str, list]  # each column of a window, in parts

_HEADROOM = 1.15
_MOST_IN_32_BITS = 2**31 - 1


class Collector:
    """With `joined`, numbers, lists of them and text are copied into one part as they arrive.

    A chunk is then copied while it is still in cache, and the decoder reuses its memory at once,
    where holding it would double the window. Chunks that are read ahead wait as they are for
    `open`, so that a window takes the rest of its memory only when its turn has come.
    """

    def __init__(
        self, schema: Schema, columns: Sequence[str], rows: int, nbytes: int, joined: bool
    ) -> None:
        self._fields = {name: schema[name] for name in columns}
        self._rows, self._nbytes, self._joined = rows, nbytes, joined
        self._columns: dict[str, _Column] = {}
        self._early: list[tuple[int, Table]] | None = []
        self._lock = threading.Lock()

    def open(self) -> None:
        self._columns = {name: self._column(field) for name, field in self._fields.items()}
        with self._lock:
            early, self._early = self._early, None
        while early:
            self.put(*early.pop())

    def put(self, row: int, table: Table) -> None:
        with self._lock:
            if self._early is not None:
                self._early.append((row, table))
                return
        for name, chunk in table.columns.items():
            self._columns[name].put(row, chunk)

    def finish(self) -> Chunks:
        return {name: self._columns.pop(name).finish() for name in list(self._columns)}

    def _column(self, field: Field) -> "_Column":
        if not self._joined or field.depth + field.is_text > 1:
            return _Parts()
        if field.is_text:
            return _Texts(self._rows, self._nbytes)
        if field.depth:
            return _Items(self._rows, self._nbytes)
        return _Scalars(empty((self._rows, *field.shape), field.storage))


class _Parts:
    def __init__(self) -> None:
        self._by_row: dict[int, Any] = {}

    def put(self, row: int, chunk: Any) -> None:
        self._by_row[row] = chunk

    def finish(self) -> list[Any]:
        return [self._by_row[row] for row in sorted(self._by_row)]


class _Scalars:
    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def put(self, row: int, chunk: np.ndarray) -> None:
        self._values[row : row + len(chunk)] = chunk

    def finish(self) -> list[np.ndarray]:
        return [self._values]


class _Items:
    """Items lie in the order of their arrival, which starts and stops undo.

    Their number is guessed from the first chunk. Chunks that do not fit are joined on at the end.
    Starts and stops have 32 bits while they can, since the plan allows a row 8 bytes for both.
    """

    def __init__(self, rows: int, most_bytes: int) -> None:
        self._starts, self._stops = empty((rows,), np.int32), empty((rows,), np.int32)
        self._most_bytes, self._lock = most_bytes, threading.Lock()
        self._room: np.ndarray | None = None
        self._overflow: list[np.ndarray] = []
        self._items = self._in_room = 0

    def put(self, row: int, chunk: Lists) -> None:
        items, offsets = chunk.flatten()
        with self._lock:
            if self._room is None:
                self._room = self._guess(items, len(chunk))
            first, self._items = self._items, self._items + len(items)
            if fits := self._items <= len(self._room):
                self._in_room = self._items
            else:
                self._overflow.append(items)
            if self._items > _MOST_IN_32_BITS:
                self._starts = self._starts.astype(np.int64, copy=False)
                self._stops = self._stops.astype(np.int64, copy=False)
            np.add(offsets[:-1], first, out=self._starts[row : row + len(chunk)])
            np.add(offsets[1:], first, out=self._stops[row : row + len(chunk)])
        if fits:
            self._room[first : first + len(items)] = items

    def finish(self) -> list[Lists]:
        assert self._room is not None
        values = self._room[: self._in_room]
        if self._overflow:
            values = join([values, *self._overflow])
        return [Lists(values, self._starts, self._stops)]

    def _guess(self, items: np.ndarray, rows: int) -> np.ndarray:
        scale = min(len(self._starts) / rows, self._most_bytes / max(items.nbytes, 1))
        return empty((int(len(items) * scale * _HEADROOM), *items.shape[1:]), items.dtype)


class _Texts:
    def __init__(self, rows: int, most_bytes: int) -> None:
        self._data, self._nulls = _Items(rows, most_bytes), np.zeros(rows, bool)

    def put(self, row: int, chunk: Text) -> None:
        self._data.put(row, chunk.data)
        if chunk.nulls is not None:
            self._nulls[row : row + len(chunk)] = chunk.nulls

    def finish(self) -> list[Text]:
        (data,) = self._data.finish()
        return [Text(data, self._nulls if self._nulls.any() else None)]


_Column = _Parts | _Scalars | _Items | _Texts
