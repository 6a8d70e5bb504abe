"""The calls of `cpu.py` for values on a GPU and index arrays on the host.

Indices go up with each launch. Every size is then known on the host, and nothing waits for the
device. Importing this module imports Triton.
"""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import gpu

_launching = threading.Lock()  # Triton's launcher is not made for threads


def upload(parts: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """The parts, end to end, on the device: through pinned memory, on the current stream."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    dtype = getattr(torch, parts[0].dtype.name)
    pinned = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")
    np.concatenate(parts, out=pinned.numpy(), casting="no")
    return pinned.to(device, non_blocking=True)


def pad(
    values: torch.Tensor,
    starts: np.ndarray,
    stops: np.ndarray,
    slots: int | np.ndarray,
    **options: Any,
) -> torch.Tensor:
    if isinstance(slots, np.ndarray):
        options |= _sizes(slots)
        indices: Sequence[Any] = _indices(values, starts, stops, slots)
    else:
        indices = (*_indices(values, starts, stops), slots)
    with _launching:
        return gpu.pad(values, *indices, **options)


def compact(
    values: torch.Tensor, starts: np.ndarray, stops: np.ndarray, offsets: np.ndarray
) -> torch.Tensor:
    return pad(values, starts, stops, offsets, left=False)


def coo_indices(
    like: torch.Tensor, offsets: np.ndarray, cuts: np.ndarray, widths: np.ndarray, left: bool
) -> torch.Tensor:
    on_device = _indices(like, offsets, cuts, widths)
    with _launching:
        return gpu.coo_indices(on_device[0], on_device[1], on_device[2], left, **_sizes(offsets))


def take(tensors: Sequence[torch.Tensor], rows: np.ndarray) -> list[torch.Tensor]:
    on_device = upload([rows], tensors[0].device)
    return [gpu.take(values, on_device) for values in tensors]


def _indices(like: torch.Tensor, *arrays: np.ndarray) -> Sequence[torch.Tensor]:
    return upload(arrays, like.device).split_with_sizes(list(map(len, arrays)))


def _sizes(offsets: np.ndarray) -> dict[str, int]:
    return {"total": int(offsets[-1]), "widest": int(np.diff(offsets).max(initial=0))}
