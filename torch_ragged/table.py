"""Decoded columns on their way from a source to a batch.

A column is an array `[rows, *shape]`, a `Text`, or a `Lists` of any column. Nothing here is ever
written to, so columns may be read-only views of Arrow memory or of a cache. Every array is
C-contiguous. Index arrays are int64, except a shuffled window's starts and stops, which may be
int32 and which only `take_each` reads. On the GPU path, arrays of values are tensors on the device,
while index arrays stay on the host.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Union

import numpy as np
import torch

from torch_ragged.ops import cpu, memory

Column = Union[np.ndarray, torch.Tensor, "Lists", "Text"]


@dataclass(frozen=True, slots=True, eq=False)
class Lists:
    """Row `i` is `values[starts[i]:stops[i]]`. Shuffling and slicing change only those two.

    `offsets` is set while the rows still lie end to end. It need not start at 0.
    """

    values: Any
    starts: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray | None = None

    @classmethod
    def from_offsets(cls, values: Column, offsets: np.ndarray) -> "Lists":
        return cls(values, offsets[:-1], offsets[1:], offsets)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> "Lists":
        start, stop, _ = rows.indices(len(self))
        offsets = None if self.offsets is None else self.offsets[start : stop + 1]
        return Lists(self.values, self.starts[rows], self.stops[rows], offsets)

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    def flatten(self) -> tuple[Any, np.ndarray]:
        """Just the rows' items, end to end, and offsets from 0. The items may be a view."""
        if self.offsets is not None:
            first, last = self.offsets[0], self.offsets[-1]
            return self.values[first:last], self.offsets - first if first else self.offsets
        offsets = cpu.offsets_of(self.starts, self.stops)
        if isinstance(self.values, Lists | Text):
            items = take(self.values, cpu.positions(self.starts, self.stops, offsets, False))
        else:
            items = kernels_for(self.values).compact(self.values, self.starts, self.stops, offsets)
        return items, offsets


@dataclass(frozen=True, slots=True, eq=False)
class Text:
    """Strings or binary values as lists of uint8. `nulls` is a bool array, if any is null."""

    data: Lists
    nulls: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: slice) -> "Text":
        return Text(self.data[rows], None if self.nulls is None else self.nulls[rows])


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    """Columns of equal length. `row_ids`, the rows' numbers in their source, is set on request."""

    columns: dict[str, Any]
    num_rows: int
    row_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return self.num_rows

    def __getitem__(self, rows: slice) -> "Table":
        return Table(
            {name: column[rows] for name, column in self.columns.items()},
            len(range(*rows.indices(self.num_rows))),
            None if self.row_ids is None else self.row_ids[rows],
        )

    def with_columns(self, columns: dict[str, Any]) -> "Table":
        """The same rows with these columns in place of the present ones."""
        return replace(self, columns=columns)


def kernels_for(values: np.ndarray | torch.Tensor) -> Any:
    """The back end that holds these values: a module with `pad`, `compact` and `take`."""
    if isinstance(values, np.ndarray):
        return cpu
    from torch_ragged.ops import staged  # imports Triton

    return staged


def take(column: Any, rows: np.ndarray) -> Any:
    """The given rows of a column. The items of lists and text are not copied."""
    return take_each([column], rows)[0]


def take_each(columns: Sequence[Any], rows: np.ndarray) -> list[Any]:
    """`take` for several columns, with one call of each back end."""
    groups: dict[Any, list[Any]] = defaultdict(list)
    for column in columns:
        for array in _row_arrays(column):
            groups[kernels_for(array)].append(array)
    taken = {kernels: iter(kernels.take(arrays, rows)) for kernels, arrays in groups.items()}
    return [_rebuilt(column, taken) for column in columns]


def _row_arrays(column: Any) -> list[Any]:
    """The arrays that have an entry for each row."""
    if isinstance(column, Text):
        return _row_arrays(column.data) + ([] if column.nulls is None else [column.nulls])
    return [column.starts, column.stops] if isinstance(column, Lists) else [column]


def _rebuilt(column: Any, taken: dict[Any, Iterator[Any]]) -> Any:
    """The column with new `_row_arrays`, which are the next ones from their back end."""
    if isinstance(column, Text):
        data = _rebuilt(column.data, taken)
        return Text(data, None if column.nulls is None else next(taken[cpu]))
    if isinstance(column, Lists):
        starts, stops = (next(taken[cpu]).astype(np.int64, copy=False) for _ in range(2))
        return Lists(column.values, starts, stops)
    return next(taken[kernels_for(column)])


def join(arrays: Sequence[Any]) -> Any:
    """The arrays end to end, in new memory."""
    first = arrays[0]
    if not isinstance(first, np.ndarray):
        return torch.cat(list(arrays))
    if len(arrays) == 1 and first.nbytes < memory.SMALL:
        return first.copy()
    out = memory.empty((sum(map(len, arrays)), *first.shape[1:]), first.dtype)
    return np.concatenate(arrays, out=out, casting="no")


def concat(parts: Sequence[Any], join_values: Callable[[Sequence[Any]], Any] | None = None) -> Any:
    """One column from several of the same type.

    A single part is returned as it is, unless `join_values` is given to copy the innermost arrays.
    """
    first = parts[0]
    if len(parts) == 1 and join_values is None:
        return first
    if isinstance(first, Lists):
        items, offsets = zip(*(part.flatten() for part in parts), strict=True)
        joined = memory.empty((sum(map(len, parts)) + 1,), np.int64)
        row = item = 0
        for own, part in zip(offsets, items, strict=True):
            np.add(own, item, out=joined[row : row + len(own)])
            row, item = row + len(own) - 1, item + len(part)
        return Lists.from_offsets(concat(items, join_values), joined)
    if isinstance(first, Text):
        data = concat([part.data for part in parts], join)  # text never leaves the host
        if all(part.nulls is None for part in parts):
            return Text(data)
        nulls = [np.zeros(len(p), bool) if p.nulls is None else p.nulls for p in parts]
        return Text(data, np.concatenate(nulls))
    return (join_values or join)(parts)


def map_values(column: Any, function: Callable[[Any], Any]) -> Any:
    """The same lists, at any depth, with `function` applied to just the values that they hold."""
    if not isinstance(column, Lists):
        return function(column)
    items, offsets = column.flatten()
    return Lists.from_offsets(map_values(items, function), offsets)


def concat_tables(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    columns = {name: concat([t.columns[name] for t in tables]) for name in tables[0].columns}
    row_ids = None if tables[0].row_ids is None else concat([t.row_ids for t in tables])
    return Table(columns, sum(map(len, tables)), row_ids)


def compacted(table: Table) -> Table:
    """The same rows in memory of their own, which keeps no larger table alive."""
    return table.with_columns({name: concat([c], join) for name, c in table.columns.items()})


def nbytes(column: Any) -> int:
    """Roughly the bytes that a column's rows hold, without looking at every row of inner lists."""
    if isinstance(column, Text):
        return nbytes(column.data)
    if isinstance(column, Lists):
        items = int(column.stops.sum() - column.starts.sum())
        sample = column.values[:1024]
        return 8 * len(column) + items * nbytes(sample) // max(len(sample), 1)
    return int(column.nbytes)
