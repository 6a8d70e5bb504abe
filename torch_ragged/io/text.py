"""Text columns as the Python objects that a batch holds."""

import numpy as np
import pyarrow as pa

from torch_ragged.schema import DType
from torch_ragged.table import Text


def to_objects(text: Text, dtype: DType) -> np.ndarray:
    """A new object array of `str` or `bytes`, with None for nulls."""
    data, offsets = text.data.flatten()
    valid = None if text.nulls is None else np.packbits(~text.nulls, bitorder="little")
    buffers = [None if part is None else pa.py_buffer(part) for part in (valid, offsets, data)]
    type_ = pa.large_string() if dtype is str else pa.large_binary()
    array = pa.Array.from_buffers(type_, len(text), buffers)
    return array.to_numpy(zero_copy_only=False, writable=True)
