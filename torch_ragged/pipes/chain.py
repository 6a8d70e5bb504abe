"""Everything that a pipe's calls have asked for, as one immutable value."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from torch_ragged.io.source import Source, Stream
from torch_ragged.plan.cuts import Batching
from torch_ragged.plan.layout import Shuffle
from torch_ragged.plan.packing import Packing
from torch_ragged.runtime.caches import DeviceCache
from torch_ragged.schema import Schema
from torch_ragged.transforms.columns import Columns, Stage
from torch_ragged.transforms.expression import Expression
from torch_ragged.transforms.forms import batch_keys, form_of
from torch_ragged.transforms.labels import WithLabels
from torch_ragged.world import in_sharing_worker


@dataclass(frozen=True)
class Shard:
    """Without a rank and a world size, they are looked up when a pass starts."""

    rank: int | None
    world: int | None
    even: bool
    from_worker: bool = field(default_factory=in_sharing_worker)


@dataclass(frozen=True, eq=False)
class Chain:
    source: Source | Stream
    columns: Columns | None  # None for a stream, whose schema is known only once it is open
    stages: tuple[Stage, ...] = ()
    shuffle: Shuffle | None = None
    shard: Shard | None = None
    batching: Batching | None = None
    packing: Packing | None = None
    by: tuple[str, Expression] | None = None  # the column whose lengths group or pack the rows
    labels: WithLabels | None = None  # given before any `.map`
    finishers: tuple[Callable[[Any], Any], ...] = ()  # functions of one batch, from `.map` on
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    scans: dict[str, np.ndarray] = field(default_factory=dict)  # shared by a source's chains
    from_worker: bool = field(default_factory=in_sharing_worker)  # where the source was opened

    @classmethod
    def of(cls, source: Source | Stream) -> "Chain":
        return cls(source, Columns.stored(source.schema) if isinstance(source, Source) else None)

    @property
    def built_on(self) -> torch.device:
        """Batches are built where a cache has the values, or else where they are delivered."""
        return self.source.device if isinstance(self.source, DeviceCache) else self.device

    def with_stage(self, stage: Stage) -> "Chain":
        if self.finishers:
            raise ValueError(
                "Columns can't be changed after .map(), since nothing is known of what it returns. "
                "Put .map() later in the chain."
            )
        columns = None if self.columns is None else _checked(self.columns, stage)
        if columns and self.labels:
            self.labels.bound(columns)
        return replace(self, columns=columns, stages=(*self.stages, stage))

    def row_lengths(self, stored: np.ndarray) -> np.ndarray:
        """The lengths that group rows. `max_tokens` counts them as they are sliced and padded."""
        assert self.by and self.columns
        by, outputs = self.by[1], self.columns.expressions.values()
        made = [column for column in outputs if column.field.depth and column.follows(by)]
        if not (made and self.batching and self.batching.max_tokens):
            return by.lengths(stored)
        return reduce(np.maximum, (form_of(c.field).places(c.lengths(stored)) for c in made))

    def columns_for(self, stored: Schema) -> Columns:
        """The stages applied to a stream's schema."""
        columns = Columns.stored(stored)
        for stage in self.stages:
            columns = _checked(columns, stage)
        return columns


def _checked(before: Columns, stage: Stage) -> Columns:
    after = stage(before)
    for name, found in after.schema.items():
        if found is not before.schema.get(name):
            form_of(found).check(name, found)
    if not _keys_clash(before.schema):  # a clash in the file may yet be renamed away
        batch_keys(after.schema)
    return after


def _keys_clash(schema: Schema) -> bool:
    try:
        batch_keys(schema)
    except ValueError:
        return True
    return False
