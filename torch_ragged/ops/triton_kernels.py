"""The Triton kernels. `gpu.py` launches them and says what they compute.

Each row owns a slot of the output, so a block of ROWS rows owns one unbroken stretch of it. A
program works out its block's rows once, one to a thread, and then walks the stretch CHUNK places at
a time; each place looks up its row in shared memory. So stores are dense and threads stay busy
whatever the rows' lengths, and one tile shape serves all. `parts` programs share a block, taking
its chunks in turn.

Positions are 64-bit until they are relative to a chunk. Every position read from memory is clamped
to its buffer, so wrong indices give wrong values but never a stray access. No argument is
specialised, so only dtypes and the constexprs select a compiled kernel.
"""

from typing import Any

import triton
import triton.language as tl

ROW_BITS = tl.constexpr(7)
ROWS = tl.constexpr(1 << ROW_BITS.value)  # the threads of a program
CHUNK = tl.constexpr(1024)  # eight accesses in flight for each thread


def _unspecialized(function: Any) -> Any:
    names = [name for name in function.__annotations__ if name.islower() and name != "return"]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def _clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def _in_chunk(place: tl.tensor, chunk: tl.tensor) -> tl.tensor:
    return _clamp(place - chunk, 0, CHUNK).to(tl.int32)


@triton.jit
def _bound(
    slots: tl.tensor, row: tl.tensor, rows: tl.tensor, total: tl.tensor, width: tl.tensor,
    UNIFORM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Where the slot of `row` begins, in items. Rows past the last have empty slots at the end."""
    row = tl.minimum(row, rows)
    return row * width if UNIFORM else _clamp(tl.load(slots + row), 0, total)


@triton.jit
def _block(
    slots: tl.tensor, rows: tl.tensor, total: tl.tensor, width: tl.tensor, places: tl.tensor,
    parts: tl.tensor, UNIFORM: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """This program's rows; their slots' beginnings and sizes, in items; and where its first chunk
    and the block's stretch end, in places. An item has `places` places."""
    first = (tl.program_id(0) // parts).to(tl.int64) * ROWS
    row = first + tl.arange(0, ROWS)
    begin = _bound(slots, row, rows, total, width, UNIFORM)
    size = tl.maximum(_bound(slots, row + 1, rows, total, width, UNIFORM) - begin, 0)
    chunk = _bound(slots, first, rows, total, width, UNIFORM) * places
    chunk += (tl.program_id(0) % parts).to(tl.int64) * CHUNK
    end = _bound(slots, first + ROWS, rows, total, width, UNIFORM) * places
    return tl.minimum(row, rows - 1), begin, size, chunk, end


@triton.jit
def _search(begins: tl.tensor, at: tl.tensor) -> tl.tensor:
    """For each place `at`, the last row of the block that begins at or before it."""
    owner = tl.zeros_like(at)
    for bit in tl.static_range(ROW_BITS - 1, -1, -1):
        later = owner + (1 << bit)
        owner = tl.where(tl.gather(begins, later, 0) <= at, later, owner)
    return owner


@triton.jit
def _divide(chunk: tl.tensor, slot: tl.tensor, at: tl.tensor) -> tl.tensor:
    """`_search` for slots of one size: `(chunk + at) // slot`, with 32-bit work for each place."""
    row, divisor = chunk // slot, tl.minimum(slot, CHUNK).to(tl.uint32)
    into = divisor - _in_chunk((row + 1) * slot, chunk).to(tl.uint32)
    # Fixed point with 21 bits, which is exact while dividend × divisor < 2 × CHUNK² = 2**21.
    inverse = (1 << 21) // divisor + 1
    origin = (row.to(tl.uint32) << 21) + into * inverse
    return ((origin + at.to(tl.uint32) * inverse) >> 21).to(tl.int32) & (ROWS - 1)


@_unspecialized
def pad(
    values: tl.tensor, starts: tl.tensor, stops: tl.tensor, slots: tl.tensor, out: tl.tensor,
    rows: tl.int64, total: tl.int64, width: tl.int64, places: tl.int64, parts: tl.int32,
    items: tl.int64, left: tl.int32, keep_last: tl.int32, fill: tl.int64,
    UNIFORM: tl.constexpr, WORDS: tl.constexpr,
) -> None:  # fmt: skip
    """`values` and `out` are integer words. A place is WORDS of them: two make a 16-byte access."""
    row, begin, size, chunk, end = _block(slots, rows, total, width, places, parts, UNIFORM)
    start = _clamp(tl.load(starts + row), 0, items)
    stop = _clamp(tl.load(stops + row), start, items)
    count = tl.minimum(stop - start, size)
    start = tl.where(keep_last != 0, stop - count, start)
    to = tl.where(left != 0, begin + size - count, begin)
    low, high, shift = to * places, (to + count) * places, (start - to) * places

    padding, at = tl.cast(fill, out.dtype.element_ty), tl.arange(0, CHUNK)
    while chunk < end:
        if UNIFORM:
            owner = _divide(chunk, width * places, at)
        else:
            owner = _search(_in_chunk(begin * places, chunk), at)
        # Two 16-bit bounds in one look-up.
        bounds = tl.gather(_in_chunk(low, chunk) | _in_chunk(high, chunk) << 16, owner, 0)
        is_item = (at >= (bounds & 0xFFFF)) & (at < (bounds >> 16))
        source = values + (tl.gather(shift + chunk, owner, 0) + at) * WORDS
        target, exists = out + (chunk + at) * WORDS, at < _in_chunk(end, chunk)
        if WORDS > 1:
            source = tl.multiple_of(source, 16)[:, None] + tl.arange(0, WORDS)[None, :]
            target = tl.multiple_of(target, 16)[:, None] + tl.arange(0, WORDS)[None, :]
            is_item, exists = is_item[:, None], exists[:, None]
        tl.store(target, tl.load(source, is_item, padding), exists)
        chunk += parts.to(tl.int64) * CHUNK


@_unspecialized
def coo_indices(
    cuts: tl.tensor, widths: tl.tensor, slots: tl.tensor, out: tl.tensor,
    rows: tl.int64, total: tl.int64, parts: tl.int32, batches: tl.int64, left: tl.int32,
) -> None:  # fmt: skip
    row, begin, size, chunk, end = _block(slots, rows, total, 0, 1, parts, False)
    batch = tl.zeros_like(row)
    while batches > 1:
        half = batches >> 1
        batch = tl.where(tl.load(cuts + batch + half) <= row, batch + half, batch)
        batches -= half
    first_row = _clamp(tl.load(cuts + batch), 0, rows)
    first = _bound(slots, first_row, rows, total, 0, False)
    last = _bound(slots, tl.maximum(tl.load(cuts + batch + 1), 0), rows, total, 0, False)
    shift = tl.where(left != 0, tl.load(widths + batch) - size, 0) - begin

    at = tl.arange(0, CHUNK)
    while chunk < end:
        owner, exists = _search(_in_chunk(begin, chunk), at), at < _in_chunk(end, chunk)
        number = tl.gather(row - first_row, owner, 0)
        tl.store(tl.gather(first + chunk, owner, 0) + at + out, number, exists)
        column = tl.gather(shift + chunk, owner, 0) + at
        tl.store(tl.gather(last + chunk, owner, 0) + at + out, column, exists)
        chunk += parts.to(tl.int64) * CHUNK
