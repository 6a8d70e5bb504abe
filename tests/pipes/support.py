"""Plain Python that says what batches should hold, and small files to read."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write(folder, table, sizes=None, row_group_size=None):
    """The table as files of these numbers of rows."""
    folder.mkdir(exist_ok=True)
    bounds = itertools.pairwise(itertools.accumulate(sizes or [len(table)], initial=0))
    for number, (start, stop) in enumerate(bounds):
        path = folder / f"part-{number:03}.parquet"
        pq.write_table(table.slice(start, stop - start), path, row_group_size=row_group_size)
    return folder


def histories(rows, longest=8, shortest=0, seed=0):
    """Row `i` has the id `i`, and the items `1000 * i + 1, 1000 * i + 2, ...`."""
    lengths = np.random.default_rng(seed).integers(shortest, longest + 1, rows)
    items = [list(range(1000 * i + 1, 1000 * i + 1 + n)) for i, n in enumerate(lengths)]
    return pa.table({"id": np.arange(rows), "items": pa.array(items, pa.list_(pa.int64()))})


def column(batches, name):
    """One column of all the batches, as Python rows."""
    parts = (batch[name] if name in batch else batch.ragged(name) for batch in batches)
    return [row for part in parts for row in part.tolist()]


def chunks(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def padded(rows, side="right", max_len=None, keep=None, value=0):
    if max_len and keep:
        rows = [row[:max_len] if keep == "first" else row[-max_len:] for row in rows]
    width = max_len or max(map(len, rows), default=0)
    gaps = [[value] * (width - len(row)) for row in rows]
    return [g + r if side == "left" else r + g for r, g in zip(rows, gaps, strict=True)]
