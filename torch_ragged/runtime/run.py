"""A run: consecutive batches that were built together, one kernel call for each column."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from torch_ragged.batch import Batch
from torch_ragged.transforms.blocks import Block

_SCATTERED = np.arange(256) * 2_654_435_761  # a prime: an even step might see only padding


@dataclass(frozen=True, eq=False)
class Run:
    """Batch `b` is rows `cuts[b]:cuts[b + 1]`. On a GPU, `ready` is the event to wait for."""

    blocks: dict[str, Block]
    cuts: np.ndarray
    working_bytes: int = 0
    ready: Any = None

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def __iter__(self) -> Iterator[Batch]:
        values = zip(*self.blocks.values(), strict=True)
        return map(Batch.of, map(zip, repeat(tuple(self.blocks)), values))

    @property
    def arrays(self) -> list[Any]:
        return [array for block in self.blocks.values() for array in block.arrays]

    @property
    def footprint(self) -> int:
        """The bytes that the run holds, or those that building it took if they are more."""
        return max(sum(map(_held_bytes, self.arrays)), self.working_bytes)


def _held_bytes(array: Any) -> int:
    """Text is Python objects, which are many times the size of the pointers to them."""
    if array.dtype != object or not array.size:
        return array.nbytes
    sample = array.flat[_SCATTERED[: array.size] % array.size]
    return array.nbytes + array.size * sum(map(sys.getsizeof, sample)) // len(sample)
