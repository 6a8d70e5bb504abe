"""The CPU kernels, on NumPy arrays.

Row `i` of a list column is `values[starts[i]:stops[i]]`. Rows may overlap and come in any order,
which is how one gather also shuffles and slices. Nothing here checks bounds: callers do.

`slots` says where rows go in the flat output: one width for all, or n + 1 offsets, so that a single
call can fill a run of batches of different widths.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torch_ragged.jit import BOOL, BYTES, INT, INTS, OUT_BYTES, OUT_INTS, inlined, kernel

Slots = int | np.ndarray

_ROWS_AHEAD = 12  # how far prefetching runs ahead of copying
_FILL_BYTES = 4096  # padding is laid down in blocks that stay in L1 until their rows arrive
_NO_OFFSETS = np.empty(0, np.int64)


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.empty(shape, dtype)


def pad(
    values: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    slots: Slots,
    *,
    left: bool,
    keep_last: bool = False,
    fill: bytes = b"\0",
) -> np.ndarray:
    """Put each row in its slot, cut to fit, and repeat the bits of `fill` everywhere else."""
    width, offsets, total = _unpack(slots, len(starts))
    out = empty((total, *values.shape[1:]), values.dtype)
    block = np.frombuffer(fill * (_FILL_BYTES // len(fill)), np.uint8)
    _pad(
        _bytes(values), _item_bytes(values), starts, stops, width, offsets, left, keep_last,
        block, _bytes(out),
    )  # fmt: skip
    return out


def compact(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Put the rows end to end. `offsets` is `offsets_of(starts, stops)`."""
    out = empty((int(offsets[-1]), *values.shape[1:]), values.dtype)
    _compact(_bytes(values), _item_bytes(values), starts, stops, _bytes(out))
    return out


def coo_indices(
    offsets: np.ndarray, cuts: np.ndarray, widths: np.ndarray, left: bool
) -> np.ndarray:
    """Sparse indices for a run of batches; batch `b` is rows `cuts[b]:cuts[b + 1]`, `widths[b]` wide.

    The result is flat. Each batch has a contiguous `[2, items]` block at `2 * offsets[cuts[b]]`.
    """
    out = empty((2 * int(offsets[-1]),), np.int64)
    _coo_indices(offsets, cuts, widths, left, out)
    return out


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`."""
    out = empty((len(rows), *values.shape[1:]), values.dtype)
    # "clip" is the mode in which NumPy writes straight to `out`; the rows are in range.
    return values.take(rows, axis=0, out=out, mode="clip")


def offsets_of(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The n + 1 offsets that the rows have once they are end to end."""
    out = np.empty(len(starts) + 1, np.int64)
    _offsets_of(starts, stops, out)
    return out


def positions(starts: np.ndarray, stops: np.ndarray, slots: Slots, left: bool) -> np.ndarray:
    """Which item `pad` would put at each place, and -1 for padding. Rows must fit their slots."""
    width, offsets, total = _unpack(slots, len(starts))
    out = np.empty(total, np.int64)
    _positions(starts, stops, width, offsets, left, out)
    return out


def summarize(offsets: np.ndarray) -> tuple[int, int, int]:
    """The first offset, the last, and the longest row: -1 if the offsets ever fall."""
    return _summarize(offsets)


def _unpack(slots: Slots, rows: int) -> tuple[int, np.ndarray, int]:
    if isinstance(slots, np.ndarray):
        return 0, slots, int(slots[-1])
    return slots, _NO_OFFSETS, slots * rows


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.ravel().view(np.uint8)


def _item_bytes(values: np.ndarray) -> int:
    return values.itemsize * math.prod(values.shape[1:])


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


@intrinsic
def _copy(_: Any, out: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """`out[to:to + size] = source[start:start + size]` as a bare memcpy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _address(context, builder, out, *arguments[0:2])
        origin = _address(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, target, origin, arguments[4], 1)

    return types.void(out, INT, source, INT, INT), generate


@intrinsic
def _prefetch(_: Any, source: Any, at: Any) -> Any:
    """Ask for `source[at]` ahead of its use. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, i32 = _address(context, builder, source, *arguments), ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [address, i32(0), i32(3), i32(1)])  # read, keep close, data

    return types.void(source, INT), generate


@inlined
def _prefetch_row(values: Any, item: int, starts: Any, stops: Any, row: int) -> None:
    """Shuffled rows each start with a cache miss, which costs more than copying them."""
    if row < len(starts):
        first, last = starts[row] * item, stops[row] * item - 1
        _prefetch(values, first)
        _prefetch(values, min(first + 64, last))
        _prefetch(values, min(first + 128, last))
        _prefetch(values, last)


@inlined
def _slot(row: int, width: int, offsets: Any) -> tuple[int, int]:
    if len(offsets):
        return offsets[row], offsets[row + 1]
    return row * width, (row + 1) * width


@kernel(BYTES, INT, INTS, INTS, INT, INTS, BOOL, BOOL, BYTES, OUT_BYTES)
def _pad(
    values: Any, item: int, starts: Any, stops: Any, width: int, offsets: Any, left: bool,
    keep_last: bool, block: Any, out: Any,
) -> None:  # fmt: skip
    filled = 0
    for row in range(len(starts)):
        _prefetch_row(values, item, starts, stops, row + _ROWS_AHEAD)
        begin, end = _slot(row, width, offsets)
        while filled < end * item:
            size = min(len(block), len(out) - filled)
            _copy(out, filled, block, 0, size)
            filled += size
        count = min(stops[row] - starts[row], end - begin)
        start = stops[row] - count if keep_last else starts[row]
        _copy(out, (end - count if left else begin) * item, values, start * item, count * item)


@kernel(BYTES, INT, INTS, INTS, OUT_BYTES)
def _compact(values: Any, item: int, starts: Any, stops: Any, out: Any) -> None:
    to = 0
    for row in range(len(starts)):
        _prefetch_row(values, item, starts, stops, row + _ROWS_AHEAD)
        size = (stops[row] - starts[row]) * item
        _copy(out, to, values, starts[row] * item, size)
        to += size


@kernel(INTS, INTS, INTS, BOOL, OUT_INTS)
def _coo_indices(offsets: Any, cuts: Any, widths: Any, left: bool, out: Any) -> None:
    for batch in range(len(widths)):
        first, last = offsets[cuts[batch]], offsets[cuts[batch + 1]]
        for row in range(cuts[batch], cuts[batch + 1]):
            start, stop = offsets[row], offsets[row + 1]
            shift = widths[batch] - stop if left else -start
            for item in range(start, stop):
                out[first + item] = row - cuts[batch]
                out[last + item] = item + shift


@kernel(INTS, INTS, OUT_INTS)
def _offsets_of(starts: Any, stops: Any, out: Any) -> None:
    out[0] = total = 0
    for row in range(len(starts)):
        total += stops[row] - starts[row]
        out[row + 1] = total


@kernel(INTS, INTS, INT, INTS, BOOL, OUT_INTS)
def _positions(starts: Any, stops: Any, width: int, offsets: Any, left: bool, out: Any) -> None:
    for row in range(len(starts)):
        begin, end = _slot(row, width, offsets)
        count = stops[row] - starts[row]
        out[begin:end] = -1
        to = end - count if left else begin
        for item in range(count):
            out[to + item] = starts[row] + item


@kernel(INTS)
def _summarize(offsets: Any) -> tuple[int, int, int]:
    longest, falls = 0, False
    for row in range(len(offsets) - 1):
        longest = max(longest, offsets[row + 1] - offsets[row])
        falls |= offsets[row + 1] < offsets[row]
    return offsets[0], offsets[-1], -1 if falls else longest
