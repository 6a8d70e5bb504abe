"""Columns that come from `key=value` folder names."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from torch_ragged.io.files import File

Key = int | str | None


class Partitions:
    """The type of every key on any file's path. Those above the root are read only by name."""

    def __init__(self, files: Sequence[File]) -> None:
        folders = {file.path.rpartition("/")[0]: file for file in files}.values()
        self.below_root = {name for file in folders for name in file.keys()}  # noqa: SIM118
        self.types: dict[str, pa.DataType] = {}
        for file in folders:
            for name, value in file.keys(above_root=True).items():
                if value is not None and not _is_integer(value):
                    self.types[name] = pa.string()
                self.types.setdefault(name, pa.int64())

    def of(self, file: File) -> dict[str, Key]:
        if not self.types:
            return {}
        return {
            name: int(value) if value is not None and self.types[name] == pa.int64() else value
            for name, value in file.keys(above_root=True).items()
        }


def constant(value: Key, rows: int) -> pa.Array:
    """Built from buffers, since `pa.array` and `pa.scalar` import pandas."""
    if value is None:
        return pa.nulls(rows)
    if isinstance(value, int):
        type_, parts = pa.int64(), [np.full(rows, value, np.int64)]
    else:
        data = np.frombuffer(value.encode(), np.uint8)
        type_, parts = pa.large_string(), [np.arange(rows + 1) * len(data), np.tile(data, rows)]
    return pa.Array.from_buffers(type_, rows, [None, *map(pa.py_buffer, parts)])


def _is_integer(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,30}", text) is not None and -(2**63) <= int(text) < 2**63
