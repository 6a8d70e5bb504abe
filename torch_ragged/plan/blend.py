"""Interleaving several sources so that every stretch of rows is near their weights."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

import numpy as np

MAX_REPEATS = 10_000

Count = TypeVar("Count", int, np.ndarray)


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


def taken_before(position: Count, counts: Sequence[int]) -> list[Count]:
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
    counts = [len(order) for order in orders]
    blended = np.empty(sum(counts), np.int64)
    taken = taken_before(np.arange(len(blended) + 1), counts)
    for order, so_far in zip(orders, taken, strict=True):
        blended[np.diff(so_far) > 0] = order
    return blended
