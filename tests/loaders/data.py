"""Small files, and ways to compare what pipes over them deliver."""

import threading

import pyarrow as pa
import pyarrow.parquet as pq

import torch_ragged as tr

ROWS = 103
EVERY_ROW = list(range(ROWS))


def items_of(row):
    return [1 + (row + place) % 50 for place in range(1 + row * 7 % 9)]


def write_files(folder, rows=EVERY_ROW):
    """Two files of unequal row groups."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": rows, "items": [items_of(row) for row in rows]})
    pq.write_table(table[:70], folder / "a.parquet", row_group_size=16)
    pq.write_table(table[70:], folder / "b.parquet", row_group_size=25)
    return folder


def shuffled(path, size=8):
    return tr.read_parquet(path).shuffle(seed=3, buffer_bytes=2048).ragged_batch(size)


def ids_of(batch):
    return batch["id" if "id" in batch else "id__values"].tolist()


def ids(batches):
    return [ids_of(batch) for batch in batches]


def rows(batches):
    return sorted(row for batch in batches for row in ids_of(batch))


def contents(batches):
    return [[(key, value.tolist()) for key, value in batch.items()] for batch in batches]


def epoch(path, number):
    pipe = shuffled(path)
    pipe.set_epoch(number)
    return ids(pipe)


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("torch_ragged")}
