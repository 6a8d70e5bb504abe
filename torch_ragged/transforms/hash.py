"""`.hash`: text or integers to ids. Trained models depend on these ids: they must never change."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_ragged.jit import BYTES, INT, INTS, OUT_INTS, inlined, kernel
from torch_ragged.ops import memory
from torch_ragged.plan.random import random_bits
from torch_ragged.table import Text
from torch_ragged.transforms.columns import Columns, Names
from torch_ragged.transforms.expression import ByItem

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


@dataclass(frozen=True, eq=False)
class Hashed(ByItem):
    buckets: int

    def convert(self, values: np.ndarray | Text) -> np.ndarray:
        if isinstance(values, Text):
            ids, text = memory.empty((len(values),), np.int64), values.data
            _hash_text(text.values, text.starts, text.stops, self.buckets, ids)
            if values.nulls is not None:
                ids[values.nulls] = self.convert(np.array([-1]))
            return ids
        ids = memory.empty(values.shape, np.int64)
        _hash_integers(values.astype(np.int64, copy=False).ravel(), self.buckets, ids.ravel())
        return ids


def hash_ids(columns: Columns, names: Names, buckets: int) -> Columns:
    hashed = {}
    for name in columns.unfinished(names, "hash"):
        field = columns[name].field
        if not (field.is_text or field.is_integer):
            raise ValueError(f".hash() takes text or integers, but column {name!r} is {field}.")
        ids = replace(field, dtype=torch.int64, unit=None)
        hashed[name] = Hashed(ids, (columns[name],), buckets)
    return columns | hashed


@inlined
def _bucket(key: Any, buckets: int) -> Any:
    return np.int64(random_bits(key, 0) % np.uint64(buckets - 1)) + 1


@kernel(INTS, INT, OUT_INTS)
def _hash_integers(values: Any, buckets: int, out: Any) -> None:
    for i in range(len(out)):
        out[i] = _bucket(np.uint64(values[i]), buckets)


@kernel(BYTES, INTS, INTS, INT, OUT_INTS)
def _hash_text(data: Any, starts: Any, stops: Any, buckets: int, out: Any) -> None:
    for row in range(len(out)):
        key = _FNV_BASIS
        for at in range(starts[row], stops[row]):
            key = (key ^ np.uint64(data[np.uint64(at)])) * _FNV_PRIME
        out[row] = _bucket(key, buckets)
