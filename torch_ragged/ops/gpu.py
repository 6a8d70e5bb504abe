"""The GPU kernels, on torch tensors: the twins of `cpu.py`, whose docstring gives the terms.

Index arrays are contiguous int64 tensors on the device of the values. Work goes to that device's
current stream and nothing waits for it, so sizes that `cpu.py` reads from an index array come from
the caller: `total` is `slots[-1]` or `offsets[-1]`, and `widest`, if known, is at least the biggest
slot, which can save a launch.

Importing this module imports Triton.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch

from torch_ragged.ops.bits import WORDS, as_bits

try:
    from torch_ragged.ops import triton_kernels as kernels
except ModuleNotFoundError as error:
    raise ImportError(
        "Ragged data on a GPU needs Triton: pip install 'torch-ragged[triton]', "
        "or install a CUDA build of torch for Linux, which brings it."
    ) from error

Slots = int | torch.Tensor

# (most places in a typical slot, rows of a tile, columns of a tile). With four warps, each thread
# has eight accesses in flight. These are all the shapes there are, so compiling soon ends.
TILES = ((8, 128, 8), (160, 32, 32), (math.inf, 4, 256))
TAIL_TILE = (1, 1024)


def empty(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(shape)


def pad(
    values: torch.Tensor,
    starts: torch.Tensor,
    stops: torch.Tensor,
    slots: Slots,
    *,
    left: bool,
    keep_last: bool = False,
    fill: bytes = b"\0",
    total: int | None = None,
    widest: int | None = None,
) -> torch.Tensor:
    """Put each row in its slot, cut to fit, and repeat the bits of `fill` everywhere else."""
    rows, uniform = len(starts), not isinstance(slots, torch.Tensor)
    width = int(slots) if uniform else 0
    if uniform:
        total = rows * width
    elif total is None:
        raise TypeError("slots given as offsets need total=, their last entry")
    out = empty((total, *values.shape[1:]), values)
    if out.numel() == 0:
        return out

    values = values.contiguous()
    item_bytes = out.nbytes // total
    place_bytes = math.gcd(16, item_bytes, values.data_ptr())
    word, places = WORDS[min(place_bytes, 8)], item_bytes // place_bytes
    pattern = int.from_bytes(fill * (8 // len(fill)), "little", signed=True)
    arguments = (
        _words(values, word), starts, stops, starts if uniform else slots, _words(out, word),
        rows, total, width, places, _spans(width * places), len(values), int(left), int(keep_last),
        pattern,
    )  # fmt: skip
    with torch.cuda.device_of(out):
        for programs, shape in _launches(rows, total, places, uniform, widest):
            kernels.pad[(programs,)](*arguments, *shape, place_bytes // word.itemsize)
    return out


def compact(
    values: torch.Tensor,
    starts: torch.Tensor,
    stops: torch.Tensor,
    offsets: torch.Tensor,
    *,
    total: int,
    widest: int | None = None,
) -> torch.Tensor:
    """Put the rows end to end, at `offsets`: padding to slots that fit exactly."""
    return pad(values, starts, stops, offsets, left=False, total=total, widest=widest)


def coo_indices(
    offsets: torch.Tensor,
    cuts: torch.Tensor,
    widths: torch.Tensor,
    left: bool,
    *,
    total: int,
    widest: int | None = None,
) -> torch.Tensor:
    """Sparse indices for a run of batches, laid out as `cpu.coo_indices` describes."""
    out, rows = empty((2 * total,), offsets), len(offsets) - 1
    with torch.cuda.device_of(out):
        for programs, shape in _launches(rows, total, 1, False, widest):
            kernels.coo_indices[(programs,)](
                cuts, widths, offsets, out, rows, total, len(widths), int(left), *shape
            )
    return out


def take(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`values[rows]`."""
    return as_bits(values).index_select(0, rows).view(values.dtype)


def _launches(
    rows: int, total: int, places: int, uniform: bool, widest: int | None
) -> Iterator[tuple[int, tuple[Any, int, int]]]:
    """How many programs to run, and with which mode and tile shape.

    Grids have one dimension, whose limit of 2**31 - 1 is beyond any output that fits a device.
    """
    if rows == 0 or total == 0:
        return
    typical = total * places // rows
    _, tile_rows, tile_columns = next(tile for tile in TILES if typical <= tile[0])
    blocks = -(-rows // tile_rows)
    if uniform:
        yield blocks * _spans(typical), (kernels.UNIFORM.value, tile_rows, tile_columns)
        return
    yield blocks, (kernels.HEADS.value, tile_rows, tile_columns)
    if _spans((total if widest is None else int(widest)) * places) > 1:
        yield _spans(total * places), (kernels.TAILS.value, *TAIL_TILE)


def _spans(places: int) -> int:
    return -(-places // kernels.SPAN.value)


def _words(tensor: torch.Tensor, word: torch.dtype) -> torch.Tensor:
    # A contiguous tensor of one element may have any stride, which `view` would refuse.
    return tensor.as_strided((tensor.numel(),), (1,)).view(word)
