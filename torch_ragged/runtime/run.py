"""A run: consecutive batches that were built together, one kernel call for each column."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from torch_ragged.batch import Batch
from torch_ragged.transforms.blocks import Block


@dataclass(frozen=True, eq=False)
class Run:
    """Batch `b` is rows `cuts[b]:cuts[b + 1]`. On a GPU, `ready` is the event to wait for."""

    blocks: dict[str, Block]
    cuts: np.ndarray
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
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)
