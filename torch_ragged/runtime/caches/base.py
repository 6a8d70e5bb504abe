"""What all caches share."""

import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.ops.memory import Recycler
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.layout import Portion
from torch_ragged.table import Table


class Cache(Source):
    """Keeps each column from when it is first needed.

    Its groups and identity are its source's, so the order of rows and saved states are too.
    """

    def __init__(self, source: Source) -> None:
        self._source, self.schema = source, source.schema
        self.fill_null, self.threads = source.fill_null, source.threads
        self._columns: dict[str, Any] = {}
        self._sizes: Groups | None = None
        self._locks: dict[int, threading.RLock] = {}
        self.spare = Recycler(0)  # cached epochs are short, and fresh pages would be much of each

    def __repr__(self) -> str:
        return f"{self._source!r}.cache()"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_columns": {}, "_locks": {}, "spare": Recycler(0)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def portions(self) -> tuple[Portion, ...]:
        return self._source.portions

    def groups(self, columns: Sequence[str]) -> Groups:
        return self._source.groups(columns)

    def identity(self) -> dict[str, str]:
        return self._source.identity()

    def version(self) -> str:
        return self._source.version()

    def prepare(self, columns: Sequence[str]) -> None:
        self.resident(columns)

    def resident(self, columns: Sequence[str]) -> Table:
        if not all(name in self._columns for name in columns):
            with self._lock:
                if missing := [name for name in columns if name not in self._columns]:
                    self._columns.update(self._fill(missing))
        return Table({name: self._columns[name] for name in columns}, self._rows.num_rows)

    def read(
        self, group: int, columns: Sequence[str], start: int, stop: int, chunk_rows: int
    ) -> Iterator[Table]:
        first = int(self._rows.first_row[group])
        yield self.resident(columns)[first + start : first + stop]  # views, so one is enough

    def stored_lengths(self, column: str) -> np.ndarray:
        """Measuring a column costs as much as caching it, and the cached offsets then say it."""
        return lengths_of(self.resident([column]).columns[column])

    def forget(self, column: str) -> None:
        self._columns.pop(column, None)

    @abstractmethod
    def _fill(self, columns: Sequence[str]) -> dict[str, Any]:
        """These columns, whole. One thread at a time calls this."""

    def _estimate(self, columns: Sequence[str]) -> int:
        return int(self.groups(columns).nbytes.sum())

    @property
    def _rows(self) -> Groups:
        self._sizes = self._sizes or self.groups([])
        return self._sizes

    @property
    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may copy a lock that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())


def lengths_of(lists: Any) -> np.ndarray:
    return np.subtract(lists.stops, lists.starts, out=np.empty(len(lists), np.int32))
