"""Decoded rows, and the order in which they will be served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torch_ragged.plan.spans import Selection
from torch_ragged.table import Table, compacted, concat_tables, take_each

Numbering = Callable[[np.ndarray], np.ndarray]  # from rows of a table to their ids in the source


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of `table` that `order` names, or else all of them as they lie.

    Nothing is moved until a run needs it, so each value is copied once, straight to its batch.
    After packing, `packed` says how these rows are joined, and a row is a packed one.
    """

    table: Table
    order: np.ndarray | None = None
    numbering: Numbering | None = None  # only with `order`, and where a stage needs ids
    packed: Selection | None = None
    is_resident: bool = False  # then `table` is the whole source, which outlives the pass

    def simplified(self) -> "Rows":
        """With no `order`, if the rows lie in that order already."""
        if self.order is None or not _is_range(self.order):
            return self
        table = self.table[self.order[0] : self.order[-1] + 1]
        return Rows(replace(table, row_ids=self._ids()), packed=self.packed)

    def __len__(self) -> int:
        if self.packed is not None:
            return len(self.packed)
        return len(self.table if self.order is None else self.order)

    def part(self, start: int, stop: int) -> "Rows":
        entries, packed = slice(start, stop), None
        if self.packed is not None:
            entries, packed = self.packed.entries(start, stop), self.packed.part(start, stop)
        if self.order is None:
            return Rows(self.table[entries], packed=packed)
        return replace(self, order=self.order[entries], packed=packed)

    def resolved(self) -> Table:
        """The rows in their order. If there is an `order`, scalars are in memory of their own."""
        if self.order is None:
            return self.table
        columns = self.table.columns
        taken = take_each(list(columns.values()), self.order)
        return Table(dict(zip(columns, taken, strict=True)), len(self.order), self._ids())

    def detached(self) -> "Rows":
        """The same rows, no longer keeping their window alive."""
        return self if self.is_resident else Rows(compacted(self.resolved()), packed=self.packed)

    @classmethod
    def concat(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        selections = [part.packed for part in parts if part.packed is not None]
        packed = Selection.concat(selections) if selections else None
        if all(part.is_resident for part in parts):
            order = np.concatenate([part.order for part in parts if part.order is not None])
            return replace(parts[0], order=order, packed=packed)
        return cls(concat_tables([part.resolved() for part in parts]), packed=packed)

    def _ids(self) -> np.ndarray | None:
        return None if self.numbering is None or self.order is None else self.numbering(self.order)


def _is_range(rows: np.ndarray) -> bool:
    return len(rows) > 0 and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
