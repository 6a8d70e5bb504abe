"""Decoded sizes that no footer states. Saved states depend on these numbers: see `Groups`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from torch_ragged.plan.groups import Groups
from torch_ragged.table import Lists, Text

READER_BYTES = 16 * 1024  # what an open cursor costs for a column, before any page
_SAMPLE_BYTES = 8 * 2**20
_SAMPLES_OF_A_KIND = 3


def bytes_between(column: Any, bounds: np.ndarray) -> np.ndarray:
    """The size of each stretch of rows."""
    if isinstance(column, Text):
        return bytes_between(column.data, bounds)
    if isinstance(column, Lists):
        assert column.offsets is not None
        return 8 * np.diff(bounds) + bytes_between(column.values, column.offsets[bounds])
    return np.diff(bounds) * int(column[:1].nbytes)


def kinds_and_samples(groups: Groups) -> list[tuple[np.ndarray, list[int]]]:
    """Sets of row groups that look alike in the footers, each with a few to stand for it."""
    stored = groups.cursor_bytes - READER_BYTES
    order = np.argsort(stored, kind="stable")  # so that the smallest and largest are sampled
    filled = order[groups.rows[order] > 0]
    looks = groups.nbytes[filled] / groups.rows[filled], stored[filled]
    row_size, stored_size = np.frexp(looks)[1] // 2  # within a factor of four
    kind = row_size * 64 + stored_size
    kinds = []
    for members in (filled[kind == value] for value in np.unique(kind)):
        places = np.arange(_SAMPLES_OF_A_KIND) * (len(members) - 1) // (_SAMPLES_OF_A_KIND - 1)
        kinds.append((members, np.unique(members[places]).tolist()))
    return kinds


def mean_row_bytes(chunks: Iterable[Any]) -> float:
    """Over the first few MB of a column. Where the chunks happen to end makes no difference."""
    rows = total = 0
    for chunk in filter(len, chunks):
        size = int(bytes_between(chunk, np.array([0, len(chunk)]))[0])
        if total + size >= _SAMPLE_BYTES:
            totals = total + bytes_between(chunk, np.arange(len(chunk) + 1)).cumsum()
            last = int(totals.searchsorted(_SAMPLE_BYTES))
            return int(totals[last]) / (rows + last + 1)
        rows, total = rows + len(chunk), total + size
    return total / rows
