"""Cutting a rank's rows into windows: the pieces that are decoded and shuffled together."""

from collections.abc import Iterator

import numpy as np

from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.random import derive_seed, permutation

ORDERED_WINDOW_BYTES = 32 << 20  # without a shuffle, a window only has to amortise its overheads

_STRETCHES = 32  # a window drawn from this many places in sorted data is close to a full shuffle
_CURSOR_ALLOWANCE = 128 << 20  # open cursors may take this and one more buffer
_FEW_GROUPS = 8
_CHEAP_TO_SPILL = 256 << 20


def ordered_windows(pieces: Pieces, groups: Groups, buffer_bytes: int) -> Iterator[Pieces]:
    """Windows that keep the pieces' order."""
    ends = _running_total(pieces.nbytes(groups))
    first = 0
    while first < len(pieces):
        last = first + max(1, _how_many_fit(ends, first, buffer_bytes))
        yield from _side_by_side(pieces[first:last], _parts(ends[last] - ends[first], buffer_bytes))
        first = last


def shuffled_windows(
    pieces: Pieces, groups: Groups, buffer_bytes: int, seed: int, cursor_share: float = 1.0
) -> Iterator[Pieces]:
    """Windows that each draw on as many stretches of the data as memory allows.

    Pieces are taken in rounds. A round of small pieces is one window. A round of large ones is read
    side by side through open cursors, each window taking its share of each. Where that is still
    only a few stretches, every piece is itself read at several places.
    """
    ends = _running_total(pieces.nbytes(groups))
    cursor_ends = _running_total(groups.cursor_bytes[pieces.group])
    cursor_budget = buffer_bytes + int(_CURSOR_ALLOWANCE * cursor_share)
    first = 0
    while first < len(pieces):
        whole = _how_many_fit(ends, first, buffer_bytes)
        cursors = min(_STRETCHES, max(1, _how_many_fit(cursor_ends, first, cursor_budget)))
        # Cursors cost time, so they have to earn it. Even rounds avoid a thin last one.
        left = len(pieces) - first
        count = _parts(left, _parts(left, cursors if cursors >= 2 * whole else whole))
        round_, nbytes = pieces[first : first + count], int(ends[first + count] - ends[first])
        windows = _parts(nbytes, buffer_bytes)
        large = count <= _FEW_GROUPS and nbytes > count * buffer_bytes
        if windows > 1 and count < _STRETCHES and (large or nbytes <= _CHEAP_TO_SPILL):
            yield from _in_strands(round_, windows, derive_seed(seed, "strands", first))
        else:
            yield from _side_by_side(round_, windows)
        first += count


def _side_by_side(pieces: Pieces, windows: int) -> Iterator[Pieces]:
    if windows == 1:
        yield pieces
        return
    windows = min(windows, int((pieces.stop - pieces.start).max()))
    parts = pieces.split(windows)
    for window in range(windows):
        yield parts[window::windows].nonempty()


def _in_strands(pieces: Pieces, windows: int, seed: int) -> Iterator[Pieces]:
    """Cut the pieces into strands, and give each window one random part of every strand."""
    strands = pieces.split(_parts(2 * _STRETCHES, len(pieces))).nonempty()
    windows = min(windows, pieces.num_rows)
    parts = strands.split(windows)
    chosen = np.stack([permutation(windows, derive_seed(seed, i)) for i in range(len(strands))])
    for window in range(windows):
        if len(part := parts[np.arange(len(strands)) * windows + chosen[:, window]].nonempty()):
            yield part


def _running_total(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _how_many_fit(ends: np.ndarray, first: int, budget: int) -> int:
    return int(np.searchsorted(ends, int(ends[first]) + budget, "right")) - 1 - first


def _parts(total: int, most: int) -> int:
    return max(1, -(-int(total) // most))
