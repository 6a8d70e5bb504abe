"""Index arithmetic for a run of batches, on the host. Batch `b` is rows `cuts[b]:cuts[b + 1]`."""

from typing import Any

import numpy as np

from torch_ragged.jit import INTS, OUT_INTS, kernel
from torch_ragged.ops.memory import empty


def longest_rows(starts: np.ndarray, stops: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The length of each batch's longest row."""
    out = np.empty(len(cuts) - 1, np.int64)
    _longest_rows(starts, stops, cuts, out)
    return out


def offsets_by_batch(offsets: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's own offsets, from 0, laid end to end; and the cuts between them."""
    out = empty((len(offsets) + len(cuts) - 2,), np.int64)
    _offsets_by_batch(offsets, cuts, out)
    return out, cuts + np.arange(len(cuts))


def slot_offsets(widths: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Offsets that give each row the width of its batch."""
    out = np.empty(int(cuts[-1]) + 1, np.int64)
    _slot_offsets(widths, cuts, out)
    return out


@kernel(INTS, INTS, INTS, OUT_INTS)
def _longest_rows(starts: Any, stops: Any, cuts: Any, out: Any) -> None:
    for batch in range(len(out)):
        longest = 0
        for row in range(cuts[batch], cuts[batch + 1]):
            longest = max(longest, stops[np.uint64(row)] - starts[np.uint64(row)])
        out[batch] = longest


@kernel(INTS, INTS, OUT_INTS)
def _offsets_by_batch(offsets: Any, cuts: Any, out: Any) -> None:
    for batch in range(len(cuts) - 1):
        first = offsets[cuts[batch]]
        for row in range(cuts[batch], cuts[batch + 1] + 1):
            out[np.uint64(row + batch)] = offsets[np.uint64(row)] - first


@kernel(INTS, INTS, OUT_INTS)
def _slot_offsets(widths: Any, cuts: Any, out: Any) -> None:
    out[0] = total = 0
    for batch in range(len(widths)):
        for row in range(cuts[batch], cuts[batch + 1]):
            total += widths[batch]
            out[row + 1] = total
