"""One key of the output for a whole run of batches, which are views of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, repeat, starmap
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import sparse
from torch_ragged.plan.counts import running_total
from torch_ragged.schema import DType


@dataclass(frozen=True, eq=False)
class Dense:
    """Batch `b` is `data[cuts[b]:cuts[b + 1]]`, with its first axis unfolded to `shapes[b]`."""

    data: Any  # a NumPy array, or a tensor on the GPU path
    cuts: np.ndarray
    dtype: DType
    shapes: np.ndarray | None = None

    @property
    def arrays(self) -> list[Any]:
        return [self.data]

    def map_arrays(self, function: Callable[[Any], Any]) -> "Dense":
        return replace(self, data=function(self.data))

    def __iter__(self) -> Iterator[Any]:
        """Each batch's part. These loops run in C: they are most of what a step costs."""
        data, cuts, shapes = self.data, self.cuts, self.shapes
        if shapes is not None and (shapes[:, 1:] == shapes[0, 1:]).all():  # one reshape serves all
            cuts = running_total(shapes[:, 0])
            data, shapes = data.reshape(cuts[-1], *shapes[0, 1:], *data.shape[1:]), None
        if isinstance(data, torch.Tensor):
            # Ordinary views would share a version counter, and a write to one would fail another's
            # backward pass.
            parts: Iterator[Any] = iter(data.unsafe_split_with_sizes(np.diff(cuts).tolist()))
        else:
            parts = map(data.__getitem__, starmap(slice, pairwise(cuts.tolist())))
        if shapes is not None:
            parts = map(type(data).reshape, parts, *shapes.T.tolist(), *map(repeat, data.shape[1:]))
        if isinstance(data, np.ndarray) and data.dtype != object:
            parts = map(torch.from_numpy, parts)  # each with a storage of just its own bytes
        return (part.view(self.dtype) for part in parts) if self.dtype == torch.bfloat16 else parts


@dataclass(frozen=True, eq=False)
class Sparse:
    """Batch `b` has the dense shape `shapes[b]`. With `offsets` it is CSR, and otherwise COO."""

    indices: Dense
    values: Dense
    shapes: np.ndarray
    offsets: Dense | None = None

    @property
    def arrays(self) -> list[Any]:
        return [part.data for part in (self.indices, self.values, self.offsets) if part]

    def map_arrays(self, function: Callable[[Any], Any]) -> "Sparse":
        indices, values = self.indices.map_arrays(function), self.values.map_arrays(function)
        offsets = self.offsets.map_arrays(function) if self.offsets else None
        return Sparse(indices, values, self.shapes, offsets)

    def __iter__(self) -> Iterator[torch.Tensor]:
        if self.offsets:
            places = map(itemgetter(1), self.indices)
            return map(sparse.csr, self.offsets, places, self.values, self.shapes.tolist())
        return map(sparse.coo, self.indices, self.values, self.shapes.tolist())


Block = Dense | Sparse
