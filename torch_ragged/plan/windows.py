"""Cutting a rank's rows into windows: the pieces that are decoded and shuffled together."""

from collections.abc import Iterator

import numpy as np

from torch_ragged.plan.counts import numbered, running_total
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.random import derive_seed, permutation

ORDERED_WINDOW_BYTES = 32 << 20  # without a shuffle, a window only has to amortise its overheads
SLACK = 1.25  # a window that comes out over this many buffers is cut again

_STRETCHES = 32  # a window drawn from this many places in sorted data is close to a full shuffle
_CURSOR_ALLOWANCE = 80 << 20  # open cursors may take this and half a buffer
_FEW_GROUPS = 8
_MANY_ROUNDS = 8
_CHEAP_TO_SPILL = 256 << 20


def ordered_windows(pieces: Pieces, groups: Groups, buffer_bytes: int) -> Iterator[Pieces]:
    """Windows that keep the pieces' order."""
    ends = running_total(pieces.nbytes(groups))
    first = 0
    while first < len(pieces):
        last = max(first + 1, int(ends.searchsorted(ends[first] + buffer_bytes, "right")) - 1)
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
    ends, whole = running_total(sizes), _how_many_fit(sizes, buffer_bytes)
    cursor_budget = buffer_bytes // 2 + int(_CURSOR_ALLOWANCE * share)
    cursors = _how_many_fit(groups.cursor_bytes[pieces.group], cursor_budget).clip(1)
    worth_cursors = cursors.clip(max=_STRETCHES) >= 2 * whole  # they cost time
    # A group among very many is one stretch, however large: a spill would buy little.
    huge = (sizes > buffer_bytes) & (groups.nbytes[pieces.group] * _FEW_GROUPS >= source_bytes)

    reach = np.arange(len(pieces)) + np.where(worth_cursors, cursors.clip(max=_STRETCHES), 1)
    if worth_cursors.any() and not huge.any():
        round_bytes = int((ends[reach] - ends[:-1]).max())
        if ends[-1] >= 2 * round_bytes and source_bytes >= _MANY_ROUNDS * round_bytes:
            yield from ordered_windows(
                _staggered(pieces, ends, reach, buffer_bytes), groups, buffer_bytes
            )
            return
    first = 0
    while first < len(pieces):
        left = len(pieces) - first  # rounds are even, to avoid a thin last one
        if worth_cursors[first]:
            rounds = max(_parts(left, cursors[first]), round(left / _STRETCHES))
        else:
            rounds = _parts(left, whole[first])
        count = _parts(left, rounds)
        taken, nbytes = slice(first, first + count), int(ends[first + count] - ends[first])
        windows = _parts(nbytes, buffer_bytes)
        cheap = count < _STRETCHES and source_bytes <= _CHEAP_TO_SPILL
        if windows > 1 and (cheap or huge[taken].any()):
            strands = -(-2 * _STRETCHES * sizes[taken] // nbytes)
            round_ = pieces[taken].split(strands).nonempty()
            for window in _scattered(round_, windows, derive_seed(seed, "strands", first)):
                # Chance can put too many large rows in one window.
                yield from ordered_windows(window, groups, int(SLACK * buffer_bytes))
        else:
            yield from _side_by_side(pieces[taken], windows)
        first += count


def _staggered(pieces: Pieces, ends: np.ndarray, reach: np.ndarray, buffer_bytes: int) -> Pieces:
    """The pieces in parts, ordered so that piece `i` is finished when piece `reach[i]` begins.

    In a round all cursors are equally far along, which mixes badly if each group is sorted in
    itself. Here they are at every stage. The price is fewer stretches at either end of the epoch.
    """
    lifetimes = ends[reach] - ends[:-1]
    last_round = int(np.argmax(reach == len(pieces)))
    lifetimes[last_round:] = lifetimes[last_round]
    parts = np.minimum(-(-lifetimes // buffer_bytes), pieces.stop - pieces.start)
    piece, part = numbered(parts)
    times = ends[piece] + part * (lifetimes // parts)[piece]
    return pieces.split(parts)[np.argsort(times, kind="stable")]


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


def _how_many_fit(sizes: np.ndarray, budget: int) -> np.ndarray:
    """For each size, how many of those from it on fit the budget together."""
    ends = running_total(sizes)
    return ends.searchsorted(ends[:-1] + budget, "right") - 1 - np.arange(len(sizes))


def _parts(total: int, most: int) -> int:
    return max(1, -(-int(total) // int(most)))
