"""Carries one block of bytes from a DataLoader worker to its parent.

torch makes fresh shared memory for each storage and hands its descriptor over a socket, which
costs more than the copy. Here a worker reuses a few nameless files in shared memory, and the parent
opens one through /proc, copies the block out and marks the file free. So the parent keeps no
descriptor or mapping, and the files vanish with the worker, however it ends.
"""

import contextlib
import functools
import mmap
import os
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

ALIGNMENT = 64

_SMALLEST = 32 * 1024  # below this, a block crosses faster inside the message itself
_MAX_BOXES = 32
_FREE = bytes(16)  # a box starts with this, or with the ticket of the block that it holds

# The block itself, or the path and ticket to collect it with.
Receipt = bytearray | tuple[str, bytes]


class _Box:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.file = tempfile.TemporaryFile(dir="/dev/shm", buffering=0)  # noqa: SIM115
        # Reserved now: writing to a mapping that has no room kills the process.
        os.posix_fallocate(self.file.fileno(), 0, ALIGNMENT + capacity)
        self.memory = memoryview(mmap.mmap(self.file.fileno(), 0))
        self.path = f"{os.path.realpath('/proc/self')}/fd/{self.file.fileno()}"

    @property
    def is_free(self) -> bool:
        return self.memory[: len(_FREE)] == _FREE


_boxes: list[_Box] = []
_lock = threading.Lock()


def post(size: int, fill: Callable[[Any], None]) -> Receipt:
    """Have `fill` write `size` bytes to a buffer, and return what `collect` needs to get them."""
    if size >= _SMALLEST and get_worker_info() is not None and _shares_proc_with_parent():
        with _lock:
            if box := _free_box(size):
                ticket = os.urandom(len(_FREE))
                fill(box.memory[ALIGNMENT:])
                box.memory[: len(ticket)] = ticket
                return box.path, ticket
    block = bytearray(size)
    fill(block)
    return block


def collect(size: int, receipt: Receipt) -> np.ndarray:
    """The posted bytes, in aligned memory of this process's own."""
    spare = np.empty(size + ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % ALIGNMENT
    block = spare[start : start + size]
    if not isinstance(receipt, tuple):
        block.data[:] = receipt
        return block
    path, ticket = receipt
    file = os.open(path, os.O_RDWR)
    try:
        if os.pread(file, len(ticket), 0) != ticket:
            raise RuntimeError(
                "This batch was already received, or the worker that sent it is gone"
            )
        done = 0
        while done < size:  # one read stops at 2 GiB
            done += os.preadv(file, [block[done:].data], ALIGNMENT + done)
        os.pwrite(file, _FREE, 0)
    finally:
        os.close(file)
    return block


@functools.cache
def _shares_proc_with_parent() -> bool:
    """False off Linux, and where processes may not look at each other's descriptors."""
    return os.path.exists(f"/proc/{os.getppid()}/root")


def _free_box(size: int) -> _Box | None:
    for box in [box for box in _boxes if box.is_free]:
        if box.capacity >= size:
            return box
        _boxes.remove(box)
        box.file.close()
    # Nothing may be raised here: the queue would drop the batch, and its loader wait for ever.
    with contextlib.suppress(OSError):
        if len(_boxes) < _MAX_BOXES:
            _boxes.append(_Box(size + size // 4))
            return _boxes[-1]
    return None
