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
        buffers = [None, pa.py_buffer(self.bits)]
        return batch.filter(pa.Array.from_buffers(pa.bool_(), len(batch), buffers, 0, first_row))
