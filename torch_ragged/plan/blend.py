"""Interleaving several sources so that every stretch of rows is near their weights."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

MAX_REPEATS = 10_000


def blend_counts(sizes: Sequence[int], weights: Sequence[float], until: str) -> tuple[int, ...]:
    """How many rows an epoch takes from each source."""
    exact = [Fraction(weight) for weight in weights]
    passes = [size / weight for size, weight in zip(sizes, exact, strict=True)]
    scale = min(passes) if until == "first" else max(passes)
    counts = tuple(round(scale * weight) for weight in exact)
    for number, (count, size) in enumerate(zip(counts, sizes, strict=True)):
        if size == 0:
            raise ValueError(f"Pipe {number} of the mix has no rows; leave it out.")
        if count > MAX_REPEATS * size:
            raise ValueError(
                f"Pipe {number} of the mix would be read {count // size:,} times an epoch, and the "
                f'limit is {MAX_REPEATS:,}. Lower its weight or use until="first".'
            )
    return counts


def taken_before(position: int, counts: Sequence[int]) -> list[int]:
    """How many of the first `position` blended rows come from each source.

    Each source takes its even share of the places that the ones before it leave. So the results
    never fall as `position` grows, and they add up to it.
    """
    taken, total = [], sum(counts)
    for count in counts:
        taken.append(position * count // max(total, 1))
        position, total = position - taken[-1], total - count
    return taken


def interleave(orders: Sequence[np.ndarray]) -> np.ndarray:
    """The sources' rows as one blend, each source's in its given order."""
    blended = np.empty(sum(map(len, orders)), np.int64)
    free = np.arange(len(blended))
    for order in orders:
        # The places at which `taken_before` rises.
        places = (np.arange(1, len(order) + 1) * len(free) - 1) // max(len(order), 1)
        blended[free[places]] = order
        free = np.delete(free, places)
    return blended
