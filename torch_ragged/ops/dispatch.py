"""The kernels on tensors, numba's or Triton's by device. Arguments are already checked."""

import functools
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import cpu
from torch_ragged.ops.bits import as_bits


def uses_triton(tensor: torch.Tensor) -> bool:
    if tensor.is_cpu:
        return False
    if tensor.is_cuda:
        return True
    raise ValueError(f"The ops run on cpu and cuda, not {tensor.device}: move the tensors there")


def to_padded(
    values: torch.Tensor, offsets: torch.Tensor, width: int, **options: Any
) -> torch.Tensor:
    """`[rows, width, ...]`; `options` are those of the `pad` kernels."""
    shape = (offsets.shape[0] - 1, width, *values.shape[1:])
    if uses_triton(values):
        flat = _gpu().pad(_plain(values), offsets[:-1], offsets[1:], width, **options)
        # Not a view, which autograd would forbid callers to change in place.
        return flat.resize_(shape)
    bounds = offsets.numpy()
    padded = cpu.pad(_array(values), bounds[:-1], bounds[1:], width, **options)
    return _tensor(padded.reshape(shape), values.dtype)


def to_slots(
    values: torch.Tensor,
    starts: torch.Tensor,
    stops: torch.Tensor,
    slots: torch.Tensor,
    *,
    left: bool,
    total: int,
    widest: int | None,
) -> torch.Tensor:
    """Each row in a slot of its own size, with zeros where it does not fill it."""
    if uses_triton(values):
        return _gpu().pad(
            _plain(values), starts, stops, slots, left=left, total=total, widest=widest
        )
    padded = cpu.pad(_array(values), starts.numpy(), stops.numpy(), slots.numpy(), left=left)
    return _tensor(padded, values.dtype)


def compact(
    values: torch.Tensor, starts: torch.Tensor, stops: torch.Tensor, offsets: torch.Tensor,
    **sizes: int,
) -> torch.Tensor:  # fmt: skip
    if uses_triton(values):
        return _gpu().compact(_plain(values), starts, stops, offsets, **sizes)
    items = cpu.compact(_array(values), starts.numpy(), stops.numpy(), offsets.numpy())
    return _tensor(items, values.dtype)


def coo_indices(offsets: torch.Tensor, width: int, left: bool, **sizes: int) -> torch.Tensor:
    """`[2, items]` for one batch."""
    cuts, widths = offsets.new_tensor([0, len(offsets) - 1]), offsets.new_full((1,), width)
    if uses_triton(offsets):
        flat = _gpu().coo_indices(offsets, cuts, widths, left, **sizes)
    else:
        flat = torch.from_numpy(
            cpu.coo_indices(offsets.numpy(), cuts.numpy(), widths.numpy(), left)
        )
    return flat.view(2, len(flat) // 2)


@functools.cache
def _gpu() -> Any:
    from torch_ragged.ops import gpu  # imports Triton

    return gpu


def _plain(values: torch.Tensor) -> torch.Tensor:
    """With no lazy conjugation or negation, which the bits in memory would not show."""
    return values.resolve_conj().resolve_neg() if values.is_conj() or values.is_neg() else values


def _array(values: torch.Tensor) -> np.ndarray:
    return as_bits(_plain(values)).numpy()


def _tensor(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    # NumPy gives an empty array strides of 0, which torch.compile would not expect.
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype, device="cpu")
    tensor = torch.from_numpy(array)
    return tensor if tensor.dtype == dtype else tensor.view(dtype)
