"""The checksum that resume states and disk caches store, and so must never change."""

import zlib
from collections.abc import Iterable

import numpy as np


def checksum(arrays: Iterable[np.ndarray]) -> str:
    """The CRC-32 of the arrays' bytes, end to end, as eight hex digits."""
    crc = 0
    for array in arrays:
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return f"{crc:08x}"
