"""Offsets from callers are checked here, once, before any kernel trusts them."""

from typing import Any

import torch

from torch_ragged.ops import cpu, dispatch

_RULE = "offsets must hold one entry more than there are rows, rising from 0 to len(values)"


def check_index(name: str, index: Any) -> None:
    if not isinstance(index, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(index).__name__}")
    if index.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"{name} must be int64 or int32, not {index.dtype}")


def check_form(offsets: Any) -> None:
    """What can be known without reading the entries."""
    check_index("offsets", offsets)
    if offsets.dim() != 1 or offsets.numel() == 0:
        raise ValueError(f"{_RULE}, but their shape is {list(offsets.shape)}")


def check_pair(values: Any, offsets: Any) -> None:
    if not isinstance(values, torch.Tensor):
        raise TypeError(f"values must be a tensor or a CuPy array, not {type(values).__name__}")
    check_form(offsets)
    if values.dim() == 0 or values.layout != torch.strided:
        raise ValueError("values must be a dense tensor with at least one dimension")
    if values.device != offsets.device:
        raise ValueError(
            f"values are on {values.device} but offsets on {offsets.device}: move them together"
        )


def measure(offsets: torch.Tensor, items: int | None = None) -> tuple[int, int]:
    """The number of items and the longest row; a ValueError if the offsets are malformed.

    On a GPU this waits for the device, once.
    """
    offsets = as_index(offsets)
    if dispatch.uses_triton(offsets):
        first, last, longest = summarize(offsets).tolist()
    else:
        first, last, longest = cpu.summarize(offsets.numpy())
    if first != 0:
        raise ValueError(f"{_RULE}, but they start at {first}")
    if longest < 0:
        row = int((offsets[1:] < offsets[:-1]).nonzero()[0])
        start, stop = offsets[row : row + 2].tolist()
        raise ValueError(f"{_RULE}, but they fall from {start} to {stop} at row {row}")
    if items is not None and last != items:
        raise ValueError(f"{_RULE}, but they end at {last} and there are {items} values")
    return last, longest


def assert_on_device(offsets: torch.Tensor, items: int, max_len: int) -> None:
    """The checks of `measure` and a limit on rows, as a device-side assertion. Nothing waits."""
    first, last, longest = summarize(offsets)
    torch._assert_async(
        (first == 0) & (last == items) & (longest >= 0) & (longest <= max_len),
        f"{_RULE}, and no row may be longer than max_len unless keep is given",
    )


def summarize(offsets: torch.Tensor) -> torch.Tensor:
    """`cpu.summarize` as a tensor on the device of `offsets`."""
    starts, stops = offsets[:-1], offsets[1:]
    if len(starts) == 0:
        return torch.cat([offsets, offsets, torch.zeros_like(offsets)])
    # Compared, not subtracted: a difference of wild entries can wrap round to a positive length.
    longest = (stops - starts).max().masked_fill((stops < starts).any(), -1)
    return torch.stack([offsets[0], offsets[-1], longest])


def as_index(tensor: torch.Tensor) -> torch.Tensor:
    """As kernels take index arrays: int64 and contiguous."""
    return (tensor if tensor.dtype == torch.int64 else tensor.long()).contiguous()


def from_lengths(lengths: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
