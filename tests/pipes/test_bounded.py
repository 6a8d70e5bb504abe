"""What a pass holds at once, counted in its own arrays, since a process's size is noisy."""

import sys
import weakref

import numpy as np
import pyarrow as pa
import pytest
import torch

import torch_ragged as tr
from tests.cache.data import bits, every_kind
from tests.pipes.support import histories, write
from torch_ragged.runtime import collecting
from torch_ragged.runtime.recipe import Recipe

RUN_BYTES = 100_000


@pytest.fixture
def run_rows(monkeypatch):
    """The number of rows in each run, where a run is meant to take RUN_BYTES."""
    log, build = [], Recipe.build

    def logged(self, rows, *rest):
        log.append(len(rows))
        return build(self, rows, *rest)

    monkeypatch.setattr(Recipe, "build", logged)
    monkeypatch.setattr("torch_ragged.runtime.builder._LARGEST_RUN", RUN_BYTES)
    return log


@pytest.mark.parametrize(
    "stage",
    [
        lambda pipe: pipe.cast(items=torch.int64),
        lambda pipe: pipe.hash("items", 100),
        lambda pipe: pipe.sample_negatives("items", 10_000),
    ],
    ids=["cast", "hash", "negatives"],
)
def test_a_run_is_sized_by_the_items_it_computes_though_few_are_kept(run_rows, stage):
    rows = tr.from_table({"items": [np.arange(1, 201, dtype=np.int32)] * 2000}).shuffle()
    assert len(list(stage(rows).ragged_batch(4).pad(max_len=2, keep="last"))) == 500
    assert RUN_BYTES / 4 < max(run_rows) * 200 * 8 <= RUN_BYTES


@pytest.mark.parametrize("padded", [False, True])
def test_a_run_is_sized_by_its_strings_and_not_by_the_pointers_to_them(run_rows, padded):
    text = "x" * 1000
    pipe = tr.from_table({"text": [[text] if padded else text] * 2000}).ragged_batch(4)
    assert len(list(pipe.pad(side="left", max_len=2) if padded else pipe)) == 500
    assert RUN_BYTES / 2 < max(run_rows) * sys.getsizeof(text) <= 1.1 * RUN_BYTES


def test_a_run_is_sized_by_its_starts_and_stops_where_rows_are_tiny(run_rows):
    flags = pa.ListArray.from_arrays(np.arange(100_001), np.ones(100_000, np.int8))
    pipe = tr.from_table({"flags": flags}).shuffle().ragged_batch(100).pad(max_len=1)
    assert len(list(pipe)) == 1000
    assert RUN_BYTES / 4 < max(run_rows) * 16 <= RUN_BYTES


def test_a_shuffled_pass_joins_only_two_windows_at_a_time(tmp_path, monkeypatch):
    windows, held = [], []

    def watched(shape, dtype):
        windows.append(weakref.ref(array := np.empty(shape, dtype)))
        held.append(sum(window() is not None for window in windows))
        return array

    monkeypatch.setattr(collecting, "empty", watched)
    monkeypatch.setattr("torch_ragged.runtime.builder._LARGEST_RUN", 1000)
    folder = write(tmp_path, pa.table({"id": np.arange(40_000)}), row_group_size=500)
    pipe = tr.read_parquet(folder).shuffle(buffer_bytes=16_000).ragged_batch(64)
    assert sum(batch.num_rows for batch in pipe) == 40_000
    assert len(held) >= 20 and max(held) <= 2


def test_a_window_keeps_8_bytes_for_a_list_as_the_plan_assumes():
    source = tr.from_table(histories(50))._chain.source
    collector = collecting.Collector(source.schema, ["items"], 50, 10_000, joined=True)
    collector.open()
    collector.put(0, source.resident(["items"]))
    (lists,) = collector.finish()["items"]
    assert lists.starts.nbytes + lists.stops.nbytes == 8 * 50


@pytest.mark.parametrize("most", [0, 100])
def test_a_window_may_have_more_items_than_32_bits_can_count(tmp_path, monkeypatch, most):
    table = every_kind(120)
    pipe = tr.read_parquet(write(tmp_path, table, row_group_size=10), ["name", "items"])
    pipe = pipe.shuffle().ragged_batch(16)
    expected = bits(pipe.cache())
    monkeypatch.setattr(collecting, "_MOST_IN_32_BITS", most)
    assert bits(pipe) == expected
