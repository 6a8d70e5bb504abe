"""How a column is laid out in a batch. Unless `.pad` or `.sparse` says otherwise, it is flat."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch

from torch_ragged.batch.columns import flat_keys
from torch_ragged.io.text import to_objects
from torch_ragged.ops.batches import offsets_by_batch
from torch_ragged.schema import Field, Schema
from torch_ragged.table import Text, join
from torch_ragged.transforms.blocks import Block, Dense


class RunTooLarge(Exception):
    """These batches should be built fewer at a time."""


class Form(ABC):
    @abstractmethod
    def keys(self, name: str, field: Field) -> list[str]:
        """The keys that the column has in a batch."""

    @abstractmethod
    def blocks(self, name: str, field: Field, column: Any, cuts: np.ndarray) -> list[Block]:
        """A block for each key, in memory that nothing else shares."""

    def places(self, lengths: np.ndarray) -> np.ndarray:
        """How wide a batch is if its longest row has each of these lengths."""
        return lengths

    def check(self, name: str, field: Field) -> None:  # noqa: B027
        """Refuse a field that this form can't hold. A later `.cast` may have changed it."""


class Flat(Form):
    """Values, and offsets for each level of lists."""

    def keys(self, name: str, field: Field) -> list[str]:
        return flat_keys(name, field.depth)

    def blocks(self, name: str, field: Field, column: Any, cuts: np.ndarray) -> list[Block]:
        levels: list[Block] = []
        is_view = True
        for _ in range(field.depth):
            is_view = column.offsets is not None
            column, offsets = column.flatten()
            levels.append(Dense(*offsets_by_batch(offsets, cuts), torch.int64))
            cuts = offsets[cuts]
        if isinstance(column, Text):
            column = to_objects(column, field.dtype)
        elif is_view:
            column = join([column])
        return [Dense(column, cuts, field.dtype), *levels]


_FLAT = Flat()


def form_of(field: Field) -> Form:
    return field.form or _FLAT


def batch_keys(schema: Schema) -> dict[str, str]:
    """Each key of a batch, and the column that it comes from."""
    owners: dict[str, str] = {}
    for name, field in schema.items():
        for key in form_of(field).keys(name, field):
            if key in owners:
                raise ValueError(
                    f"Columns {owners[key]!r} and {name!r} would both be {key!r} in a batch. "
                    ".rename() one of them, or leave it out."
                )
            owners[key] = name
    return owners
