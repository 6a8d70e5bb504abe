"""Arrow arrays to our columns, as views of Arrow's memory wherever nothing has to change."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from torch_ragged.io import exact
from torch_ragged.io.exact import Refusal
from torch_ragged.io.leaves import MAP_FIELDS, Leaf, decimal_as
from torch_ragged.io.nulls import fill_element
from torch_ragged.plan.counts import running_total
from torch_ragged.schema import Field
from torch_ragged.table import Column, Lists, Text

_OFFSETS = {
    type_.id: np.dtype(dtype)
    for dtype, types in [
        (np.int32, [pa.list_(pa.null()), pa.string(), pa.binary()]),
        (np.int64, [pa.large_list(pa.null()), pa.large_string(), pa.large_binary()]),
    ]
    for type_ in types
}
_STORAGE = {
    **{pa.from_numpy_dtype(np.dtype(c)).id: np.dtype(np.dtype(c).name) for c in "bhiqBHIQefd"},
    **{type_.id: np.dtype(np.int32) for type_ in (pa.date32(), pa.time32("s"))},
    **{
        type_.id: np.dtype(np.int64)
        for type_ in (pa.date64(), pa.time64("us"), pa.timestamp("s"), pa.duration("s"))
    },
}
_PLAIN = {dtype: type(pa.nulls(0, pa.from_numpy_dtype(dtype))) for dtype in _STORAGE.values()}
_WRAPPERS = (pa.ExtensionArray, pa.DictionaryArray, pa.RunEndEncodedArray, pa.MapArray)


class Converter:
    """Turns arrays that hold `leaf` into the column `name`. The leaf must fit the field."""

    def __init__(self, name: str, leaf: Leaf, field: Field, fill: Any) -> None:
        self.name, self.leaf, self.field, self.fill = name, leaf, field, fill
        self._is_text, self._storage = field.is_text, field.storage
        self._has_own_type = (leaf.field.dtype, leaf.field.unit) == (field.dtype, field.unit)
        is_simple = len(leaf.path) == 1 and field.depth < 2 and not (field.shape or leaf.extension)
        self._is_plain = is_simple and self._has_own_type and not self._is_text

    def __call__(self, array: pa.Array, where: str) -> Column:
        if self._is_plain and (column := self._as_it_is(array)) is not None:
            return column
        try:
            return self._column(array, self.leaf.path[1:], self.field.depth, self.field.shape)
        except Refusal as refusal:
            raise ValueError(f"Column {self.name!r} of {where} {refusal}") from None

    def _as_it_is(self, array: pa.Array) -> Column | None:
        """A short cut for numbers and lists of them with no nulls, for many small files."""
        if not self.field.depth:
            return self._plain_numbers(array)
        if type(array) is not pa.ListArray or array.null_count:
            return None
        values, offsets = self._plain_numbers(array.values), _offsets(array)
        if values is None or offsets[0] or offsets[-1] != len(values):
            return None
        return Lists.from_offsets(values, offsets)

    def _plain_numbers(self, array: pa.Array) -> np.ndarray | None:
        if type(array) is not _PLAIN.get(self._storage) or array.null_count:
            return None
        return _view(array.buffers()[1], self._storage, array.offset, len(array))

    def _column(
        self, array: pa.Array, path: tuple[str, ...], depth: int, shape: tuple[int, ...]
    ) -> Any:
        while isinstance(array, _WRAPPERS):
            array = _unwrapped(array)
        if isinstance(array, pa.StructArray):
            return self._column(_child(array, path[0]), path[1:], depth, shape)
        if depth:
            items, offsets = _list_items(array)
            return Lists.from_offsets(self._column(items, path, depth - 1, shape), offsets)
        if (axes := self.leaf.tensor_axes) is not None and _is_list(array):
            stored = [shape[axes.index(axis)] for axis in range(len(axes))]
            flat = self._column(_vector_items(array, math.prod(shape)), path, 0, ())
            order = [0, *(axis + 1 for axis in axes)]
            return np.ascontiguousarray(flat.reshape(len(array), *stored).transpose(order))
        if shape:
            inner = self._column(_vector_items(array, shape[0]), path, 0, shape[1:])
            return inner.reshape(len(array), *shape)
        return self._text(array) if self._is_text else self._numbers(array)

    def _numbers(self, array: pa.Array) -> np.ndarray:
        own, field = self.leaf.field, self.field
        if array.null_count == len(array):
            fill = fill_element(self.fill, field) if len(array) else 0
            return np.full(len(array), fill, field.storage)
        values, nulls = _values(array), _nulls(array)
        if nulls is None and self._has_own_type and values.dtype == self._storage:
            return values
        if own.dtype == torch.bfloat16:
            values = exact.widen_bfloat16(values)
        elif own.dtype == torch.bool and values.dtype != bool:
            values = values != 0
        if values.dtype.kind == "f" and not field.dtype.is_floating_point:  # type: ignore[union-attr]
            # pandas turns integers into floats to mark the missing ones as NaN.
            missing = np.isnan(values) if nulls is None else np.isnan(values) | nulls
            nulls = missing if missing.any() else None
        if nulls is not None:
            values = np.where(nulls, values.dtype.type(0), values)  # their slots hold anything
        values = exact.cast(values, field, self.leaf.literal)
        if own.unit and field.unit and own.unit != field.unit:
            values = exact.rescale(values, own.unit, field.unit)
        if nulls is not None:
            np.putmask(values, nulls, fill_element(self.fill, field))
        return values

    def _text(self, array: pa.Array) -> Text:
        if array.type.id not in _OFFSETS:
            array = array.cast(pa.large_binary())
        if array.null_count and self.fill is not None:
            array = array.cast(pa.large_binary()).fill_null(fill_element(self.fill, self.field))
        offsets = _offsets(array)
        first, last = offsets[0], offsets[-1]
        data = _view(array.buffers()[2], np.uint8, first, last - first)
        if self.field.dtype is str and data.max(initial=0) > 127:
            _check_utf8(array)
        return Text(Lists.from_offsets(data, offsets - first if first else offsets), _nulls(array))


def _check_utf8(array: pa.Array) -> None:
    try:
        array.cast(pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        raise Refusal("is not valid UTF-8. Repair the text, or save it as binary.") from None


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    if isinstance(array, pa.RunEndEncodedArray):
        return pc.run_end_decode(array)
    if isinstance(array, pa.MapArray):
        type_, buffers = pa.list_(array.values.type), array.buffers()[:2]
        return pa.Array.from_buffers(type_, len(array), buffers, -1, array.offset, [array.values])
    values = array.dictionary
    if values.type in (pa.string(), pa.binary(), pa.string_view(), pa.binary_view()):
        values = values.cast(pa.large_binary())  # repeated, they may pass 2 GiB
    return values.take(array.indices)


def _child(struct: pa.StructArray, name: str) -> pa.Array:
    index = struct.type.get_field_index(name)
    if index < 0:  # writers call a map's fields what they like
        index = min(MAP_FIELDS.index(name), struct.type.num_fields - 1)
    child = struct.field(index)
    if not struct.null_count:
        return child
    if isinstance(child, _WRAPPERS):
        child = _unwrapped(child)
    return pa.StructArray.from_arrays([child], [name], mask=struct.is_null()).flatten()[0]


def _is_list(array: pa.Array) -> bool:
    return bool(array.type.num_fields)


def _list_items(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The rows' items, end to end, and offsets from 0. A null row is empty."""
    if array.type.id in _OFFSETS:
        stored, nulls = _offsets(array), _nulls(array)
        if nulls is None or not np.diff(stored)[nulls].any():
            first, last = int(stored[0]), int(stored[-1])
            return array.values.slice(first, last - first), stored - first if first else stored
    if array.null_count == len(array):
        return pa.nulls(0), np.zeros(len(array) + 1, np.int64)
    lengths, nulls = _values(pc.list_value_length(array)), _nulls(array)
    return array.flatten(), running_total(lengths if nulls is None else np.where(nulls, 0, lengths))


def _vector_items(array: pa.Array, size: int) -> pa.Array:
    """`size` items for each row. Those of a null row are null."""
    if array.null_count == len(array):
        return pa.nulls(len(array) * size)
    nulls = _nulls(array)
    if nulls is None and getattr(array.type, "list_size", None) == size:
        return array.values.slice(array.offset * size, len(array) * size)
    items, offsets = _list_items(array)
    lengths = np.diff(offsets) if nulls is None else np.diff(offsets)[~nulls]
    if (lengths != size).any():
        found = lengths[lengths != size][0]
        raise Refusal(f"has a row of {found} items where every row must have {size}.")
    if nulls is None:
        return items
    places = (offsets[:-1, None] + np.arange(size)).ravel()
    return items.take(pa.array(places, mask=np.repeat(nulls, size)))


def _values(array: pa.Array) -> np.ndarray:
    """The numbers of a flat array, with anything at all in the slots of nulls."""
    type_ = array.type
    if (dtype := _STORAGE.get(type_.id)) is not None:
        return _view(array.buffers()[1], dtype, array.offset, len(array))
    if type_ == pa.bool_():
        return _bits(array.buffers()[1], array.offset, len(array))
    if type_.precision <= 18 and type_.byte_width >= 8:  # a decimal that lies in its low word
        words = type_.byte_width // 8
        digits = _view(array.buffers()[1], np.int64, array.offset * words, len(array) * words)
        if type_.scale == 0:
            return np.ascontiguousarray(digits[::words])
        if type_.precision <= 15 and 0 < type_.scale <= 22:
            return digits[::words] / 10.0**type_.scale  # both are exact, so this rounds once
    # Arrow's own cast does not always give the nearest float.
    return _values(array.cast(pa.large_string()).cast(decimal_as(type_)))


def _offsets(array: pa.Array) -> np.ndarray:
    if not len(array):
        return np.zeros(1, np.int64)
    stored = _view(array.buffers()[1], _OFFSETS[array.type.id], array.offset, len(array) + 1)
    return stored.astype(np.int64, copy=False)


def _nulls(array: pa.Array) -> np.ndarray | None:
    return ~_bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def _bits(buffer: pa.Buffer, start: int, count: int) -> np.ndarray:
    skip = start % 8
    packed = _view(buffer, np.uint8, start // 8, (skip + count + 7) // 8)
    return np.unpackbits(packed, count=skip + count, bitorder="little")[skip:].view(bool)


def _view(buffer: pa.Buffer | None, dtype: Any, start: int, count: int) -> np.ndarray:
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(buffer, dtype, count, start * np.dtype(dtype).itemsize)  # type: ignore[arg-type]
