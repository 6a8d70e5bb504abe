"""What happens to each batch on the consumer's thread."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_ragged.batch import Batch
from torch_ragged.batch.columns import VALUES
from torch_ragged.pipes.chain import Chain
from torch_ragged.schema import Schema
from torch_ragged.transforms.columns import Columns


@dataclass(frozen=True)
class Mapped:
    """A user's function. A plain dict that it returns is still a batch."""

    function: Callable[[Any], Any]

    def __call__(self, batch: Any) -> Any:
        result = self.function(batch)
        return Batch.of(result) if type(result) is dict else result


@dataclass(frozen=True)
class Moved:
    device: torch.device

    def __call__(self, batch: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), batch)


def finishers(chain: Chain, columns: Columns) -> list[Callable[[Any], Any]]:
    moved = [Moved(chain.device)] if chain.device != chain.built_on else []
    if not chain.batching:
        return [*moved, partial(_as_row, columns.schema), *chain.finishers]
    return [*moved, *([chain.labels.bound(columns)] if chain.labels else []), *chain.finishers]


def uses_gpu(chain: Chain) -> bool:
    moves = (finisher.device for finisher in chain.finishers if isinstance(finisher, Moved))
    return any(device.type == "cuda" for device in (chain.built_on, *moves))


def finished(batches: Iterator[Any], functions: list[Callable[[Any], Any]]) -> Iterator[Any]:
    for function in functions:
        batches = _applied(function, batches)
    return batches


def _applied(function: Callable[[Any], Any], batches: Iterator[Any]) -> Iterator[Any]:
    # Not `map`, which would take a StopIteration from the function for the end of the epoch.
    return (function(batch) for batch in batches)


def _as_row(schema: Schema, batch: Batch) -> dict[str, Any]:
    """A batch of one row as that row. A list of lists is a `Ragged`."""
    row = {}
    for name, field in schema.items():
        if field.depth > 1:
            row[name] = batch.ragged(name).values
        else:
            row[name] = batch[name + VALUES] if field.depth else batch[name][0]
    return row
