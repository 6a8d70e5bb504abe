"""The far ends of each dimension, where a loader that was tuned on one workload falls over."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.cases import Race, Section, Task
from benchmarks.data import Dataset, lists, skewed_ids
from benchmarks.ours import OURS
from benchmarks.peers.by_hand import BY_HAND, by_hand_scanning
from benchmarks.peers.engines import DAFT
from benchmarks.workloads import FEW_HISTORIES, LAST_50, LAST_1024, TOKENS, histories

_TWO, _THREE = (OURS, BY_HAND), (OURS, BY_HAND, DAFT)


def _wide(rng: np.random.Generator, first: int, rows: int, count: int) -> pa.Table:
    columns = {"row_id": np.arange(first, first + rows)}
    for i in range(1, count):
        if i % 5 == 0:
            lengths = rng.poisson(3, rows)
            columns[f"list_{i}"] = lists(lengths, skewed_ids(rng, lengths.sum(), 100_000))
        else:
            columns[f"number_{i}"] = rng.random(rows, np.float32)
    return pa.table(columns)


def _long(rng: np.random.Generator, first: int, rows: int, items: int) -> pa.Table:
    lengths = rng.integers(-(-items // 2), items, rows, endpoint=True)
    values = skewed_ids(rng, lengths.sum(), 50_000).astype(np.int32)
    return pa.table({"row_id": np.arange(first, first + rows), "items": lists(lengths, values)})


def _batch_size(size: int, rows: int) -> Race:
    dataset = replace(FEW_HISTORIES, name=f"histories-{rows // 1000}k", rows=rows)
    return Race(f"batches of {size:,}", dataset, replace(LAST_50, batch_size=size), _TWO)


def _columns(count: int, rows: int) -> Race:
    dataset = Dataset(f"columns-{count}", partial(_wide, count=count), rows, 2, rows // 8)
    name = "1 column" if count == 1 else f"{count} columns"
    return Race(name, dataset, Task(), _THREE)


def _row_length(items: int, rows: int, batch_size: int) -> Race:
    dataset = Dataset(f"items-{items}", partial(_long, items=items), rows, 2, rows // 8)
    name = "rows of 1 item" if items == 1 else f"rows of up to {items:,} items"
    return Race(name, dataset, Task(batch_size), _THREE)


def _compression(codec: str) -> Race:
    name = FEW_HISTORIES.name + ("" if codec == "snappy" else f"-{codec}")
    dataset = replace(FEW_HISTORIES, name=name, compression=codec)
    return Race(f"compression: {codec}", dataset, LAST_50, _THREE)


SECTION = Section(
    "shapes",
    "Other shapes of data",
    "The data is `histories`, padded, but for the column counts and row lengths, which come as "
    "values and offsets. Tiny files and the 1,000 rows include building the loader.",
    "races",
    [
        _batch_size(1, rows=4_000),
        _batch_size(32, rows=100_000),
        _batch_size(65_536, rows=300_000),
        _columns(1, rows=4_000_000),
        _columns(50, rows=400_000),
        _columns(500, rows=40_000),
        _row_length(1, rows=4_000_000, batch_size=1024),
        _row_length(1_000, rows=40_000, batch_size=64),
        _row_length(100_000, rows=400, batch_size=4),
        *map(_compression, ["snappy", "zstd", "none"]),
        Race(
            "one row group of 1,000,000 rows",
            Dataset("one-group", histories, 1_000_000, row_group_rows=1_000_000),
            LAST_50,
            _TWO,
        ),
        Race(
            "2,000 files of 10 rows",
            Dataset("tiny-files", histories, 20_000, files=2_000),
            LAST_50,
            [OURS, by_hand_scanning(files_at_once=500)],
            times_setup=True,
        ),
        Race(
            "1,000 rows in all",
            Dataset("tiny", histories, 1_000, fixed_size=True),
            LAST_50,
            _THREE,
            times_setup=True,
        ),
        Race("`tokens` at ten times the size", TOKENS.times(10), LAST_1024, _TWO),
    ],
)
