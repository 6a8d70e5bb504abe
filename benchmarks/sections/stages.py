"""What each stage costs, and two whole jobs beside the usual way to do them."""

from collections.abc import Callable

import numpy as np
import pyarrow.parquet as pq
import torch

import torch_ragged as tr
from benchmarks.cases import Batch, Contender, Epoch, Job, Race, Section, Task
from benchmarks.data import Dataset
from benchmarks.ours import NAME, batched, ours, read
from benchmarks.peers.model_ready import PER_ROW, TRL
from benchmarks.workloads import (
    FEW_CLICKS,
    FEW_HISTORIES,
    FEW_TOKENS,
    LAST_50,
    LONGEST_DOCUMENT,
    NUM_ITEMS,
)
from torch_ragged import Pipe

_DENSE = [f"dense_{i}" for i in range(13)]


def _stage(name: str, dataset: Dataset, build: Callable[[Pipe], Pipe], **options: object) -> Race:
    contender = ours(lambda job: build(read(job).shuffle()))
    return Race(f"{dataset.name}: {name}", dataset, Task(), [contender], **options)


def _last_50(rows: Pipe) -> Pipe:
    return batched(rows, LAST_50)


def _mix(job: Job) -> Pipe:
    sources = [tr.read_parquet(file) for file in job.files]
    return _last_50(tr.mix(sources, range(1, len(sources) + 1)).shuffle())


def _sasrec(job: Job) -> Pipe:
    rows = read(job, columns=["row_id", "item_id"]).shuffle().next_item("item_id")
    return batched(rows.sample_negatives("item_id", NUM_ITEMS, like="target"), job.task)


def _where_negatives_are(batch: Batch) -> Batch:
    return {**batch, "negatives": batch["negatives"] != 0}


def _pack_in_memory(job: Job) -> Epoch:
    """Starts anew from the table each time, as TRL does."""
    table = pq.read_table(job.files, columns=["input_ids"])
    return lambda: _packed(tr.from_table(table))


def _packed(rows: Pipe) -> Pipe:
    return rows.select(["input_ids"]).pack(LONGEST_DOCUMENT, by="input_ids").ragged_batch(32)


def _documents(batch: Batch) -> Batch:
    """Packed rows taken apart again, since two good packings need not agree."""
    values = batch["input_ids__values"]
    if "seq_lengths__values" in batch:
        offsets = np.append(0, batch["seq_lengths__values"].numpy().cumsum())
    else:
        offsets = np.append(np.flatnonzero(batch["position_ids__values"] == 0), len(values))
    return {"input_ids__values": values, "input_ids__offsets": offsets}


_PACKING = {
    "comparable": _documents,
    "count": lambda batch: len(batch["input_ids__values"]),
    "unit": "tokens",
}

SECTION = Section(
    "stages",
    "Stages",
    "Each line is a shuffled epoch from Parquet; a data set's first line is its baseline. Row "
    "lengths are scanned once, before the timed epochs. The last line is unshuffled, starts from a "
    "table in memory and includes that scan.",
    "races",
    [
        _stage("`pad` alone", FEW_HISTORIES, _last_50),
        _stage(
            "`sparse`",
            FEW_HISTORIES,
            lambda rows: rows.ragged_batch(1024).sparse(side="left", max_len=50, keep="last"),
        ),
        _stage("`cast`", FEW_HISTORIES, lambda rows: _last_50(rows.cast({"item_id": torch.int32}))),
        _stage("`hash`", FEW_HISTORIES, lambda rows: _last_50(rows.hash("item_id", 1 << 16))),
        _stage("`next_item`", FEW_HISTORIES, lambda rows: _last_50(rows.next_item("item_id"))),
        _stage(
            "`sample_negatives`",
            FEW_HISTORIES,
            lambda rows: _last_50(rows.sample_negatives("item_id", NUM_ITEMS, like="item_id")),
        ),
        Race(f"{FEW_HISTORIES.name}: `mix`", FEW_HISTORIES, Task(), [ours(_mix)]),
        _stage("`ragged_batch` alone", FEW_CLICKS, lambda rows: rows.ragged_batch(8192)),
        _stage("`stack`", FEW_CLICKS, lambda rows: rows.ragged_batch(8192).stack("dense", _DENSE)),
        _stage("`pad` alone", FEW_TOKENS, lambda rows: rows.ragged_batch(32).pad()),
        _stage("`by`", FEW_TOKENS, lambda rows: rows.ragged_batch(32, by="input_ids").pad()),
        _stage(
            "`max_tokens`",
            FEW_TOKENS,
            lambda rows: rows.ragged_batch(max_tokens=16_384, by="input_ids").pad(),
        ),
        _stage("`pack`", FEW_TOKENS, _packed, **_PACKING),
        Race(
            "the whole SASRec chain",
            FEW_HISTORIES,
            Task(256, max_len=50, fixed_width=True),
            [ours(_sasrec), PER_ROW],
            comparable=_where_negatives_are,
        ),
        Race(
            f"packing to {LONGEST_DOCUMENT:,} tokens",
            FEW_TOKENS,
            Task(32),
            [Contender(NAME, _pack_in_memory, role="ours"), TRL],
            **_PACKING,
        ),
    ],
)
