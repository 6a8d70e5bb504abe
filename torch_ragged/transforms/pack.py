"""`.pack`: joining the rows that the plan has put together. `plan/packing.py` chooses them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import cpu
from torch_ragged.schema import Field
from torch_ragged.table import Lists
from torch_ragged.transforms.aligned import aligned_with
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import Context, Expression

_REMEDY = "Only lists with one item per token can be packed: .select() the others away first."
_NUMBERS = Field(torch.int64, depth=1)


@dataclass(frozen=True, eq=False)
class Packed(Expression):
    """Lists are joined. A scalar column becomes a list, with one item per joined row."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        (column,) = inputs
        first, last, packs = _entries(context)
        if not isinstance(column, Lists):
            return Lists.from_offsets(column, packs)
        items, offsets = Lists(column.values, column.starts + first, column.starts + last).flatten()
        return Lists.from_offsets(items, offsets[packs])


@dataclass(frozen=True, eq=False)
class PositionIds(Expression):
    """0, 1, 2, ... along each joined row."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        first, last, packs = _entries(context)
        offsets = cpu.offsets_of(first, last)
        positions = cpu.positions(np.zeros_like(first), last - first, offsets, False)
        return Lists.from_offsets(positions, offsets[packs])


@dataclass(frozen=True, eq=False)
class SegmentIds(Expression):
    """Which joined row each item is from, counting from 1 so that padding stands apart."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        first, last, packs = _entries(context)
        numbers = np.arange(1, len(first) + 1) - packs[:-1].repeat(np.diff(packs))
        return Lists.from_offsets(numbers.repeat(last - first), cpu.offsets_of(first, last)[packs])


def pack(columns: Columns, by: str) -> Columns:
    packed: dict[str, Expression] = {}
    for name, column in columns.expressions.items():
        field = replace(column.field, depth=max(1, column.field.depth))
        joined = aligned_with(columns, name, by, _REMEDY) if column.field.depth else column
        packed[name] = Packed(field, (joined,))
    for name, numbering in (("position_ids", PositionIds), ("segment_ids", SegmentIds)):
        columns.check_free(name, ".pack() adds its own: .rename() or .select() it away first.")
        packed[name] = numbering(_NUMBERS, ())
    return Columns(packed)


def _entries(context: Context) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The range of items that each stored row gives, and where each packed row starts."""
    selection = context.selection
    assert selection is not None and selection.items is not None and selection.packs is not None
    first, last = selection.items.T.copy()
    return first, last, selection.packs
