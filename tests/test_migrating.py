"""The rows of docs/migrating.md."""

import threading

import numpy as np
import pyarrow as pa
import pytest
import torch

import torch_ragged as tr
from tests.pipes.support import column
from torch_ragged.runtime.recipe import Recipe


@pytest.fixture
def rows():
    items = pa.array([[1, 2, 3], [4]] * 50, pa.list_(pa.int16()))
    return tr.from_table({"id": np.arange(100, dtype=np.int32), "y": [0.5] * 100, "items": items})


def first(pipe):
    return next(iter(pipe))


def test_cats_conts_and_dtypes(rows):
    cats = dict.fromkeys(["id", "items"], torch.int64)
    batch = first(rows.cast(cats).cast(dict.fromkeys(["y"], torch.float32)).ragged_batch())
    assert {key: value.dtype for key, value in batch.items()} == {
        **dict.fromkeys(["id", "items__values", "items__offsets"], torch.int64),
        "y": torch.float32,
    }


def test_labels(rows):
    features, labels = first(rows.ragged_batch(2).with_labels("y"))
    assert "y" not in features and labels.tolist() == [0.5, 0.5]


def test_batch_size_and_drop_last(rows):
    assert [batch.num_rows for batch in rows.ragged_batch(40)] == [40, 40, 20]
    assert [batch.num_rows for batch in rows.ragged_batch(40, drop_last=True)] == [40, 40]


def test_shuffle_and_seed_fn(rows):
    pipe = rows.shuffle(7).ragged_batch()
    one, two = column(pipe, "id"), column(pipe, "id")
    assert sorted(one) == list(range(100)) != one != two
    assert column(rows.shuffle(7).ragged_batch(), "id") == one


def test_parts_per_chunk_and_local_shuffle_buffer_size():
    stream = tr.from_batches(pa.table({"id": np.arange(1000)}).to_reader)
    parts = tr.from_batches(lambda: pa.table({"id": np.arange(1000)}).to_batches(50))
    assert first(parts.shuffle(buffer_bytes=800).ragged_batch(100))["id"].max() == 99
    assert first(stream.shuffle(buffer_bytes=8000).ragged_batch(100))["id"].max() > 900


def test_device(rows):
    assert first(rows.ragged_batch().to("meta"))["items__values"].device.type == "meta"


def test_global_rank_and_global_size(rows):
    ranks = [list(rows.shard(rank, 3).ragged_batch(11)) for rank in range(3)]
    assert list(map(len, ranks)) == [4, 4, 4]
    assert [i for rank in ranks for i in column(rank, "id")] == list(range(100))


def test_sparse_names_sparse_max_and_sparse_as_dense(rows):
    options = {"max_len": {"items": 2}, "keep": "first"}
    sparse = first(rows.ragged_batch(2).sparse(["items"], **options))["items"]
    dense = first(rows.ragged_batch(2).pad(["items"], **options))["items"]
    assert sparse.is_sparse and sparse.to_dense().tolist() == dense.tolist() == [[1, 2], [4, 0]]


def test_prefetch_batches(rows, monkeypatch):
    built, build = threading.Semaphore(0), Recipe.build
    monkeypatch.setattr(Recipe, "build", lambda *arguments: (build(*arguments), built.release())[0])
    batches = iter(rows.ragged_batch(1))
    next(batches)
    assert built.acquire(timeout=60) and built.acquire(timeout=60)
