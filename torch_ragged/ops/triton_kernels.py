"""The Triton kernels. `gpu.py` launches them and says what they compute.

Each row owns a slot of the output. A program fills up to SPAN places in each of ROWS slots, COLS
places at a time. The programs of a launch share the output in one of three ways:

- UNIFORM: slots have one width, and a grid of row blocks by spans covers them.
- HEADS: slots have any sizes, and each program takes the first span of its rows.
- TAILS: whatever HEADS left. Each program takes one span of the *output* and looks up its row, so a
  freak row is spread over the whole device and costs the short rows nothing.

Positions are 64-bit until they are relative to a span; the inner loops count in 32 bits. Every
position read from memory is clamped to its buffer, so wrong indices give wrong values but never a
stray access. No argument is specialised, so only dtypes and the constexprs select a compiled kernel.
"""

from typing import Any

import triton
import triton.language as tl

UNIFORM, HEADS, TAILS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
SPAN = tl.constexpr(2048)


def _unspecialized(function: Any) -> Any:
    names = [name for name in function.__annotations__ if name.islower() and name != "return"]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def _clamp(x, low, high):
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def _find(bounds, count, scale, at):
    """The last `i < count` with `bounds[i] * scale <= at`. Reads only `bounds[1:count]`."""
    found = tl.zeros_like(at)
    while count > 1:
        half = count >> 1
        found = tl.where(tl.load(bounds + found + half) * scale <= at, found + half, found)
        count -= half
    return found


@triton.jit
def _share(slots, rows, total, width, places, spans, MODE: tl.constexpr, ROWS: tl.constexpr):
    """This program's rows; where their slots begin and how big they are, in items; and its part of
    each slot: `skip` places in, `reach` places long. An item has `places` places."""
    program = tl.program_id(0)
    if MODE == TAILS:
        # A row that starts inside this span has only its head here, so one row is all there is.
        at = program.to(tl.int64) * SPAN
        first = _find(slots, rows, places, at)
        into = at - _clamp(tl.load(slots + first), 0, total) * places
        skip = tl.maximum(into, SPAN)
        reach = _clamp(into, 0, SPAN)
    elif MODE == HEADS:
        first, skip, reach = program.to(tl.int64) * ROWS, 0, SPAN
    else:
        first = (program // spans).to(tl.int64) * ROWS
        skip, reach = (program % spans).to(tl.int64) * SPAN, SPAN
    row = first + tl.arange(0, ROWS)
    exists = row < rows
    row = tl.minimum(row, rows - 1)
    if MODE == UNIFORM:
        begin, size = row * width, width
    else:
        begin = _clamp(tl.load(slots + row), 0, total)
        size = _clamp(tl.load(slots + row + 1), begin, total) - begin
    return row, begin, tl.where(exists, size, 0), skip, reach


@triton.jit
def _in_span(place, skip, reach):
    return _clamp(place - skip, 0, reach).to(tl.int32)


@_unspecialized
def pad(
    values: tl.tensor, starts: tl.tensor, stops: tl.tensor, slots: tl.tensor, out: tl.tensor,
    rows: tl.int64, total: tl.int64, width: tl.int64, places: tl.int64, spans: tl.int32,
    items: tl.int64, left: tl.int32, keep_last: tl.int32, fill: tl.int64,
    MODE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr, WORDS: tl.constexpr,
):  # fmt: skip
    """`values` and `out` are integer words. A place is WORDS of them: two make a 16-byte access."""
    row, begin, size, skip, reach = _share(slots, rows, total, width, places, spans, MODE, ROWS)
    start = _clamp(tl.load(starts + row), 0, items)
    stop = _clamp(tl.load(stops + row), start, items)
    count = tl.minimum(stop - start, size)
    start = tl.where(keep_last != 0, stop - count, start)
    gap = tl.where(left != 0, size - count, 0)

    source = values + ((start - gap) * places + skip) * WORDS
    target = out + (begin * places + skip) * WORDS
    if WORDS > 1:
        source, target = tl.multiple_of(source, 16), tl.multiple_of(target, 16)
    low = _in_span(gap * places, skip, reach) * WORDS
    high = _in_span((gap + count) * places, skip, reach) * WORDS
    end = _in_span(size * places, skip, reach) * WORDS
    padding = tl.cast(fill, out.dtype.element_ty)

    done, longest = 0, tl.max(end)
    while done < longest:
        at = tl.multiple_of(done, COLS * WORDS) + tl.arange(0, COLS * WORDS)[None, :]
        inside = (at >= low[:, None]) & (at < high[:, None])
        words = tl.load(source[:, None] + at, inside, padding)
        tl.store(target[:, None] + at, words, at < end[:, None])
        done += COLS * WORDS


@_unspecialized
def coo_indices(
    cuts: tl.tensor, widths: tl.tensor, slots: tl.tensor, out: tl.tensor,
    rows: tl.int64, total: tl.int64, batches: tl.int64, left: tl.int32,
    MODE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    row, begin, size, skip, reach = _share(slots, rows, total, 0, 1, 1, MODE, ROWS)
    batch = _find(cuts, batches, 1, row)
    first_row = _clamp(tl.load(cuts + batch), 0, rows)
    first = _clamp(tl.load(slots + first_row), 0, total)
    last = _clamp(tl.load(slots + _clamp(tl.load(cuts + batch + 1), 0, rows)), 0, total)

    row_indices = out + first + begin + skip
    column_indices = out + last + begin + skip
    column = tl.where(left != 0, tl.load(widths + batch) - size, 0) + skip
    end = _in_span(size, skip, reach)

    done, longest = 0, tl.max(end)
    while done < longest:
        at = done + tl.arange(0, COLS)[None, :]
        inside = at < end[:, None]
        tl.store(row_indices[:, None] + at, (row - first_row)[:, None], inside)
        tl.store(column_indices[:, None] + at, column[:, None] + at, inside)
        done += COLS
