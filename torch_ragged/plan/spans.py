"""Lazy descriptions of rows in order. Dealing them out costs nothing until they are selected."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np

from torch_ragged.plan.blend import interleave
from torch_ragged.plan.counts import running_total
from torch_ragged.plan.pieces import Pieces
from torch_ragged.plan.random import derive_seed, permutation


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of one window, by their position among its pieces laid end to end.

    After packing, packed row `p` joins entries `packs[p]:packs[p + 1]`, and entry `i` stands for
    items `items[i, 0]:items[i, 1]` of row `rows[i]`. Length and slicing then go by packed rows.
    """

    rows: np.ndarray
    items: np.ndarray | None = None
    packs: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows) if self.packs is None else len(self.packs) - 1

    def entries(self, start: int, stop: int) -> slice:
        if self.packs is None:
            return slice(start, stop)
        return slice(int(self.packs[start]), int(self.packs[stop]))

    def part(self, start: int, stop: int) -> "Selection":
        entries = self.entries(start, stop)
        if self.packs is None or self.items is None:
            return Selection(self.rows[entries])
        packs = self.packs[start : stop + 1] - entries.start
        return Selection(self.rows[entries], self.items[entries], packs)

    @classmethod
    def concat(cls, parts: Sequence["Selection"]) -> "Selection":
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([part.rows for part in parts])
        sizes = [np.diff(part.packs) for part in parts if part.packs is not None]
        if not sizes:
            return cls(rows)
        items = np.concatenate([part.items for part in parts if part.items is not None])
        return cls(rows, items, running_total(np.concatenate(sizes)))


# Selections made so far. After a resize many spans lie in one order, which is worked out once.
Known = dict[object, Selection]


@dataclass(frozen=True, eq=False)
class Window:
    """Pieces that are decoded together. In a mix, `shares` counts each source's rows, in order."""

    pieces: Pieces
    seed: int | None
    shares: tuple[int, ...] = ()

    @property
    def window(self) -> "Window":
        return self

    def __len__(self) -> int:
        return self.pieces.num_rows

    def select(self, known: Known | None = None) -> Selection:
        if not self.shares:
            return Selection(self._order(len(self), 0))
        firsts = accumulate(self.shares, initial=0)
        orders = [next(firsts) + self._order(n, source) for source, n in enumerate(self.shares)]
        return Selection(interleave(orders))

    def _order(self, rows: int, source: int) -> np.ndarray:
        if self.seed is None:
            return np.arange(rows)
        return permutation(rows, derive_seed(self.seed, "rows", source))


@dataclass(frozen=True, eq=False)
class Rearranged:
    """A span after `rearrange` has packed or regrouped it into `size` rows."""

    span: "Span"
    rearrange: Callable[[Selection], Selection]
    size: int

    @property
    def window(self) -> Window:
        return self.span.window

    def __len__(self) -> int:
        return self.size

    def select(self, known: Known | None = None) -> Selection:
        return self.rearrange(self.span.select(known))


@dataclass(frozen=True, eq=False)
class Visit:
    """A window to decode, and the spans that are wanted from it."""

    window: Window
    spans: tuple["Span", ...]

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def select(self, known: Known | None = None) -> Selection:
        known = {} if known is None else known
        return Selection.concat([span.select(known) for span in self.spans])


@dataclass(frozen=True, eq=False)
class Span:
    """Rows `start:stop` of a window's order."""

    base: Window | Rearranged | Visit
    start: int
    stop: int

    @classmethod
    def whole(cls, base: Window | Rearranged | Visit) -> "Span":
        return cls(base, 0, len(base))

    @property
    def window(self) -> Window:
        return self.base.window

    def __len__(self) -> int:
        return self.stop - self.start

    def select(self, known: Known | None = None) -> Selection:
        known = {} if known is None else known
        if self.base not in known:
            known[self.base] = self.base.select(known)
        return known[self.base].part(self.start, self.stop)

    def rearranged(
        self, rearrange: Callable[[Selection], Selection], size: int | None = None
    ) -> "Span":
        return Span.whole(Rearranged(self, rearrange, len(self) if size is None else size))


class Spans:
    """Spans laid end to end."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = [span for span in spans if len(span)]
        self.offsets = list(accumulate(map(len, self._spans), initial=0))

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    @property
    def num_rows(self) -> int:
        return self.offsets[-1]

    def rows(self, start: int, stop: int) -> "Spans":
        parts = ((self._spans[n], a, b) for n, a, b in overlaps(self.offsets, start, stop))
        return Spans(Span(span.base, span.start + a, span.start + b) for span, a, b in parts)

    def visits(self) -> tuple[Visit, ...]:
        by_window = groupby(self._spans, lambda span: span.window)
        return tuple(Visit(window, tuple(spans)) for window, spans in by_window)

    def joined(self) -> "Spans":
        """Neighbours in one window as one span, so that their rows can be grouped together."""
        return Spans(v.spans[0] if len(v.spans) == 1 else Span.whole(v) for v in self.visits())


def overlaps(offsets: Sequence[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """Of things that lie end to end at `offsets`, which `start:stop` covers, and what of each."""
    first, last = bisect_right(offsets, start) - 1, bisect_left(offsets, stop)
    return [
        (n, max(start - offsets[n], 0), min(stop, offsets[n + 1]) - offsets[n])
        for n in range(first, last)
    ]
