"""Synthetic data shaped like the three jobs that users bring, and the batches each one wants.

histories  next-item recommendation: four aligned lists with heavy-tailed lengths, three scalars
tokens     language-model fine-tuning: one long list of token ids
clicks     click-through prediction: 13 floats, 20 ids, 6 short multi-hot lists, one label
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from benchmarks.cases import Task
from benchmarks.data import Dataset, lists, skewed_ids

NUM_ITEMS = 1_000_000
LONGEST_DOCUMENT = 4096


def histories(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    lengths = np.clip(rng.lognormal(2.5, 1.0, rows), 1, 500).astype(np.int64)
    total = int(lengths.sum())
    items = skewed_ids(rng, total, NUM_ITEMS)
    return pa.table(
        {
            "row_id": np.arange(first, first + rows),
            "country": skewed_ids(rng, rows, 200).astype(np.int32),
            "label": (rng.random(rows) < 0.1).astype(np.float32),
            "item_id": lists(lengths, items),
            "category": lists(lengths, (items % 997 + 1).astype(np.int32)),
            "action": lists(lengths, skewed_ids(rng, total, 6).astype(np.int32)),
            "dwell": lists(lengths, rng.exponential(30, total).astype(np.float32)),
        }
    )


def tokens(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    lengths = np.clip(rng.lognormal(5.6, 0.8, rows), 8, LONGEST_DOCUMENT).astype(np.int64)
    ids = skewed_ids(rng, int(lengths.sum()), 50_000).astype(np.int32)
    return pa.table({"row_id": np.arange(first, first + rows), "input_ids": lists(lengths, ids)})


def clicks(rng: np.random.Generator, first: int, rows: int) -> pa.Table:
    columns = {"row_id": np.arange(first, first + rows)}
    columns["label"] = (rng.random(rows) < 0.03).astype(np.float32)
    for i in range(13):
        columns[f"dense_{i}"] = np.log1p(rng.poisson(3 + 9 * i, rows)).astype(np.float32)
    for i in range(20):
        columns[f"id_{i}"] = skewed_ids(rng, rows, 10 ** (1 + i % 7))
    for i in range(6):
        lengths = rng.poisson(1 + 2 * i, rows)
        columns[f"multi_{i}"] = lists(lengths, skewed_ids(rng, int(lengths.sum()), 10 ** (2 + i)))
    return pa.table(columns)


HISTORIES = Dataset("histories", histories, 2_000_000, files=8, row_group_rows=50_000)
TOKENS = Dataset("tokens", tokens, 200_000, files=4, row_group_rows=5_000)
CLICKS = Dataset("clicks", clicks, 2_000_000, files=8, row_group_rows=125_000)

LAST_50 = Task(1024, max_len=50, fixed_width=True)
LAST_1024 = Task(32, max_len=1024)
UNPADDED = Task(8192)

WORKLOADS = {HISTORIES: LAST_50, TOKENS: LAST_1024, CLICKS: UNPADDED}

# For the many races that would take too long on the whole.
FEW_HISTORIES = replace(HISTORIES, name="histories-300k", rows=300_000, files=2)
FEW_TOKENS = replace(TOKENS, name="tokens-50k", rows=50_000, files=2)
FEW_CLICKS = replace(CLICKS, name="clicks-500k", rows=500_000, files=2)
