"""Parquet as people really have it, each kind beside the by-hand code that it calls for."""

import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from benchmarks import slow_s3
from benchmarks.cases import Batch, Job, Race, Section, Task
from benchmarks.data import Dataset, lists, skewed_ids
from benchmarks.ours import OURS, chain, ours, read
from benchmarks.peers.by_hand import by_hand, by_hand_scanning, pad_left, shuffled
from benchmarks.workloads import FEW_HISTORIES, LAST_50, histories
from torch_ragged import Pipe

_VISITS, _ITEMS = 10, 8
_FIELDS = ["item_id", "action", "dwell"]
_TEXT, _BUCKETS = ["query", "tags"], 1 << 20
_COUNTRIES_BELOW = 14  # about half of the rows


def _nested(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    outer = rng.poisson(6, rows)
    inner = rng.poisson(4, outer.sum()) + 1
    visits = lists(outer, lists(inner, skewed_ids(rng, inner.sum(), 1_000_000)))
    return pa.table({"row_id": np.arange(first, first + rows), "visits": visits})


def _pad_both_levels(job: Job) -> Pipe:
    batches = read(job).shuffle().ragged_batch(job.task.batch_size)
    return batches.pad(side="left", max_len=(_VISITS, _ITEMS), keep="last")


def _pad_both_levels_by_hand(task: Task, batch: pa.RecordBatch) -> Batch:
    outer, inner = batch["visits"].offsets.to_numpy(), batch["visits"].flatten()
    items = pad_left(inner.values.to_numpy(), inner.offsets.to_numpy(), _ITEMS)
    visits = pad_left(items, outer - outer[0], _VISITS)
    return {"row_id": torch.tensor(batch["row_id"].to_numpy()), "visits": torch.from_numpy(visits)}


def _structs(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    table = histories(rng, first, rows).to_batches()[0]
    events = pa.StructArray.from_arrays([table[name].values for name in _FIELDS], _FIELDS)
    events = pa.ListArray.from_arrays(table["item_id"].offsets, events)
    return pa.table({"row_id": table["row_id"], "events": events})


def _split_fields(table: pa.Table) -> pa.Table:
    events, columns = table["events"].chunk(0), {"row_id": table["row_id"]}
    for name in _FIELDS:
        field = events.values.field(name)
        columns[f"events.{name}"] = pa.ListArray.from_arrays(events.offsets, field)
    return shuffled(pa.table(columns))


def _text(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    def words(prefix: str, count: int, vocabulary: int) -> pa.Array:
        numbers = pa.array(skewed_ids(rng, count, vocabulary)).cast(pa.string())
        return pc.binary_join_element_wise(prefix, numbers, "-")

    lengths = rng.poisson(8, rows)
    tags = lists(lengths, words("tag", lengths.sum(), 100_000))
    queries = words("a search query", rows, 1_000_000)
    return pa.table({"row_id": np.arange(first, first + rows), "query": queries, "tags": tags})


def _hash_by_hand(table: pa.Table) -> pa.Table:
    def ids(text: pa.Array) -> np.ndarray:
        coded = text.dictionary_encode()  # so that Python sees each distinct text only once
        distinct = coded.dictionary.cast(pa.binary()).to_numpy(zero_copy_only=False)
        hashes = np.fromiter(map(zlib.crc32, distinct), np.int64, len(distinct))
        return (hashes % (_BUCKETS - 1) + 1)[coded.indices.to_numpy()]

    queries, tags = ids(table["query"].chunk(0)), table["tags"].chunk(0)
    tags = pa.ListArray.from_arrays(tags.offsets, ids(tags.values))
    return shuffled(pa.table({"row_id": table["row_id"], "query": queries, "tags": tags}))


def _where_text_is(batch: Batch) -> Batch:
    return {name: column != 0 if name in _TEXT else column for name, column in batch.items()}


def _filter(job: Job) -> Pipe:
    return chain(job, read(job, filter=pc.field("country") < _COUNTRIES_BELOW))


def _filter_by_hand(table: pa.Table) -> pa.Table:
    wanted = np.flatnonzero(table["country"].to_numpy() < _COUNTRIES_BELOW)
    return table.take(np.random.permutation(wanted))


SECTION = Section(
    "formats",
    "Other kinds of Parquet",
    "Small files and S3 include listing and reading the footers. The two hashes of text differ, "
    "so there the check covers only which positions hold an id.",
    "races",
    [
        Race(
            "lists of lists, both levels padded",
            Dataset("nested", _nested, 400_000, files=2),
            Task(),
            [ours(_pad_both_levels), by_hand(finish=_pad_both_levels_by_hand)],
        ),
        Race(
            "lists of structs",
            Dataset("structs", _structs, 400_000, files=2),
            LAST_50,
            [OURS, by_hand(arrange=_split_fields)],
        ),
        Race(
            "text with `.hash`",
            Dataset("text", _text, 600_000, files=2),
            Task(max_len=16, fixed_width=True),
            [
                ours(lambda job: chain(job, read(job).hash(_TEXT, _BUCKETS))),
                by_hand(arrange=_hash_by_hand),
            ],
            comparable=_where_text_is,
        ),
        Race(
            "a filter that keeps half",
            FEW_HISTORIES,
            LAST_50,
            [ours(_filter), by_hand(arrange=_filter_by_hand)],
        ),
        Race(
            "5,000 files of 100 rows",
            Dataset("small-files", histories, 500_000, files=5_000),
            LAST_50,
            [OURS, by_hand_scanning(files_at_once=500)],
            times_setup=True,
        ),
        Race(
            "S3, 30 ms a request",
            Dataset("bucket", histories, 400_000, files=16),
            LAST_50,
            [replace(OURS, needs=("moto",)), by_hand_scanning(files_at_once=8)],
            times_setup=True,
            relocate=slow_s3.upload,
        ),
    ],
)
