"""Collecting a window's chunks, which decoding threads deliver in any order."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_ragged.ops.memory import empty
from torch_ragged.schema import Schema
from torch_ragged.table import Lists, Table, join

Chunks = dict[str, list]  # each column of a window, in parts

_HEADROOM = 1.15


class Collector:
    """With `joined`, numbers and lists of them are copied into one part as they arrive.

    A chunk is then copied while it is still in cache, and the decoder reuses its memory at once,
    where holding it would double the window.
    """

    def __init__(
        self, schema: Schema, columns: Sequence[str], rows: int, nbytes: int, joined: bool
    ) -> None:
        self._columns: dict[str, _Parts | _Scalars | _Items] = {}
        for name in columns:
            field = schema[name]
            if not joined or field.is_text or field.depth > 1:
                self._columns[name] = _Parts()
            elif field.depth:
                self._columns[name] = _Items(rows, nbytes)
            else:
                self._columns[name] = _Scalars(empty((rows, *field.shape), field.storage))

    def put(self, row: int, table: Table) -> None:
        for name, chunk in table.columns.items():
            self._columns[name].put(row, chunk)

    def finish(self) -> Chunks:
        return {name: self._columns.pop(name).finish() for name in list(self._columns)}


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
    """

    def __init__(self, rows: int, most_bytes: int) -> None:
        self._starts, self._stops = empty((rows,), np.int64), empty((rows,), np.int64)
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
        if fits:
            self._room[first : first + len(items)] = items
        np.add(offsets[:-1], first, out=self._starts[row : row + len(chunk)])
        np.add(offsets[1:], first, out=self._stops[row : row + len(chunk)])

    def finish(self) -> list[Lists]:
        assert self._room is not None
        values = self._room[: self._in_room]
        if self._overflow:
            values = join([values, *self._overflow])
        return [Lists(values, self._starts, self._stops)]

    def _guess(self, items: np.ndarray, rows: int) -> np.ndarray:
        scale = min(len(self._starts) / rows, self._most_bytes / max(items.nbytes, 1))
        return empty((int(len(items) * scale * _HEADROOM), *items.shape[1:]), items.dtype)
