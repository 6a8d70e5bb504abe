"""The CPU kernels, on NumPy arrays.

Row `i` of a list column is `values[starts[i]:stops[i]]`. Rows may overlap and come in any order,
which is how one gather also shuffles and slices. Nothing here checks bounds: callers do.

`slots` says where rows go in the flat output: one width for all, or n + 1 offsets from 0, so that
a single call can fill a run of batches of different widths.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_ragged.jit import BOOL, BYTES, INT, INTS, OUT_BYTES, OUT_INTS, inlined, kernel
from torch_ragged.ops.intrinsics import address, copy, prefetch
from torch_ragged.ops.memory import empty

Slots = int | np.ndarray

# Shuffled rows each start with a cache miss, which costs more than copying them. So prefetching
# runs ahead by about _BYTES_AHEAD of output, and covers the first _ROW_HEAD bytes of each row.
_BYTES_AHEAD, _ROW_HEAD, _LINE = 16384, 4096, 64
_SCALARS_AHEAD = 128
_CACHED_BYTES, _OUTPUT_AHEAD = 1 << 20, 2048  # a larger output is prefetched too, this far ahead
# The branches that an exact short copy takes are hard to predict. So up to these sizes more is
# written, and whatever comes next in the output overwrites the excess.
_SHORT_ROW, _SHORT_FILL = 128, 512
_STEP = 32  # a short row repeats its last step, where going on would miss the cache for nothing
_FILL_BYTES = 4096
_NO_OFFSETS = np.empty(0, np.int64)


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
    """Sparse indices for a run of batches: `b` is rows `cuts[b]:cuts[b + 1]`, `widths[b]` wide.

    The result is flat. Each batch has a contiguous `[2, items]` block at `2 * offsets[cuts[b]]`.
    """
    out = empty((2 * int(offsets[-1]),), np.int64)
    _coo_indices(offsets, cuts, widths, left, out)
    return out


def take(arrays: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """`values[rows]` for each array. One call for all, since each ends in a wait for the GIL."""
    sources = list(map(_bytes, arrays))  # in a list, which keeps any copy alive for the kernel
    outs = [empty((len(rows), *values.shape[1:]), values.dtype) for values in arrays]
    jobs = [
        (source.ctypes.data, _item_bytes(out), out.ctypes.data)
        for source, out in zip(sources, outs, strict=True)
    ]
    _take(np.array(jobs, np.int64).ravel(), np.ascontiguousarray(rows, np.int64))
    return outs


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


@inlined
def _rows_ahead(rows: int, out_bytes: int) -> int:
    return min(max(_BYTES_AHEAD * rows // max(out_bytes, 1), 4), 64)


@inlined
def _last_step(size: int) -> int:
    """Where the step that holds a row's last byte begins."""
    return max(size - 1, 0) & -_STEP


@inlined
def _prefetch_row(source: int, size: int) -> None:
    """Every line that `_put_row` will read."""
    last = source + min(_last_step(size) + _STEP, _ROW_HEAD) - 1
    prefetch(source)
    prefetch(min(source + _LINE, last))
    prefetch(last)
    if size > _SHORT_ROW:
        for at in range(source + _SHORT_ROW, last, _LINE):
            prefetch(at)


@inlined
def _put_row(target: int, target_end: int, source: int, source_end: int, size: int) -> None:
    if size <= _SHORT_ROW <= min(target_end - target, source_end - source):
        last = _last_step(size)
        for step in range(0, _SHORT_ROW, _STEP):
            copy(target + min(step, last), source + min(step, last), _STEP)
    else:
        copy(target, source, size)


@inlined
def _put_fill(target: int, target_end: int, block: int, size: int) -> None:
    if size <= _SHORT_FILL <= target_end - target:
        copy(target, block, _SHORT_FILL)
    else:
        for done in range(0, size, _FILL_BYTES):
            copy(target + done, block, min(size - done, _FILL_BYTES))


@inlined
def _cut(start: int, stop: int, slot: int, keep_last: bool) -> tuple[int, int]:
    """The first item and the number of items that stay."""
    count = min(stop - start, slot)
    return stop - count if keep_last else start, count


@kernel(BYTES, INT, INTS, INTS, INT, INTS, BOOL, BOOL, BYTES, OUT_BYTES)
def _pad(
    values: Any, item: int, starts: Any, stops: Any, width: int, offsets: Any, left: bool,
    keep_last: bool, block: Any, out: Any,
) -> None:  # fmt: skip
    rows, source, target = len(starts), address(values), address(out)
    source_end, target_end = source + len(values), target + len(out)
    ahead = _rows_ahead(rows, len(out))
    for row in range(rows):
        later = min(row + ahead, rows - 1)
        slot = offsets[later + 1] - offsets[later] if len(offsets) else width
        start, count = _cut(starts[later], stops[later], slot, keep_last)
        _prefetch_row(source + start * item, count * item)

        slot = offsets[row + 1] - offsets[row] if len(offsets) else width
        start, count = _cut(starts[row], stops[row], slot, keep_last)
        size, gap = count * item, (slot - count) * item
        if len(out) > _CACHED_BYTES:
            for at in range(0, min(size + gap, _ROW_HEAD), _LINE):
                prefetch(target + _OUTPUT_AHEAD + at)
        if left:
            _put_fill(target, target_end, address(block), gap)
            _put_row(target + gap, target_end, source + start * item, source_end, size)
        else:
            _put_row(target, target_end, source + start * item, source_end, size)
            _put_fill(target + size, target_end, address(block), gap)
        target += size + gap


@kernel(BYTES, INT, INTS, INTS, OUT_BYTES)
def _compact(values: Any, item: int, starts: Any, stops: Any, out: Any) -> None:
    rows, source, target = len(starts), address(values), address(out)
    source_end, target_end = source + len(values), target + len(out)
    ahead = _rows_ahead(rows, len(out))
    for row in range(rows):
        later = min(row + ahead, rows - 1)
        _prefetch_row(source + starts[later] * item, (stops[later] - starts[later]) * item)
        size = (stops[row] - starts[row]) * item
        _put_row(target, target_end, source + starts[row] * item, source_end, size)
        target += size


@inlined
def _take_items(source: int, item: int, rows: Any, target: int) -> None:
    for row in range(len(rows)):
        prefetch(source + rows[np.uint64(min(row + _SCALARS_AHEAD, len(rows) - 1))] * item)
        copy(target + row * item, source + rows[row] * item, item)


@kernel(INTS, INTS)
def _take(jobs: Any, rows: Any) -> None:
    for job in range(0, len(jobs), 3):
        source, item, target = jobs[job], jobs[job + 1], jobs[job + 2]
        if item == 8:  # a constant size makes the copy one move
            _take_items(source, 8, rows, target)
        elif item == 4:
            _take_items(source, 4, rows, target)
        else:
            _take_items(source, item, rows, target)


@kernel(INTS, INTS, INTS, BOOL, OUT_INTS)
def _coo_indices(offsets: Any, cuts: Any, widths: Any, left: bool, out: Any) -> None:
    for batch in range(len(widths)):
        first, last = offsets[cuts[batch]], offsets[cuts[batch + 1]]
        for row in range(cuts[batch], cuts[batch + 1]):
            start, stop = offsets[row], offsets[row + 1]
            shift = widths[batch] - stop if left else -start
            number = row - cuts[batch]
            for item in range(start, stop):
                out[first + item] = number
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
        begin = offsets[row] if len(offsets) else row * width
        end = offsets[row + 1] if len(offsets) else begin + width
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
