"""The order in which an epoch meets the row groups."""

import numpy as np

from torch_ragged.plan.groups import Groups
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.random import coin_flips, derive_seed

_SAMPLE_BLOCKS = 32
_CHEAP_TO_SKIP = 256 << 20


def epoch_order(groups: Groups, ids: np.ndarray, rows: int, world: int, seed: int | None) -> Pieces:
    """`rows` rows from the groups `ids`, going round again if they hold fewer."""
    stored = Pieces.whole(groups, ids)
    if rows == 0:
        return stored[:0]
    rounds = []
    for number, done in enumerate(range(0, rows, stored.num_rows)):
        wanted = min(rows - done, stored.num_rows)
        order = stored
        if seed is not None:
            if wanted < stored.num_rows:
                order = _in_blocks(stored, groups)
            order = _shuffled(order, wanted, world, derive_seed(seed, "round", number))
        rounds.append(order.rows(0, wanted))
    return Pieces.concat(rounds)


def _in_blocks(stored: Pieces, groups: Groups) -> Pieces:
    """A sample of a few groups should still come from all over them.

    Reaching a block means decoding the rows before it, so large groups get few.
    """
    affordable = np.maximum(4, _CHEAP_TO_SKIP // stored.nbytes(groups))
    return stored.split(affordable.clip(max=-(-_SAMPLE_BLOCKS // len(stored)))).nonempty()


def _shuffled(stored: Pieces, wanted: int, world: int, seed: int) -> Pieces:
    order = stored[spread(len(stored), seed)]
    if len(order) >= world and wanted == order.num_rows:
        return order
    # Start anywhere. Otherwise ranks that share a group would get the same rows in every epoch,
    # and a small sample would never reach a group's last rows.
    turn = derive_seed(seed, "turn") % order.num_rows
    return Pieces.concat([order.rows(turn, order.num_rows), order.rows(0, turn)])


def spread(count: int, seed: int) -> np.ndarray:
    """A random order of `range(count)` in which every run of neighbours covers the range evenly.

    Halve the range again and again, and at each fork flip a coin for the half that is visited on
    even turns. On sorted data a window of such groups is far closer to the whole than a random one.
    """
    turns = np.zeros(1, np.int64)
    while len(turns) < count:
        level = len(turns)
        flips = coin_flips(level, derive_seed(seed, "spread", level))
        turns = np.stack([turns + flips * level, turns + (1 - flips) * level], axis=1).ravel()
    # Any number of first turns covers the range evenly, so those stand for its members.
    order = np.empty(count, np.int64)
    order[turns[turns < count]] = np.arange(count)
    return order
