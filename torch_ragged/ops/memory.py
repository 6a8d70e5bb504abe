"""Reusing host memory. Fresh pages cost more to fault in than a kernel takes to fill them."""

import contextlib
import math
import mmap
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

SMALL = 64 << 10  # malloc reuses these well by itself
_ALIGNMENT = 64
_MAPPED = 512 << 10
_HUGE_PAGE = 2 << 20

_recycler: ContextVar["Recycler | None"] = ContextVar("recycler", default=None)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty`, from this thread's `Recycler` if it has one."""
    recycler, dtype = _recycler.get(), np.dtype(dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    if recycler is None or nbytes < SMALL or dtype.hasobject:
        return np.empty(shape, dtype)
    return recycler.lend(nbytes, dtype).reshape(shape)


class Recycler:
    """Lends blocks as arrays, and has a block back once nothing views it any more.

    Blocks return from any thread, also in the middle of `lend`, so there is no lock: each change
    is one atomic operation on a list or dict.
    """

    def __init__(self, idle_bytes: int) -> None:
        self._idle_bytes = idle_bytes
        self._idle: defaultdict[int, list[memoryview]] = defaultdict(list)
        self._lent: dict[int, tuple[weakref.ref[np.ndarray], memoryview]] = {}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _recycler.set(self)
        try:
            yield
        finally:
            _recycler.reset(token)

    def lend(self, nbytes: int, dtype: np.dtype) -> np.ndarray:
        block = self._block(nbytes)
        array = np.frombuffer(block, dtype, nbytes // dtype.itemsize)
        watcher = weakref.ref(array, self._take_back)
        self._lent[id(watcher)] = watcher, block
        return array

    def close(self) -> None:
        """Free the idle blocks. The others are freed with their arrays."""
        self._lent.clear()
        self._idle.clear()

    def hand_over(self, heir: "Recycler", most_bytes: int) -> None:
        """Give another recycler idle blocks, until it has about `most_bytes` of them."""
        room = most_bytes - sum(size * len(idle) for size, idle in heir._idle.copy().items())
        for size, idle in sorted(self._idle.copy().items(), reverse=True):
            with contextlib.suppress(IndexError):  # none is left
                while room >= size:
                    heir._idle[size].append(idle.pop())
                    room -= size

    def _block(self, nbytes: int) -> memoryview:
        size = _size_class(nbytes)
        if idle := self._idle.get(size) or self._idle.get(_size_class(size + 1)):
            try:
                return idle.pop()  # the latest, which may still be in cache
            except IndexError:  # another thread was quicker
                pass
        self._make_room(size)
        return _allocate(size)

    def _make_room(self, size: int) -> None:
        """Where much lies idle, free as much as is about to be allocated."""
        classes = self._idle.copy().items()
        if sum(each * len(idle) for each, idle in classes) > self._idle_bytes:
            for each, idle in sorted(classes, key=lambda item: -item[0] * len(item[1])):
                count = min(len(idle), -(-size // each))
                del idle[:count]  # the longest idle
                if (size := size - count * each) <= 0:
                    break

    def _take_back(self, watcher: Any) -> None:
        if loan := self._lent.pop(id(watcher), None):
            self._idle[len(loan[1])].append(loan[1])


def _allocate(size: int) -> memoryview:
    if size < _MAPPED:
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        return raw[-raw.ctypes.data % _ALIGNMENT :][:size].data
    # malloc would keep these once freed, in a heap for each thread, and memory would creep.
    pages = mmap.mmap(-1, size + -size % _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError, AttributeError):  # a system without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE, 0, size - size % _HUGE_PAGE)  # a last one would be waste
    return memoryview(pages)[:size]


def _size_class(nbytes: int) -> int:
    """Rounded up to one of four sizes in each doubling."""
    step = 1 << (nbytes.bit_length() - 3)
    return -(-nbytes // step) * step
