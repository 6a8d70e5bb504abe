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
    pieces: Pieces, groups: Groups, buffer_bytes: int, seed: int, source_bytes: int, share: float
) -> Iterator[Pieces]:
    """Windows that each draw on as many stretches of the data as memory allows.

    Pieces are taken in rounds. A round of small pieces is one window. A round of large ones is read
    side by side through open cursors, each window taking its share of each. Where that is still
    only a few stretches, every piece is itself read at several places, which takes a spill to disk.
    The source has `source_bytes` in all, and in a mix gets only its `share` of the memory.
    """
    sizes = pieces.nbytes(groups)
    ends, cursor_ends = _running_total(sizes), _running_total(groups.cursor_bytes[pieces.group])
    cursor_budget = buffer_bytes + int(_CURSOR_ALLOWANCE * share)
    # A group among very many is one stretch, however large: a spill would buy little.
    huge = (sizes > buffer_bytes) & (groups.nbytes[pieces.group] * _FEW_GROUPS >= source_bytes)
    first = 0
    while first < len(pieces):
        whole = _how_many_fit(ends, first, buffer_bytes)
        cursors = min(_STRETCHES, max(1, _how_many_fit(cursor_ends, first, cursor_budget)))
        # Cursors cost time, so they have to earn it. Even rounds avoid a thin last one.
        left = len(pieces) - first
        count = _parts(left, _parts(left, cursors if cursors >= 2 * whole else whole))
        taken, nbytes = slice(first, first + count), int(ends[first + count] - ends[first])
        windows = _parts(nbytes, buffer_bytes)
        cheap = count < _STRETCHES and nbytes <= _CHEAP_TO_SPILL
        if windows > 1 and (cheap or huge[taken].any()):
            strands = -(-2 * _STRETCHES * sizes[taken] // nbytes)
            round_ = pieces[taken].split(strands).nonempty()
            yield from _scattered(round_, windows, derive_seed(seed, "strands", first))
        else:
            yield from _side_by_side(pieces[taken], windows)
        first += count


def _side_by_side(pieces: Pieces, windows: int) -> Iterator[Pieces]:
    if windows == 1:
        yield pieces
        return
    windows = min(windows, pieces.num_rows)
    yield from _dealt(pieces.split(windows), np.arange(windows), windows)


def _scattered(strands: Pieces, windows: int, seed: int) -> Iterator[Pieces]:
    """Give each window one random part of every strand."""
    windows = min(windows, strands.num_rows)
    chosen = np.stack([permutation(windows, derive_seed(seed, i)) for i in range(len(strands))])
    return _dealt(strands.split(windows), chosen, windows)


def _dealt(parts: Pieces, chosen: np.ndarray, windows: int) -> Iterator[Pieces]:
    """`parts` has `windows` parts of each piece; window `w` gets part `chosen[piece, w]`."""
    filled = parts.stop > parts.start
    for mine in (np.arange(0, len(parts), windows)[:, None] + chosen).T:
        if len(kept := mine[filled[mine]]):
            yield parts[kept]


def _running_total(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _how_many_fit(ends: np.ndarray, first: int, budget: int) -> int:
    return int(np.searchsorted(ends, int(ends[first]) + budget, "right")) - 1 - first


def _parts(total: int, most: int) -> int:
    return max(1, -(-int(total) // most))
