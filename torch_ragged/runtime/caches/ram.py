"""`.cache()`: columns in RAM. Forked processes inherit them, and spawned ones map them."""

import contextlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from torch_ragged.io.source import Source
from torch_ragged.runtime.caches.base import Cache
from torch_ragged.runtime.caches.buffers import assemble, buffer_dtypes, decode, split
from torch_ragged.runtime.caches.room import check_ram
from torch_ragged.table import Table, nbytes

_MOVE_BYTES = 16 << 20
_STEPS_OF_SLACK = 4  # the size is an estimate, so there must always be room to go on a little

_Places = dict[str, dict[str, tuple[np.dtype, int, int]]]  # dtype, count, offset


class RamCache(Cache):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._shared: list[_Shared] = []

    def __getstate__(self) -> dict[str, Any]:
        """A process that is being started shares the columns. Any other copy starts empty."""
        return {**super().__getstate__(), "_shared": self._share() if get_spawning_popen() else []}

    def resident(self, columns: Sequence[str]) -> Table:
        already = self._source.resident(columns)
        return super().resident(columns) if already is None else already

    def _fill(self, columns: Sequence[str]) -> dict[str, Any]:
        found = {n: s.buffers(n) for s in self._shared for n in columns if n in s.places}
        if missing := [name for name in columns if name not in found]:
            found |= self._decode(missing)
        return {name: self._assemble(name, buffers) for name, buffers in found.items()}

    def _decode(self, columns: Sequence[str]) -> dict[str, dict[str, np.ndarray]]:
        held, left = self._held_bytes(), self._estimate(columns)
        check_ram(left, held + left)
        piles = {
            name: {
                buffer: _Pile(dtype, self._estimate([name]))
                for buffer, dtype in buffer_dtypes(self.schema[name]).items()
            }
            for name in columns
        }
        with contextlib.closing(decode(self._source, columns)) as steps:
            for additions in steps:
                step = sum(piles[n][b].extend(parts) for (n, b), parts in additions.items())
                held, left = held + step, max(left - step, 0)
                check_ram(max(left, _STEPS_OF_SLACK * step), held + left)
        return {name: {b: pile.finish() for b, pile in piles[name].items()} for name in columns}

    def _share(self) -> list["_Shared"]:
        """Move the columns to shared memory, which is slower to read, so only on demand."""
        with self._lock:
            shared = {name for memory in self._shared for name in memory.places}
            if own := {n: split(column) for n, column in self._columns.items() if n not in shared}:
                check_ram(max(nbytes(self._columns[name]) for name in own), self._held_bytes())
                memory = _Shared.sized_for(own)
                for name in list(own):  # one by one, so that only one is ever held twice
                    buffers = memory.buffers(name)
                    for buffer, array in own.pop(name).items():
                        buffers[buffer][:] = array
                    self._columns[name] = self._assemble(name, buffers)
                self._shared.append(memory)
            return self._shared

    def _assemble(self, name: str, buffers: Mapping[str, np.ndarray]) -> Any:
        for array in buffers.values():
            array.flags.writeable = False
        return assemble(self.schema[name], self._rows.num_rows, buffers)

    def _held_bytes(self) -> int:
        return sum(map(nbytes, list(self._columns.values())))


class _Pile:
    """An array that grows. Pages cost nothing until they are written, so it reserves freely."""

    def __init__(self, dtype: np.dtype, estimate: int) -> None:
        self._array, self._count = np.empty(int(1.01 * estimate) // dtype.itemsize + 1, dtype), 0

    def extend(self, parts: Sequence[np.ndarray]) -> int:
        """Returns the bytes added."""
        start, stop = self._count, self._count + sum(map(len, parts))
        if stop > len(self._array):
            self._move_to(np.empty(stop + stop // 2, self._array.dtype))
        np.concatenate(parts, out=self._array[start:stop], casting="no")
        self._count = stop
        return (stop - start) * self._array.itemsize

    def finish(self) -> np.ndarray:
        self._array.resize(self._count, refcheck=False)
        return self._array

    def _move_to(self, larger: np.ndarray) -> None:
        """From the end, shrinking the old array on the way, so that little is held twice."""
        old = self.finish()
        for start in reversed(range(0, len(old), _MOVE_BYTES // old.itemsize)):
            larger[start : len(old)] = old[start:]
            old.resize(start, refcheck=False)
        self._array = larger


class _Shared:
    """A nameless file in memory. /dev/shm, which is tiny in most containers, is not involved."""

    def __init__(self, descriptor: int, places: _Places) -> None:
        self._descriptor, self.places = descriptor, places
        weakref.finalize(self, os.close, descriptor)
        self._memory = mmap.mmap(descriptor, 0)

    @classmethod
    def sized_for(cls, columns: Mapping[str, Mapping[str, np.ndarray]]) -> "_Shared":
        places: _Places = {name: {} for name in columns}
        end = 0
        for name, buffers in columns.items():
            for buffer, array in buffers.items():
                places[name][buffer] = array.dtype, len(array), end
                end += array.nbytes + -array.nbytes % 64
        descriptor = _nameless_file()
        os.ftruncate(descriptor, end + 1)  # an empty file can't be mapped
        return cls(descriptor, places)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach, (DupFd(self._descriptor), self.places)

    def buffers(self, column: str) -> dict[str, np.ndarray]:
        return {b: np.frombuffer(self._memory, *place) for b, place in self.places[column].items()}


def _attach(duplicate: Any, places: _Places) -> _Shared:
    return _Shared(duplicate.detach(), places)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("torch_ragged cache")
    with tempfile.TemporaryFile() as file:  # macOS
        return os.dup(file.fileno())
