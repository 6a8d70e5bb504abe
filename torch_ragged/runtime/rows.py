"""Decoded rows in the order in which they will be served."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_ragged.plan.spans import Selection
from torch_ragged.table import Lists, Table, Text, compacted, concat_tables, take

_CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Picked:
    """`values[rows]`, put off until a run needs some of them."""

    values: Any
    rows: np.ndarray

    def __getitem__(self, rows: slice) -> "Picked":
        return Picked(self.values, self.rows[rows])


def in_order(column: Any, rows: np.ndarray | slice) -> Any:
    """A column's rows in their new order.

    Narrow values are moved now, while the whole column fits in cache. Wide ones would gain nothing
    for the second copy, and those on a GPU are moved by the run.
    """
    if isinstance(rows, slice):
        return column[rows]
    is_narrow = (
        isinstance(column, np.ndarray)
        and column.itemsize * math.prod(column.shape[1:]) < _CACHE_LINE
    )
    if is_narrow or isinstance(column, Lists | Text):
        return take(column, rows)
    return Picked(column, rows)


@dataclass(frozen=True, eq=False)
class Rows:
    """After packing, `packed` says how the table's rows are joined, and a row is a packed one."""

    table: Table
    packed: Selection | None = None

    def __len__(self) -> int:
        return len(self.packed or self.table)

    def part(self, start: int, stop: int) -> "Rows":
        if self.packed is None:
            return Rows(self.table[start:stop])
        return Rows(self.table[self.packed.entries(start, stop)], self.packed.part(start, stop))

    def resolved(self) -> Table:
        columns = {
            name: take(column.values, column.rows) if isinstance(column, Picked) else column
            for name, column in self.table.columns.items()
        }
        return self.table.with_columns(columns)

    def detached(self) -> "Rows":
        """The same rows, no longer keeping their window alive."""
        return Rows(compacted(self.resolved()), self.packed)

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        packed = [part.packed for part in parts if part.packed is not None]
        table = concat_tables([part.resolved() for part in parts])
        return cls(table, Selection.concat(packed) if packed else None)
