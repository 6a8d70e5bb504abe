"""Data that is already in memory: as a source, and converted to another source's schema."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from torch_ragged.io.frames import frame_of
from torch_ragged.io.nulls import check_fill_type, check_fills
from torch_ragged.io.sizes import bytes_between
from torch_ragged.io.source import Source
from torch_ragged.plan.groups import Groups
from torch_ragged.schema import Schema
from torch_ragged.table import Column, Lists, Table, Text

_GROUP_ROWS = 1024
_MAX_GROUPS = 4096
_CURSOR_BYTES = 1024


class TableSource(Source):
    """A column is converted when it is first needed, without a copy if Arrow's layout allows."""

    def __init__(self, data: Any, *, fill_null: Any = None) -> None:
        check_fill_type(fill_null)
        self.fill_null = fill_null
        self._frame = frame_of(data, "the table", fill_null=fill_null)
        self._kind = type(data).__name__
        self._columns: dict[str, Column] = {}
        self.schema = Schema({name: leaf.field for name, leaf in self._frame.leaves.items()})
        check_fills(fill_null, self.schema)
        rows = self._frame.num_rows
        step = max(_GROUP_ROWS, -(-rows // _MAX_GROUPS))
        self._bounds = np.append(np.arange(0, max(rows, 1), step), rows)

    def __repr__(self) -> str:
        return f"from_table(<{self._kind} of {self._frame.num_rows:,} rows>)"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_columns": {}}

    def prepare(self, columns: Sequence[str]) -> None:
        self.resident(columns)

    def resident(self, columns: Sequence[str]) -> Table:
        for name in columns:
            if name not in self._columns:
                self._columns[name] = self._frame.column(name, self.schema[name], self.fill_null)
        return Table({name: self._columns[name] for name in columns}, self._frame.num_rows)

    def groups(self, columns: Sequence[str]) -> Groups:
        rows = np.diff(self._bounds)
        sizes = [bytes_between(c, self._bounds) for c in self.resident(columns).columns.values()]
        return Groups(rows, sum(sizes, np.zeros_like(rows)), np.full_like(rows, _CURSOR_BYTES))

    def read(
        self, group: int, columns: Sequence[str], start: int, stop: int, chunk_rows: int
    ) -> Iterator[Table]:
        table, first = self.resident(columns), int(self._bounds[group])
        for at in range(first + start, first + stop, chunk_rows):
            yield table[at : min(at + chunk_rows, first + stop)]

    def identity(self) -> dict[str, str]:
        return {"table": self._digest}

    @cached_property
    def _digest(self) -> str:
        return self.version()

    def version(self) -> str:
        digest = hashlib.sha256(b"%d" % self._frame.num_rows)
        for name, field in sorted(self.schema.items()):
            if field.problem:
                continue
            digest.update(f"{name}: {field}".encode())
            try:
                column = self._columns.get(name)
                if column is None:
                    column = self._frame.column(name, field, self.fill_null)
            except ValueError:  # no chain can read it, so it is not part of the data
                continue
            for array in _arrays(column):
                digest.update(array.ravel().view(np.uint8).data)
        return digest.hexdigest()[:24]


def conform(data: Any, schema: Schema, columns: Sequence[str], fill_null: Any) -> Table:
    """The given columns of `data` in the schema's types. A value that would change is refused.

    Python floats have no width of their own, so they are rounded as any literal is.
    """
    return frame_of(data, "the table", columns, fill_null).table(schema, columns, fill_null)


def column_names(data: Any) -> list[str]:
    """With structs flattened. A struct with no value to show its fields has just its own name."""
    return list(frame_of(data, "the table").leaves)


def _arrays(column: Any) -> Iterator[np.ndarray]:
    if isinstance(column, Text):
        if column.nulls is not None:
            yield column.nulls
        yield from _arrays(column.data)
    elif isinstance(column, Lists):
        items, offsets = column.flatten()
        yield offsets
        yield from _arrays(items)
    else:
        yield column
