"""`.sample_negatives`: ids from outside a row's history."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torch_ragged.jit import BOOL, INT, INTS, OUT_INTS, UINT, inlined, kernel
from torch_ragged.ops import cpu, memory
from torch_ragged.plan.random import derive_seed, random_below, random_bits
from torch_ragged.schema import Field
from torch_ragged.table import Lists
from torch_ragged.transforms.aligned import Aligned
from torch_ragged.transforms.columns import Columns
from torch_ragged.transforms.expression import Context, Expression, Mixed, reachable
from torch_ragged.transforms.pack import OfPacks
from torch_ragged.transforms.slice import Sliced

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Negatives(Expression):
    """The inputs are the list whose positions get ids, if any, and then the whole history."""

    column: str
    name: str
    num_items: int
    seed: int

    reads_values = is_random = True

    def compute(self, context: Context, *inputs: Any) -> Any:
        like, history = inputs[0], inputs[-1]
        per_position = bool(self.field.depth)
        slots = (
            cpu.offsets_of(like.starts, like.stops) if per_position else np.arange(len(like) + 1)
        )
        ids = memory.empty((int(slots[-1]), *self.field.shape), np.int64)
        seen, offsets = history.flatten()
        seed = np.uint64(derive_seed(self.seed, "negatives", self.name, context.epoch))
        if not _sample(
            seen.astype(np.int64, copy=False), offsets, context.table.row_ids, seed, self.num_items,
            slots * math.prod(self.field.shape), not per_position, ids.ravel(),
        ):  # fmt: skip
            raise ValueError(
                f"A row of column {self.column!r} leaves too few of the ids 1 to {self.num_items} "
                "to draw its negatives from. Raise num_items, or lower count."
            )
        ids = ids.astype(self.field.storage, copy=False)
        return Lists.from_offsets(ids, slots) if per_position else ids


def sample_negatives(
    columns: Columns,
    column: str,
    num_items: int,
    like: str | None,
    count: int | None,
    name: str,
    seed: int,
) -> Columns:
    history = columns[columns.one_list(column, "sample_negatives")]
    field = history.field
    if not field.is_integer or field.depth > 1 or field.shape:
        raise ValueError(f"Negatives need a list of integer ids, but column {column!r} is {field}.")
    if num_items > np.iinfo(field.storage).max:
        raise ValueError(f"Column {column!r} is {field}: .cast() it to hold {num_items:,} items.")
    if any(isinstance(expression, OfPacks) for expression in reachable([history])):
        raise ValueError("Put .sample_negatives() before .pack(), which joins histories.")
    columns.check_free(name, "Name the new one with sample_negatives(name=...).")
    inputs: tuple[Expression, ...] = (_unsliced(history),)
    if like is not None or count is None:
        inputs = (columns[columns.one_list(like or column, "sample_negatives")], *inputs)
    drawn = Field(field.dtype, depth=len(inputs) - 1, shape=() if count is None else (count,))
    return columns | {name: Negatives(drawn, inputs, column, name, num_items, seed)}


def _unsliced(lists: Expression) -> Expression:
    if isinstance(lists, Sliced | Aligned):
        return _unsliced(lists.inputs[0])
    if isinstance(lists, Mixed) and any(isinstance(step, Sliced) for step in lists.steps()):
        raise ValueError(
            f"Negatives must avoid the whole history, but {lists.name!r} was cut before mix(). "
            "Put .slice() and .next_item() after mix()."
        )
    if len(lists.inputs) == 1:
        return replace(lists, inputs=(_unsliced(lists.inputs[0]),))
    return lists


@inlined
def _place(table: Any, mask: int, item: int) -> Any:
    """Where a positive id is, or would go, in an open-addressed set in which 0 marks a gap."""
    at = np.int64((np.uint64(item) * _GOLDEN) >> np.uint64(32)) & mask
    while table[at] != 0 and table[at] != item:
        at = (at + 1) & mask
    return at


@kernel(INTS, INTS, INTS, UINT, INT, INTS, BOOL, OUT_INTS)
def _sample(
    seen: Any, offsets: Any, row_ids: Any, seed: Any, num_items: int, slots: Any, distinct: bool,
    out: Any,
) -> bool:  # fmt: skip
    """Draws depend on the row's id, not its place, so ranks and batch sizes change nothing."""
    table = np.zeros(0, np.int64)
    for row in range(len(row_ids)):
        wanted = slots[row + 1] - slots[row]
        size = 16
        while size < 4 * (offsets[row + 1] - offsets[row] + wanted * distinct):
            size *= 2
        if size > len(table):
            table = np.zeros(size, np.int64)
        table[:size] = 0
        free = num_items
        for item in seen[offsets[row] : offsets[row + 1]]:
            if 1 <= item <= num_items:
                at = _place(table, size - 1, item)
                free -= table[at] == 0
                table[at] = item
        if free < (wanted if distinct else min(wanted, 1)):
            return False
        stream, draw, to = random_bits(seed, row_ids[row]), 0, slots[row]
        while to < slots[row + 1]:
            item = random_below(stream, draw, num_items) + 1
            at = _place(table, size - 1, item)
            draw += 1
            if table[at] == 0:
                out[to] = item
                to += 1
                if distinct:
                    table[at] = item
    return True
