"""Where batches are built. The executor is the same for all: a back end only places memory."""

import contextlib
import importlib.util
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


class Host:
    """Values stay in NumPy arrays, and numba kernels gather them."""

    run_bytes = 4 << 20  # small enough to stay in cache until it is used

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

    run_bytes = 64 << 20  # large enough to hide the cost of a launch

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def place(self, parts: Sequence[Any]) -> Any:
        return concat(parts, self._upload)

    def send(self, run: Run) -> Run:
        """Upload what was built on the host: offsets, masks and computed columns."""

        def arrive(array: Any) -> Any:
            on_host = isinstance(array, np.ndarray) and array.dtype != object
            return self._upload([array]) if on_host else array

        return replace(run, blocks={k: block.map_arrays(arrive) for k, block in run.blocks.items()})

    def _upload(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        from torch_ragged.ops import staged  # imports Triton

        return staged.upload(arrays, self.device)


class Cuda(Device):
    """All work goes to one side stream, in order. The consumer's stream waits for it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield

    def send(self, run: Run) -> Run:
        run = super().send(run)
        return replace(run, ready=self._stream.record_event())

    def receive(self, run: Run) -> Iterator[Batch]:
        batches, prepared = iter(run), None
        for _ in range(len(run)):
            if (stream := torch.cuda.current_stream(self.device)) != prepared:
                prepared = stream
                stream.wait_event(run.ready)
                for array in run.arrays:
                    if isinstance(array, torch.Tensor):
                        array.record_stream(
                            stream
                        )  # or its memory could be reused while it is read
            yield next(batches)


def backend_for(device: torch.device) -> Host:
    if device.type != "cuda":
        return Host()
    if get_worker_info():
        raise RuntimeError(
            'A pipe that uses "cuda" can\'t run in DataLoader workers, and has no need of them: '
            "its own threads feed the GPU. Use num_workers=0."
        )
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
