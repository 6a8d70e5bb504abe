"""Tables of any library, dicts of columns and lists of rows, as Arrow columns."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from torch_ragged.io import objects
from torch_ragged.io.arrays import Converter
from torch_ragged.io.leaves import (
    Leaf,
    by_name,
    find,
    is_pandas_index,
    leaves_of,
    null_leaf,
    unreadable,
)
from torch_ragged.io.nulls import fill_for, may_be_absent
from torch_ragged.io.unify import absence, fits
from torch_ragged.schema import Field, Schema
from torch_ragged.table import Column, Table, concat

_SMALL_CHUNK_BYTES = 16 * 1024


@dataclass(frozen=True)
class Frame:
    """Arrow columns of equal length. `where` is what errors call them."""

    arrays: dict[str, pa.Array | pa.ChunkedArray]
    leaves: dict[str, Leaf]
    num_rows: int
    where: str

    @property
    def nbytes(self) -> int:
        return sum(array.get_total_buffer_size() for array in self.arrays.values())

    def table(self, schema: Schema, columns: Sequence[str], fill_null: Any) -> Table:
        converted = {name: self.column(name, schema[name], fill_null) for name in columns}
        return Table(converted, self.num_rows)

    def column(self, name: str, field: Field, fill_null: Any) -> Column:
        """A column in the field's type, with every value as it was, or a ValueError."""
        leaf = find(self.leaves, name)
        if leaf is None and self.num_rows and not may_be_absent(fill_null, name, field):
            raise ValueError(absence(name, self.where))
        if leaf is None or not self.num_rows:
            leaf, array = null_leaf(name), pa.nulls(self.num_rows)
        elif leaf.field.problem:
            raise ValueError(leaf.field.problem)
        elif not fits(leaf, field):
            raise ValueError(
                f"Column {name!r} of {self.where} is {leaf.field}, but it must be {field}. "
                "Give the column one type everywhere."
            )
        else:
            array = self.arrays[leaf.path[0]]
        convert = Converter(name, leaf, field, fill_for(fill_null, name, field))
        return concat([convert(chunk, self.where) for chunk in _chunks(array)])


def frame_of(
    data: Any, where: str, columns: Collection[str] | None = None, fill_null: Any = None
) -> Frame:
    """With `columns`, Python values that they do not need are left alone."""
    arrays: dict[str, Any] = {}
    leaves: list[Leaf] = []
    named, num_rows = _named_columns(data)
    parents = {n[:at] for n in columns or () for at, letter in enumerate(n + ".") if letter == "."}
    for label, values in named:
        name = label.name if isinstance(label, pa.Field) else str(label)
        if is_pandas_index(name) if columns is None else name not in parents:
            continue
        try:
            if isinstance(values, _RowValues):
                values = values.collect(isinstance(fill_null, Mapping) and name in fill_null)
            elif _is(values, "pandas", "Series") and values.dtype == object:
                values = values.where(values.notna(), None).tolist()
            arrays[name] = array = _to_arrow(values)
        except KeyError:
            leaves.append(unreadable((name,), absence(name, f"some rows of {where}")))
        except (TypeError, ValueError, pa.ArrowException) as error:
            problem = (
                f"Column {name!r} of {where} can't be read: {str(error)[:200]}. "
                "A column holds numbers, text, or lists, arrays or dicts of them."
            )
            leaves.append(unreadable((name,), problem))
        else:
            own = leaves_of(label if isinstance(label, pa.Field) else pa.field(name, array.type))
            literal = isinstance(values, list | tuple) and objects.is_literal(values)
            leaves += [replace(leaf, literal=True) for leaf in own] if literal else own
    return Frame(arrays, by_name(leaves), num_rows, where)


def is_table(data: Any) -> bool:
    """Whether this is one table, as opposed to a stream of them."""
    whole = isinstance(data, pa.Table | pa.RecordBatch | Mapping)
    return whole or _is(data, "pandas", "DataFrame") or _is(data, "polars", "DataFrame")


@dataclass(frozen=True)
class _RowValues:
    rows: Sequence[Mapping[Any, Any]]
    key: Any

    def collect(self, optional: bool) -> list[Any]:
        key = self.key
        return [row.get(key) for row in self.rows] if optional else [row[key] for row in self.rows]


def _named_columns(data: Any) -> tuple[list[tuple[Any, Any]], int]:
    if _is(data, "datasets", "DatasetDict"):
        raise TypeError(f"This data set has several splits. Choose one of {list(data)}.")
    if _is(data, "pandas", "DataFrame"):
        levels = [name for name in data.index.names if name is not None and name not in data]
        index = [(name, data.index.get_level_values(name)) for name in levels]
        return [*data.items(), *index], len(data)
    if isinstance(data, Mapping):
        return list(data.items()), _common_length(data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(chain.from_iterable(data))
        return [(key, _RowValues(data, key)) for key in keys], len(data)
    if _is(data, "datasets", "Dataset"):
        data = _hugging_face_table(data)
    elif not isinstance(data, pa.Table | pa.RecordBatch):
        if not (hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
            raise TypeError(
                "Expected a pyarrow, pandas, polars or Hugging Face table, a dict of columns or a "
                f"list of dict rows, not {type(data).__name__}. Collect a lazy one first, and open "
                "a path with read_parquet."
            )
        data = pa.table(data)
    return list(zip(data.schema, data.columns, strict=True)), data.num_rows


def _common_length(columns: Mapping[Any, Any]) -> int:
    lengths: dict[int, Any] = {}
    for name, values in columns.items():
        single = isinstance(values, str | bytes | Mapping | set) or getattr(values, "ndim", 1) == 0
        if single or not hasattr(values, "__len__"):
            raise TypeError(
                f"Column {name!r} must hold a value for each row, not one {type(values).__name__}. "
                "To pass a single row, put the dict in a list."
            )
        lengths.setdefault(len(values), name)
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"All columns must have the same number of rows, but {found}.")
    return next(iter(lengths), 0)


def _hugging_face_table(dataset: Any) -> pa.Table:
    """`select`, `filter` and `shuffle` leave the table as it is and keep the rows' numbers."""
    table = dataset.data.table
    if dataset._indices is None:
        return table
    if table.nbytes < 2**30:
        return table.take(dataset._indices.column(0))
    # Arrow's `take` joins all chunks first, which overflows 32-bit offsets.
    batches = dataset.with_format("arrow").iter(1024)
    return pa.concat_tables([table[:0], *(batch.combine_chunks() for batch in batches)])


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, torch.Tensor) and values.is_nested:
        return objects.from_values(values.unbind())
    if isinstance(values, np.ndarray | torch.Tensor):
        return objects.from_array(values)
    if _is(values, "pandas", "Series") or _is(values, "pandas", "Index"):
        return pa.array(values, from_pandas=True)
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    return objects.from_values(values if isinstance(values, list | tuple) else list(values))


def _chunks(array: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    if isinstance(array, pa.Array):
        return [array]
    if array.num_chunks > 16 and array.nbytes < min(2**30, _SMALL_CHUNK_BYTES * array.num_chunks):
        return [array.combine_chunks()]
    return array.chunks


def _is(data: Any, library: str, name: str) -> bool:
    """An `isinstance` that imports nothing."""
    return isinstance(data, getattr(sys.modules.get(library), name, ()))
