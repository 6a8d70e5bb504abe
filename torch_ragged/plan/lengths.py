"""Grouping rows by their lengths: for `by=` and `max_tokens=`."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ragged.jit import INT, INTS, OUT_INTS, kernel
from torch_ragged.plan.counts import numbered, running_total
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.random import derive_seed, permutation
from torch_ragged.plan.spans import Selection, Span, Window


@dataclass(frozen=True, eq=False)
class RowLengths:
    """The length of every row of the source, in one column."""

    groups: Groups
    lengths: np.ndarray

    def of(self, window: Window, selection: Selection) -> np.ndarray:
        return self.lengths[window.pieces.row_ids(self.groups)][selection.rows].astype(np.int64)

    def in_any_order(self, span: Span) -> np.ndarray:
        """Enough for counting, and for a whole window it saves the shuffle."""
        if span.base is span.window and len(span) == len(span.window):
            return self.lengths[span.window.pieces.row_ids(self.groups)].astype(np.int64)
        return self.of(span.window, span.select())


def longest_first(lengths: np.ndarray) -> np.ndarray:
    """A stable argsort, descending. Sorting packed keys is several times faster than argsort."""
    keys = np.empty(len(lengths), np.int64)
    _pack_keys(lengths, keys)
    keys.sort()
    keys &= 0xFFFFFFFF  # in place: where rows are short, each such array is as large as a window
    return keys


def batch_order(span: Span, batches: int) -> np.ndarray:
    """The order in which a span's batches are served: shuffled if its rows are."""
    if span.window.seed is None:
        return np.arange(batches)
    return permutation(batches, derive_seed(span.window.seed, "batches", span.start, span.stop))


def regroup(
    span: Span, selection: Selection, lengths: RowLengths, sizes: np.ndarray, order: np.ndarray
) -> Selection:
    """Sort a span's rows by length, cut them into batches of `sizes`, and put those in `order`."""
    by_length = longest_first(lengths.of(span.window, selection))
    rows = np.empty(int(sizes.sum()), np.int64)
    _in_batch_order(selection.rows, by_length, running_total(sizes), order, rows)
    return Selection(rows)


def token_batch_sizes(lengths: np.ndarray, max_tokens: int) -> np.ndarray:
    """Sizes of the fewest batches, longest rows first, that keep rows × longest within the cap."""
    if (longest := lengths.max(initial=0)) > max_tokens:
        raise ValueError(
            f"A row of length {longest:,} can't fit max_tokens={max_tokens:,}. Raise max_tokens, "
            "or shorten the rows with slice."
        )
    sizes = np.empty(len(lengths), np.int64)
    return sizes[: _fill_batches(np.sort(lengths), max_tokens, sizes)].copy()


def split_batches(sizes: np.ndarray, steps: int) -> np.ndarray:
    """The same rows in `steps` batches, by splitting the largest. There must be enough rows."""
    if steps == len(sizes):
        return sizes
    parts = np.ones(len(sizes), np.int64)
    largest = [(-float(size), batch) for batch, size in enumerate(sizes.tolist())]
    heapq.heapify(largest)
    for _ in range(steps - len(sizes)):
        batch = largest[0][1]
        parts[batch] += 1
        heapq.heapreplace(largest, (-sizes[batch] / parts[batch], batch))
    whole, part = numbered(parts)
    return (sizes[whole] + part) // parts[whole]


@kernel(INTS, OUT_INTS)
def _pack_keys(lengths: Any, keys: Any) -> None:
    for row in range(len(lengths)):
        keys[row] = -lengths[row] << 32 | row


@kernel(INTS, INTS, INTS, INTS, OUT_INTS)
def _in_batch_order(rows: Any, by_length: Any, cuts: Any, order: Any, out: Any) -> None:
    to = 0
    for batch in order:
        for place in range(cuts[batch], cuts[batch + 1]):
            out[to] = rows[by_length[place]]
            to += 1


@kernel(INTS, INT, OUT_INTS)
def _fill_batches(ascending: Any, max_tokens: int, sizes: Any) -> int:
    left, batches = len(ascending), 0
    while left:
        sizes[batches] = min(left, max_tokens // max(1, ascending[left - 1]))
        left -= sizes[batches]
        batches += 1
    return batches
