"""The rows of a row group that a filter keeps, at one bit a row."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Mask:
    kept: int
    bits: bytes = b""  # empty if all rows are kept, or none

    @classmethod
    def uniform(cls, rows: int, keep: bool) -> "Mask":
        return cls(rows if keep else 0)

    @classmethod
    def of(cls, flags: np.ndarray) -> "Mask":
        kept = int(np.count_nonzero(flags))
        mixed = 0 < kept < len(flags)
        return cls(kept, np.packbits(flags, bitorder="little").tobytes() if mixed else b"")

    def span(self, start: int, stop: int) -> range:
        """The stretch of stored rows that holds kept rows `start:stop`, which are not empty."""
        if not self.bits:
            return range(start, stop)
        packed = np.frombuffer(self.bits, np.uint8)
        seen = np.bitwise_count(packed).cumsum(dtype=np.int64)

        def stored_row(row: int) -> int:
            byte = int(seen.searchsorted(row, "right"))
            ones = np.flatnonzero(np.unpackbits(packed[byte : byte + 1], bitorder="little"))
            return 8 * byte + int(ones[row - seen[byte]])

        return range(stored_row(start), stored_row(stop - 1) + 1)

    def apply(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        if not self.bits:
            return batch
        schema = pa.schema(map(without_views, batch.schema))
        if schema != batch.schema:
            batch = batch.cast(schema)
        buffers = [None, pa.py_buffer(self.bits)]
        return batch.filter(pa.Array.from_buffers(pa.bool_(), len(batch), buffers, 0, first_row))


def without_views(field: pa.Field) -> pa.Field:
    """Arrow can't filter text views, so they are cast to this first."""
    type_ = field.type
    if pa.types.is_string_view(type_):
        return field.with_type(pa.large_string())
    if pa.types.is_binary_view(type_):
        return field.with_type(pa.large_binary())
    if isinstance(type_, pa.StructType):
        return field.with_type(pa.struct(map(without_views, type_)))
    if isinstance(type_, pa.MapType):
        return field.with_type(pa.map_(*map(without_views, (type_.key_field, type_.item_field))))
    if isinstance(type_, pa.ListType | pa.FixedSizeListType):
        size = getattr(type_, "list_size", -1)
        return field.with_type(pa.list_(without_views(type_.value_field), size))
    if isinstance(type_, pa.LargeListType):
        return field.with_type(pa.large_list(without_views(type_.value_field)))
    return field
