"""From an epoch's number to each rank's windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from torch_ragged.plan.blend import taken_before
from torch_ragged.plan.groups import Groups
from torch_ragged.plan.order import epoch_order
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.random import derive_seed
from torch_ragged.plan.spans import Span, Spans, Window
from torch_ragged.plan.windows import ORDERED_WINDOW_BYTES, SLACK, ordered_windows, shuffled_windows

DEFAULT_BUFFER_BYTES = 256 << 20


@dataclass(frozen=True)
class Shuffle:
    seed: int = 0
    buffer_bytes: int = DEFAULT_BUFFER_BYTES


@dataclass(frozen=True)
class Portion:
    """One source of a mix: it owns the next `groups` row groups and gives `rows` rows an epoch."""

    groups: int
    rows: int


@dataclass(frozen=True, eq=False)
class Layout:
    groups: Groups
    shuffle: Shuffle | None = None
    portions: tuple[Portion, ...] = ()

    @property
    def num_rows(self) -> int:
        return sum(p.rows for p in self.portions) if self.portions else self.groups.num_rows

    @property
    def window_bytes(self) -> int:
        if self.shuffle is None:
            return ORDERED_WINDOW_BYTES
        return min(self.shuffle.buffer_bytes, 1 << 62)  # sys.maxsize must not overflow a sum

    @cached_property
    def varies(self) -> bool:
        """Whether epochs differ in which rows meet in a window."""
        if self.shuffle is None:
            return False
        everything = Pieces.whole(self.groups, np.arange(len(self.groups.rows)))
        return bool(self.portions) or int(everything.nbytes(self.groups).sum()) > self.window_bytes


def share_of(rank: int, world: int, total: int) -> tuple[int, int]:
    """The range of `total` things that falls to `rank`. Earlier ranks get the odd ones."""
    size, odd = divmod(total, world)
    return rank * size + min(rank, odd), (rank + 1) * size + min(rank + 1, odd)


class EpochWindows:
    """Ranks take equal ranges of the epoch's order, and each cuts its own range into windows."""

    def __init__(self, layout: Layout, epoch: int, world: int) -> None:
        self._layout, self._world = layout, world
        self._portions = layout.portions or (Portion(len(layout.groups.rows), layout.num_rows),)
        self._seed = derive_seed(layout.shuffle.seed, "epoch", epoch) if layout.shuffle else None

    def spans(self, rank: int) -> Spans:
        start, stop = share_of(rank, self._world, self._layout.num_rows)
        if self._layout.portions:
            windows = self._blended(start, stop)
        else:
            pieces = self._cut(0, self._orders[0].rows(start, stop), 1.0, start)
            windows = ((part, ()) for part in pieces)
        return Spans(
            Span.whole(Window(pieces, self._derive("window", start, number), shares))
            for number, (pieces, shares) in enumerate(windows)
        )

    @cached_property
    def _sources(self) -> list[np.ndarray]:
        """The numbers of each source's groups."""
        firsts = accumulate((portion.groups for portion in self._portions), initial=0)
        return [np.arange(first, last) for first, last in pairwise(firsts)]

    @cached_property
    def _source_bytes(self) -> list[int]:
        return [int(self._layout.groups.nbytes[ids].sum()) for ids in self._sources]

    @cached_property
    def _orders(self) -> list[Pieces]:
        orders: list[Pieces] = []
        for source, (ids, portion) in enumerate(zip(self._sources, self._portions, strict=True)):
            seed = self._derive("groups", source)
            order = epoch_order(self._layout.groups, ids, portion.rows, self._world, seed)
            orders.append(order.with_own_cursors(sum(map(len, orders))))
        return orders

    def _cut(self, source: int, pieces: Pieces, share: float, position: int) -> Iterator[Pieces]:
        groups, nbytes = self._layout.groups, max(1, int(self._layout.window_bytes * share))
        if (seed := self._derive("cut", source, position)) is None:
            return ordered_windows(pieces, groups, nbytes)
        return shuffled_windows(pieces, groups, nbytes, seed, self._source_bytes[source], share)

    def _blended(self, start: int, stop: int) -> Iterator[tuple[Pieces, tuple[int, ...]]]:
        """Each source is read as it would be alone; a window takes the next rows of each."""
        groups, budget = self._layout.groups, self._layout.window_bytes
        counts = [portion.rows for portion in self._portions]
        firsts, lasts = taken_before(start, counts), taken_before(stop, counts)
        mine = list(map(Pieces.rows, self._orders, firsts, lasts))
        sizes = [int(pieces.nbytes(groups).sum()) for pieces in mine]
        total = max(1, sum(sizes))
        readings = [
            Pieces.concat([pieces[:0], *self._cut(source, pieces, size / total, start)])
            for source, (pieces, size) in enumerate(zip(mine, sizes, strict=True))
        ]

        def windows(begin: int, end: int, nbytes: int) -> Iterator[tuple[Pieces, tuple[int, ...]]]:
            count = min(end - begin, -(-nbytes // budget))
            edges = [begin + (end - begin) * i // max(count, 1) for i in range(count + 1)]
            for low, high in pairwise(edges):
                bounds = zip(
                    firsts, taken_before(low, counts), taken_before(high, counts), strict=True
                )
                parts = [
                    r.rows(a - at, b - at) for r, (at, a, b) in zip(readings, bounds, strict=True)
                ]
                pieces = Pieces.concat(parts)
                size = int(pieces.nbytes(groups).sum())
                if high - low > 1 and size > SLACK * budget:
                    yield from windows(low, high, size)
                else:
                    yield pieces, tuple(part.num_rows for part in parts)

        return windows(start, stop, total)

    def _derive(self, *key: int | str) -> int | None:
        return None if self._seed is None else derive_seed(self._seed, *key)
