"""How multiprocessing pickles a batch: all of its CPU tensors as one block of bytes."""

from typing import Any

import numpy as np
import torch

from torch_ragged.batch import mailbox
from torch_ragged.batch.core import Batch, Labeled
from torch_ragged.ops import sparse
from torch_ragged.ops.bits import as_storage

_DTYPE_NAMES = {
    getattr(torch, name): name
    for name in ["bool", "bfloat16", *(np.dtype(code).name for code in "bhiqBHIQefd")]
}

# Where one dense tensor lies in the block: its first byte, dtype and shape.
_Place = tuple[int, str, tuple[int, ...]]


def reduce_batch(batch: Batch) -> tuple[Any, ...]:
    return _receive_batch, (list(batch), _send(list(batch.values())))


def reduce_labeled(pair: Labeled) -> tuple[Any, ...]:
    keys = [list(half) if type(half) is Batch else None for half in pair]
    values = [v for half in pair for v in (half.values() if type(half) is Batch else [half])]
    return _receive_labeled, (keys, _send(values))


def _receive_batch(keys: list[str], parcel: tuple[Any, ...]) -> Batch:
    return Batch.of(zip(keys, _receive(*parcel), strict=True))


def _receive_labeled(keys: list[list[str] | None], parcel: tuple[Any, ...]) -> Labeled:
    values = iter(_receive(*parcel))
    return Labeled._make(
        next(values) if half is None else Batch.of((key, next(values)) for key in half)
        for half in keys
    )


def _send(values: list[Any]) -> tuple[Any, ...]:
    """Swap each plain tensor for its place in a block. Anything else is pickled as usual."""
    arrays: list[tuple[int, np.ndarray]] = []
    size = 0

    def place(tensor: torch.Tensor) -> _Place:
        nonlocal size
        start, array = size, as_storage(tensor)
        arrays.append((start, array))
        size += array.nbytes + -array.nbytes % mailbox.ALIGNMENT
        return start, _DTYPE_NAMES[tensor.dtype], array.shape

    def fill(block: Any) -> None:
        for start, array in arrays:
            np.ndarray(array.shape, array.dtype, block, start)[...] = array

    dense, scattered = {}, {}
    for i, value in enumerate(values):
        if not _is_plain(value):
            continue
        if value.layout == torch.strided:
            dense[i], values[i] = place(value), None
        elif value.layout in sparse.LAYOUTS:
            places = [place(part) for part in sparse.parts(value)]
            coalesced = value.is_sparse and value.is_coalesced()
            scattered[i], values[i] = (places, tuple(value.shape), coalesced), None
    return values, dense, scattered, size, mailbox.post(size, fill)


def _receive(
    values: list[Any],
    dense: dict[int, _Place],
    scattered: dict[int, Any],
    size: int,
    receipt: mailbox.Receipt,
) -> list[Any]:
    block = mailbox.collect(size, receipt)
    for i, place in dense.items():
        values[i] = _view(block, *place)
    for i, (places, shape, coalesced) in scattered.items():
        values[i] = sparse.from_parts([_view(block, *place) for place in places], shape, coalesced)
    return values


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and value.dtype in _DTYPE_NAMES
        and not (value.requires_grad or value.is_nested)
    )


def _view(block: np.ndarray, start: int, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    if dtype == "bfloat16":
        return _view(block, start, "int16", shape).view(torch.bfloat16)
    return torch.from_numpy(np.ndarray(shape, dtype, block, start))
