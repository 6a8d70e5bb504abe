"""A distribution of list lengths, and what padding would do to it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

PERCENTILES = (50, 90, 99)


class Padding(NamedTuple):
    """Shares, from 0 to 1: of the padded tensor, of all items, and of all lists."""

    max_len: int
    padding: float
    items_lost: float
    lists_cut: float


class Bin(NamedTuple):
    first: int
    last: int
    share: float


class Lengths:
    def __init__(self, counts: Mapping[int, float]) -> None:
        """`counts` holds at least one length, and how often it occurs."""
        self.values = np.array(sorted(counts))
        weights = np.array([counts[length] for length in self.values.tolist()], float)
        self.shares = weights / weights.sum()
        self.shortest, self.longest = int(self.values[0]), int(self.values[-1])
        self.mean = float(self.values @ self.shares)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lengths) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> bytes:
        return self.values.tobytes() + self.shares.tobytes()

    def percentile(self, percent: float) -> int:
        """The least length that this share of the lists do not exceed."""
        return int(self.values[np.searchsorted(self.shares.cumsum(), percent / 100 - 1e-9)])

    @property
    def suggested(self) -> int:
        """A round `max_len` that holds 99% of the lists whole."""
        return self._round(self.percentile(99))

    def padding(self, max_len: int) -> Padding:
        kept = float(np.minimum(self.values, max_len) @ self.shares)
        lost = float(np.maximum(self.values - max_len, 0) @ self.shares)
        cut = float(self.shares[self.values > max_len].sum())
        return Padding(max_len, max(1 - kept / max_len, 0), lost and lost / self.mean, cut)

    def paddings(self) -> list[Padding]:
        widths = {self._round(self.percentile(percent)) for percent in (50, 75, 90, 99, 100)}
        return [self.padding(width) for width in sorted(widths)]

    @property
    def has_long_tail(self) -> bool:
        return self.longest > 8 * max(self.percentile(50), 1)

    def histogram(self, most_bins: int = 8) -> list[Bin]:
        """Bins that double or more in width if there is a long tail, and else are equal."""
        span, least = self.longest - self.shortest + 1, self.shortest.bit_length()
        if self.has_long_tail and span > most_bins:
            step = -(-(self.longest.bit_length() - least + 1) // most_bins)
            edges = [1 << bits for bits in range(least + step - 1, 63, step)]
        else:
            step = -(-span // most_bins)
            edges = list(range(self.shortest + step, self.longest + 1, step))
        firsts = [self.shortest, *(edge for edge in edges if edge <= self.longest)]
        lasts = [first - 1 for first in firsts[1:]] + [self.longest]
        shares = np.bincount(np.searchsorted(lasts, self.values), self.shares, len(firsts))
        return list(map(Bin, firsts, lasts, shares.tolist()))

    def _round(self, length: int) -> int:
        """Up to one of 1, 2, 3, 4, 6, 8, 12, 16, ..., but not beyond the longest."""
        step = 1 << max((length - 1).bit_length() - 2, 0)
        return max(min(length + -length % step, self.longest), 1)
