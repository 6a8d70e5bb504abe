"""Files with a column of every kind, and the comparison of batches bit for bit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from torch_ragged.ops import sparse
from torch_ragged.ops.bits import as_bits


def every_kind(rows, first=0):
    rng = np.random.default_rng(first)
    lengths = rng.integers(0, 7, rows)

    def lists(make, kind):
        return pa.array([[make() for _ in range(n)] for n in lengths], pa.list_(kind))

    def number():
        return int(rng.integers(1, 100))

    def word():
        return None if number() < 20 else "é" * (number() % 5)

    return pa.table(
        {
            "id": np.arange(first, first + rows),
            "score": np.resize(np.array([0.1, -0.0, np.nan, np.inf, 7], np.float32), rows),
            "half": rng.random(rows).astype(np.float16),
            "flag": rng.random(rows) < 0.5,
            "huge": np.uint64(2**64 - 1) - np.arange(rows, dtype=np.uint64),
            "name": pa.array([word() for _ in range(rows)], pa.string()),
            "vector": pa.array(rng.random((rows, 3)).tolist(), pa.list_(pa.float32(), 3)),
            "items": lists(number, pa.int64()),
            "dwell": lists(rng.random, pa.float32()),
            "clicks": lists(lambda: number() < 50, pa.bool_()),
            "keys": lists(lambda: 2**64 - number(), pa.uint64()),
            "small": lists(number, pa.int8()),
            "words": lists(word, pa.string()),
            "points": lists(lambda: [number(), 0, -number()], pa.list_(pa.int16(), 3)),
            "baskets": lists(lambda: [number()] * (number() % 4), pa.list_(pa.int32())),
        }
    )


def write(folder, sizes=(70, 0, 53), group_rows=20):
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(sizes):
        table = every_kind(rows, sum(sizes[:number]))
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=group_rows)
    return folder


def bits(value):
    """Plain data that is equal only for the same structure, dtypes, shapes and bits."""
    if isinstance(value, dict):
        return [(key, bits(entry)) for key, entry in value.items()]
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return value.layout, value.shape, [bits(part) for part in sparse.parts(value)]
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, as_bits(value).tolist()
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist()
    if hasattr(value, "offsets"):
        return bits(value.values), bits(value.offsets)
    return value if isinstance(value, str | None) else [bits(entry) for entry in value]
