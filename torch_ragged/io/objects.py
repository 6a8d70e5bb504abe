"""Python values, NumPy arrays and tensors to Arrow arrays, keeping every dtype and value."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from torch_ragged.io.leaves import BFloat16
from torch_ragged.ops.bits import as_storage
from torch_ragged.plan.counts import running_total
from torch_ragged.ragged import Ragged

_ARRAYS = (np.ndarray, torch.Tensor)
_SEQUENCES = (list, tuple, range, *_ARRAYS)


def from_array(array: np.ndarray | torch.Tensor) -> pa.Array:
    """One row for each entry of the first dimension; the others become fixed sizes."""
    if not array.ndim:
        raise TypeError("it is a single value, not one for each row")
    is_bfloat16 = array.dtype == torch.bfloat16 if isinstance(array, torch.Tensor) else False
    if isinstance(array, torch.Tensor):
        array = as_storage(array)
    if array.dtype.kind in "OUST":  # Arrow would cut NumPy's text at a zero byte
        return from_values(array.tolist())
    if array.dtype.names:
        return pa.StructArray.from_arrays(
            [from_array(array[name]) for name in array.dtype.names], array.dtype.names
        )
    result = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    if is_bfloat16:
        result = pa.ExtensionArray.from_storage(BFloat16(), result)
    for axis in range(array.ndim - 1, 0, -1):
        type_, rows = pa.list_(result.type, array.shape[axis]), int(np.prod(array.shape[:axis]))
        result = pa.Array.from_buffers(type_, rows, [None], children=[result])
    return result


def from_values(values: Sequence[Any]) -> pa.Array:
    """One row for each value. A value's own first dimension is a list, since it may vary."""
    types = set(map(type, values))
    if Ragged in types:  # a row's list of lists, from one of our own pipes
        return from_values([_nested(value) for value in values])
    has_nulls = type(None) in types
    types.discard(type(None))
    if not any(issubclass(type_, (*_SEQUENCES, Mapping)) for type_ in types):
        return _scalars(values, types)
    present = [value for value in values if value is not None] if has_nulls else values
    if all(issubclass(type_, Mapping) for type_ in types):
        result = _structs(present)
    elif any(isinstance(value, _ARRAYS) and not value.ndim for value in present):
        result = _joined([v[None] if isinstance(v, _ARRAYS) else [v] for v in present])
    elif all(issubclass(type_, _SEQUENCES) for type_ in types):
        offsets = running_total(np.fromiter(map(len, present), np.int64))
        result = pa.LargeListArray.from_arrays(offsets, _joined(present))
    else:
        raise TypeError(f"it mixes {' and '.join(sorted(type_.__name__ for type_ in types))}")
    if not has_nulls:
        return result
    nulls = np.array([value is None for value in values])
    return result.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))


def is_literal(values: Any) -> bool:
    """Whether the first number in nested Python values is a plain one, with no dtype."""
    pending = [iter([values])]
    while pending:
        value = next(pending[-1], pending)
        if value is pending:
            pending.pop()
        elif isinstance(value, list | tuple | Mapping):
            pending.append(iter(value.values() if isinstance(value, Mapping) else value))
        elif value is not None:
            return not isinstance(value, (*_ARRAYS, np.generic))
    return True


def _joined(rows: Sequence[Any]) -> pa.Array:
    """The rows' items, end to end. An empty row has no say in their type if others have items."""
    rows = [row for row in rows if len(row)] or list(filter(_has_chosen_dtype, rows))[:1]
    forms = {(row.dtype, row.shape[1:]) if isinstance(row, _ARRAYS) else None for row in rows}
    if len(forms) == 1 and None not in forms:
        return from_array(torch.cat(rows) if torch.is_tensor(rows[0]) else np.concatenate(rows))
    if forms != {None}:
        rows = [_items(row) for row in rows]
    return from_values(list(chain.from_iterable(rows)))


def _nested(value: Any) -> Any:
    if not isinstance(value, Ragged):
        return value
    items = _nested(value.values)
    return [items[start:stop] for start, stop in pairwise(value.offsets.tolist())]


def _has_chosen_dtype(empty: Any) -> bool:
    """`np.array([])` and `torch.tensor([])` are floats only for want of anything else."""
    if not isinstance(empty, _ARRAYS):
        return False
    return empty.ndim > 1 or empty.dtype != (torch.float32 if torch.is_tensor(empty) else float)


def _items(row: Any) -> Any:
    if not isinstance(row, torch.Tensor):
        return row
    return (row.float() if row.dtype == torch.bfloat16 else row).numpy(force=True)


def _structs(rows: Sequence[Mapping[Any, Any]]) -> pa.Array:
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if not names:
        return pa.nulls(len(rows))
    fields = [from_values([row.get(name) for row in rows]) for name in names]
    return pa.StructArray.from_arrays(fields, list(map(str, names)))


def _scalars(values: Sequence[Any], types: set[type]) -> pa.Array:
    if len(types) > 1 and any(issubclass(type_, np.number) for type_ in types):
        # Arrow would squeeze mixed NumPy numbers into one of their types.
        values = [value.item() if isinstance(value, np.number) else value for value in values]
    try:
        return pa.array(values)
    except OverflowError:
        try:
            return pa.array(values, pa.uint64())
        except OverflowError:
            raise TypeError("its integers fit neither int64 nor uint64") from None
