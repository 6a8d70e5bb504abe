"""Joining rows into packed rows of a fixed capacity, a window at a time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from torch_ragged.jit import INT, INTS, OUT_INTS, kernel
from torch_ragged.plan.counts import numbered, running_total
from torch_ragged.plan.lengths import RowLengths, batch_order, longest_first
from torch_ragged.plan.spans import Selection, Span, Spans


@dataclass(frozen=True)
class Packing:
    length: int
    overflow: str = "error"  # or "split" or "truncate"


def count_packs(lengths: np.ndarray, packing: Packing) -> tuple[int, int]:
    """How many packed rows these rows make, and how many if every one were parted."""
    _, items = _entries(lengths, packing)
    descending = -np.sort(items[:, 0] - items[:, 1])
    return _best_fit(descending, packing.length)[1], len(items)


def pack(span: Span, lengths: RowLengths, packing: Packing, count: int) -> Span:
    """A span's rows as `count` packed rows, which is within what `count_packs` gives."""

    def rearrange(selection: Selection) -> Selection:
        row, items = _entries(lengths.of(span.window, selection), packing)
        sizes = items[:, 1] - items[:, 0]
        order = longest_first(sizes)
        pack_of = np.empty_like(order)
        pack_of[order], fewest = _best_fit(sizes[order], packing.length)
        pack_of = batch_order(span, fewest)[pack_of]
        entries = longest_first(fewest - pack_of)  # by pack, and within one in the rows' order
        packs = running_total(np.bincount(pack_of))
        packed = Selection(selection.rows[row[entries]], items.take(entries, axis=0), packs)
        return _part(count - fewest, packed)

    return span.rearranged(rearrange, count)


def unpack_some(spans: Spans, extra: int) -> Spans:
    """Make up to `extra` more packed rows by parting some, so that no rank is short of a step."""
    parted = list(spans)
    for number, span in reversed(list(enumerate(parted))):
        if extra and (seams := min(extra, len(span.select().rows) - len(span))):
            parted[number] = span.rearranged(partial(_part, seams), len(span) + seams)
            extra -= seams
    return Spans(parted)


def _part(count: int, packed: Selection) -> Selection:
    assert packed.packs is not None
    if count == 0:
        return packed
    starts = np.zeros(len(packed.rows) + 1, bool)
    starts[packed.packs] = True
    seams = np.flatnonzero(~starts)
    starts[seams[np.arange(count) * len(seams) // count]] = True
    return Selection(packed.rows, packed.items, np.flatnonzero(starts))


def _entries(lengths: np.ndarray, packing: Packing) -> tuple[np.ndarray, np.ndarray]:
    """What there is to pack: each entry's row, and its `[first, last)` items, which fit a pack."""
    if packing.overflow == "error" and (longest := lengths.max(initial=0)) > packing.length:
        raise ValueError(
            f"A row of length {longest:,} can't fit pack({packing.length}). Raise the length, or "
            'pass overflow="split" or "truncate".'
        )
    row, first = np.arange(len(lengths)), np.zeros_like(lengths)
    if packing.overflow == "split":
        row, part = numbered(np.maximum(1, -(-lengths // packing.length)))
        first = part * packing.length
    return row, np.stack([first, np.minimum(lengths[row], first + packing.length)], axis=1)


def _best_fit(descending: np.ndarray, capacity: int) -> tuple[np.ndarray, int]:
    """The pack of each size, and how many packs there are."""
    pack_of = np.empty(len(descending), np.int64)
    return pack_of, _assign(descending, min(capacity, int(descending.sum())), pack_of)


@kernel(INTS, INT, OUT_INTS)
def _assign(sizes: Any, capacity: int, pack_of: Any) -> int:
    # Packs with the same room form a stack. A binary tree over the rooms marks the stacks that
    # are not empty, so that the tightest fit is found in log(capacity) steps.
    leaves = 1
    while leaves <= capacity:
        leaves *= 2
    marked = np.zeros(2 * leaves, np.bool_)
    top, below = np.full(leaves, -1), np.empty(len(sizes), np.int64)
    count = 0
    for entry in range(len(sizes)):
        node = leaves + sizes[entry]
        while node and not marked[node]:  # to the next subtree on the right, or 0 if there is none
            while node & 1:
                node //= 2
            node += node > 0
        if node:
            while node < leaves:
                node = 2 * node + (not marked[2 * node])
            room = node - leaves
            chosen, top[room] = top[room], below[top[room]]
            marked[node] = top[room] >= 0
            while node > 1 and not marked[node] and not marked[node ^ 1]:
                node //= 2
                marked[node] = False
        else:
            chosen, room = count, capacity
            count += 1
        pack_of[entry] = chosen
        room -= sizes[entry]
        below[chosen], top[room] = top[room], chosen
        node = leaves + room
        while node and not marked[node]:
            marked[node] = True
            node //= 2
    return count
