"""Where batches are built. The executor is the same for all: a back end only places memory."""

import contextlib
import functools
import importlib.util
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from torch_ragged.batch import Batch
from torch_ragged.runtime.run import Run
from torch_ragged.table import concat

NO_CUDA_IN_WORKERS = (
    'A pipe that uses "cuda" can\'t run in DataLoader workers, and has no need of them: '
    "its own threads feed the GPU. Use num_workers=0."
)

_PIECE_BYTES = 32 << 20  # a cache goes up in pieces, so that little memory is ever pinned
_BACKLOG = 8  # runs or pieces that the side stream may have yet to finish


class Host:
    """Values stay in NumPy arrays, and numba kernels gather them."""

    run_bytes = 16 << 20  # large enough that threads seldom wait for the GIL

    def in_use(self) -> AbstractContextManager[Any]:
        """The setting of every thread that places columns or builds runs."""
        return contextlib.nullcontext()

    def place(self, parts: Sequence[Any]) -> Any:
        """One column from its parts, with its values where the kernels are."""
        return concat(parts)

    def send(self, run: Run) -> Run:
        """Finish a run on the thread that built it."""
        return run

    def receive(self, run: Run) -> Iterator[Batch]:
        """The run's batches, on the consumer's thread."""
        return iter(run)


class Device(Host):
    """Values are uploaded once a window, and Triton kernels gather them."""

    run_bytes = 32 << 20  # large enough to hide the cost of a launch

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def place(self, parts: Sequence[Any]) -> Any:
        return concat(parts, self._upload)

    def send(self, run: Run) -> Run:
        """Upload what was built on the host: offsets, masks and computed columns."""

        def arrive(array: Any) -> Any:
            on_host = isinstance(array, np.ndarray) and array.dtype != object
            return self._upload([array]) if on_host else array

        blocks = {key: block.map_arrays(arrive) for key, block in run.blocks.items()}
        return replace(run, blocks=blocks, ready=self._mark())

    def keep(self, values: np.ndarray) -> torch.Tensor:
        """Upload an array of any size, for a cache."""
        with self.in_use():
            kept = self._upload([values[:0]]).new_empty(values.shape)
            step = max(1, _PIECE_BYTES // max(values[:1].nbytes, 1))
            for start in range(0, len(values), step):
                kept[start : start + step] = self._upload([values[start : start + step]])
                self._mark()
        return kept

    def free_bytes(self) -> int:
        return sys.maxsize

    def _mark(self) -> Any:
        """What a consumer must wait for: nothing, where work is done as it is issued."""
        return None

    def _upload(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        from torch_ragged.ops import staged  # imports Triton

        return staged.upload(arrays, self.device)


class Cuda(Device):
    """All work goes to one side stream, in order. The consumer's stream waits for it.

    The side stream never waits for the consumer's. It also owns all of the memory, so only a run's
    outputs, which the consumer reads, need `record_stream`.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = _side_stream(device)
        self._sent: deque[torch.cuda.Event] = deque()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def receive(self, run: Run) -> Iterator[Batch]:
        batches, index, prepared = iter(run), self.device.index, None
        # `current_stream` builds an object, which costs as much as the rest of a step.
        current = torch._C._cuda_getCurrentRawStream
        for _ in range(len(run)):
            if current(index) != prepared:
                prepared, stream = current(index), torch.cuda.current_stream(self.device)
                stream.wait_event(run.ready)
                for array in run.arrays:
                    if isinstance(array, torch.Tensor):
                        array.record_stream(stream)
            yield next(batches)

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()  # what torch holds for other streams is of no use to this one
        return torch.cuda.mem_get_info(self.device)[0]

    def _mark(self) -> torch.cuda.Event:
        """An event after the work so far.

        Pinned memory is reused only once its upload is done. So that it stays bounded where the
        link is slower than the host, this waits if the side stream has fallen far behind.
        """
        event = self._stream.record_event(torch.cuda.Event(blocking=True))
        self._sent.append(event)
        if len(self._sent) > _BACKLOG:
            with contextlib.suppress(IndexError):  # other threads came between
                self._sent.popleft().synchronize()
        return event


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all passes: torch reuses freed memory only on the stream that it was made for."""
    return torch.cuda.Stream(device, priority=-1)


def backend_for(device: torch.device) -> Host:
    if device.type != "cuda":
        return Host()
    if get_worker_info():
        raise RuntimeError(NO_CUDA_IN_WORKERS)
    index = torch.cuda.current_device() if device.index is None else device.index
    return Cuda(torch.device("cuda", index))


def check_device(device: torch.device) -> None:
    if device.type != "cuda":
        return
    if (count := torch.cuda.device_count()) <= (device.index or 0):
        raise RuntimeError(
            f"There is no GPU {str(device)!r}: torch {torch.__version__} sees {count}. Check the "
            "driver, CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or stay on the CPU."
        )
    if importlib.util.find_spec("triton") is None:
        raise ImportError(
            "Building batches on a GPU needs Triton: pip install triton. Or build them on the CPU "
            'and move each with batch.to("cuda").'
        )
