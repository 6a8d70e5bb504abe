"""`.pack`: joining the rows that the plan has put together. `plan/packing.py` chooses them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_ragged.ops import cpu
from torch_ragged.schema import Field
from torch_ragged.table import Lists
from torch_ragged.transforms.aligned import Aligned, aligned_with
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import ByItem, Context, Expression
from torch_ragged.transforms.slice import Sliced

_REMEDY = "Only lists with one item per token can be packed: .select() the others away first."
_NUMBERS = Field(torch.int64, depth=1)


class OfPacks(Expression):
    """A column whose rows are packed ones, where the stored columns have a row for each entry."""


@dataclass(frozen=True, eq=False)
class Packed(OfPacks):
    """Lists are joined. A scalar column becomes a list, with one item per joined row."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        (column,) = inputs
        first, last, packs = _entries(context)
        if not isinstance(column, Lists):
            return Lists.from_offsets(column, packs)
        if (last > column.lengths).any():  # the gather would read outside the row
            raise RuntimeError(
                "A row is shorter than when .pack() measured it, so the data has changed since. "
                "Make the pipe again."
            )
        items, offsets = Lists(column.values, column.starts + first, column.starts + last).flatten()
        return Lists.from_offsets(items, offsets[packs])


@dataclass(frozen=True, eq=False)
class PositionIds(OfPacks):
    """0, 1, 2, ... along each joined row."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        first, last, packs = _entries(context)
        offsets = cpu.offsets_of(first, last)
        positions = cpu.positions(np.zeros_like(first), last - first, offsets, False)
        return Lists.from_offsets(positions, offsets[packs])


@dataclass(frozen=True, eq=False)
class SegmentIds(OfPacks):
    """Which joined row each item is from, counting from 1 so that padding stands apart."""

    def compute(self, context: Context, *inputs: Any) -> Lists:
        first, last, packs = _entries(context)
        numbers = np.arange(1, len(first) + 1) - packs[:-1].repeat(np.diff(packs))
        return Lists.from_offsets(numbers.repeat(last - first), cpu.offsets_of(first, last)[packs])


def pack(columns: Columns, by: str) -> Columns:
    """Casts and hashes are moved after the join, or each part of a split row would do it all."""
    bare = Columns({name: _bare(column) for name, column in columns.expressions.items()})
    packed: dict[str, Expression] = {}
    for name, column in bare.expressions.items():
        joined = aligned_with(bare, name, by, _REMEDY) if column.field.depth else column
        packed[name] = _redone(columns[name], Packed(_as_list(column.field), (joined,)))
    for name, numbering in (("position_ids", PositionIds), ("segment_ids", SegmentIds)):
        columns.check_free(name, ".pack() adds its own: .rename() or .select() it away first.")
        packed[name] = numbering(_NUMBERS, ())
    return Columns(packed)


def _bare(column: Expression) -> Expression:
    """The same rows, without what is done item by item."""
    if isinstance(column, ByItem):
        return _bare(column.inputs[0])
    if isinstance(column, Sliced | Aligned):
        inputs = tuple(map(_bare, column.inputs))
        return replace(column, field=inputs[0].field, inputs=inputs)
    return column


def _redone(column: Expression, packed: Expression) -> Expression:
    """What `_bare` left out, done to the packed rows."""
    if isinstance(column, ByItem):
        inputs = (_redone(column.inputs[0], packed),)
        return replace(column, field=_as_list(column.field), inputs=inputs)
    return _redone(column.inputs[0], packed) if isinstance(column, Sliced | Aligned) else packed


def _as_list(field: Field) -> Field:
    return replace(field, depth=max(1, field.depth))


def _entries(context: Context) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The range of items that each stored row gives, and where each packed row starts."""
    selection = context.selection
    assert selection is not None and selection.items is not None and selection.packs is not None
    first, last = selection.items.T.copy()
    return first, last, selection.packs
