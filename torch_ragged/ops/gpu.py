"""The GPU kernels, on torch tensors: the twins of `cpu.py`, whose docstring gives the terms.

Index arrays are contiguous int64 tensors on the device of the values. Work goes to that device's
current stream and nothing waits for it, so sizes that `cpu.py` reads from an index array come from
the caller: `total` is `slots[-1]` or `offsets[-1]`, and `widest`, if known, is at least the biggest
slot, which lets more programs share a freak row.

Importing this module imports Triton.
"""

import math

import torch

from torch_ragged.ops.bits import WORDS, as_bits

try:
    from torch_ragged.ops import triton_kernels as kernels
except ModuleNotFoundError as error:
    raise ImportError(
        "Ragged data on a GPU needs Triton: pip install triton, "
        "or install a CUDA build of torch for Linux, which brings it."
    ) from error

Slots = int | torch.Tensor

_CHUNKS = 8  # a program's share: enough to repay reading its rows, and few enough to fill a device
_FREAK_CHUNKS, _FREAK_PARTS = 64, 64  # the same for the widest row; other blocks' spare parts idle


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
    total = int(total)  # Triton refuses NumPy's integers
    out = empty((total, *values.shape[1:]), values)
    if out.numel() == 0 or rows == 0:
        return out

    values = values.contiguous()
    item_bytes = out.nbytes // total
    skipped_bytes = int(values.storage_offset()) * values.itemsize
    place_bytes = math.gcd(16, item_bytes, values.data_ptr(), skipped_bytes)
    word, places = WORDS[min(place_bytes, 8)], item_bytes // place_bytes
    pattern = int.from_bytes(fill * (8 // len(fill)), "little", signed=True)
    grid, parts = _grid(rows, total, widest, places)
    with torch.cuda.device_of(out):
        kernels.pad[grid](
            _words(values, word), starts, stops, starts if uniform else slots, _words(out, word),
            rows, total, width, places, parts, len(values), int(left), int(keep_last), pattern,
            uniform, place_bytes // word.itemsize,
        )  # fmt: skip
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
    rows, total = len(offsets) - 1, int(total)
    out = empty((2 * total,), offsets)
    if total and rows:
        grid, parts = _grid(rows, total, widest, 1)
        with torch.cuda.device_of(out):
            kernels.coo_indices[grid](
                cuts, widths, offsets, out, rows, total, parts, len(widths), int(left)
            )
    return out


def take(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`values[rows]`."""
    return as_bits(values).index_select(0, rows).view(values.dtype)


def _grid(rows: int, total: int, widest: int | None, places: int) -> tuple[tuple[int], int]:
    """The programs to run, and how many of them share each block of rows.

    Grids have one dimension, whose limit of 2**31 - 1 is beyond any output that fits a device.
    """
    blocks, chunk = -(-rows // kernels.ROWS.value), kernels.CHUNK.value
    typical = -(-total * places // (blocks * _CHUNKS * chunk))
    freak = min(int(widest or 0) * places // (_FREAK_CHUNKS * chunk), _FREAK_PARTS)
    parts = max(typical, freak)
    return (blocks * parts,), parts


def _words(tensor: torch.Tensor, word: torch.dtype) -> torch.Tensor:
    # A contiguous tensor of one element may have any stride, which `view` would refuse.
    return tensor.as_strided((tensor.numel(),), (1,)).view(word)
