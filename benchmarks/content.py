"""One number for each row of a batch, so that outputs can be compared in any order.

The number covers every column, `row_id` too. Items are weighted by their distance from the row's
end, so it does not depend on how many zeros pad the row on the left, nor on whether any do.
"""

import functools
import zlib
from typing import Any

import numpy as np
import torch

from benchmarks.cases import Batch


def fingerprints(batch: Batch) -> np.ndarray:
    total = np.zeros(1, np.uint64)
    for key, column in batch.items():
        name, _, part = key.partition("__")
        if part.startswith("offsets"):
            continue
        items = _bits(column)
        while items.ndim > 1:
            items = items @ _weights(items.shape[-1], items.ndim - 1)[::-1]
        if part == "values":
            items = _fold_lists(items, _array(batch[f"{name}__offsets"]))
        total = total + items * np.uint64(2 * zlib.crc32(name.encode()) + 1)
    return total


def compare(found: np.ndarray, expected: np.ndarray, whole: bool) -> bool:
    """Whether `found` holds the rows of `expected`: all of them if `whole`, else some."""
    if whole:
        return np.array_equal(np.sort(found), np.sort(expected))
    return len(found) > 0 and bool(np.isin(found, expected).all())


def _fold_lists(items: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    lengths = np.diff(offsets)
    from_end = np.repeat(offsets[1:], lengths) - np.arange(1, len(items) + 1)
    running = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(items * _weights(lengths.max(initial=0), 1)[from_end], out=running[1:])
    return np.diff(running[offsets])


def _array(column: Any) -> np.ndarray:
    return column.to_dense().cpu().numpy() if torch.is_tensor(column) else np.asarray(column)


def _bits(column: Any) -> np.ndarray:
    """Widened first, since some peers can't keep 32-bit integers."""
    array = _array(column)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64).view(np.uint64)


def _weights(count: int, axis: int) -> np.ndarray:
    return _random_odd(int(count).bit_length(), axis)[:count]


@functools.cache
def _random_odd(log_count: int, seed: int) -> np.ndarray:
    return np.random.PCG64(seed).random_raw(1 << log_count) | np.uint64(1)
