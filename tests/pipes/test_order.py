import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_ragged as tr
from tests.pipes.support import column, histories, write

TABLE = histories(400)
ROWS = TABLE["items"].to_pylist()


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    shapes = [(None, None), ([1, 0, 350, 49], 100), ([200, 200], 7)]
    return [write(tmp_path_factory.mktemp("order"), TABLE, *shape) for shape in shapes]


@settings(max_examples=40)
@given(
    st.integers(0, 2), st.integers(1, 4), st.integers(2, 70), st.sampled_from([0, 900, 6000, 10**9])
)
def test_each_row_once_in_equal_steps_whatever_the_threads(layouts, layout, world, size, buffer):
    def epoch(threads):
        pipe = tr.read_parquet(layouts[layout], threads=threads).ragged_batch(size)
        pipe = pipe.shuffle(buffer_bytes=buffer) if buffer else pipe
        ranks = [list(pipe.shard(rank, world)) for rank in range(world)]
        assert {len(pipe.shard(0, world)), *map(len, ranks)} == {-(-400 // (world * size))}
        return [batch for rank in ranks for batch in rank]

    batches = epoch(threads=1)
    ids = column(batches, "id")
    assert (sorted(ids) if buffer else ids) == list(range(400))
    assert column(batches, "items") == [ROWS[i] for i in ids]
    torch.testing.assert_close(epoch(threads=5), batches)


@pytest.mark.parametrize("buffer", [3 << 20, 1 << 30])
def test_columns_decoded_by_separate_tasks_stay_together(tmp_path, buffer):
    ids = np.arange(300_000)
    pairs = pa.ListArray.from_arrays(np.arange(0, 600_001, 2), ids.repeat(2))
    folder = write(tmp_path, pa.table({"a": ids, "b": -ids, "pair": pairs, "c": ids * 2.0}))
    batches = list(
        tr.read_parquet(folder, threads=4).shuffle(buffer_bytes=buffer).ragged_batch(7000)
    )
    assert np.array_equal(torch.cat([batch["a"] for batch in batches]).sort().values, ids)
    for batch in batches:
        assert torch.equal(batch["a"], -batch["b"]) and torch.equal(batch["a"] * 2, batch["c"])
        assert torch.equal(batch["pair__values"], batch["a"].repeat_interleave(2))


def test_a_small_buffer_draws_on_all_of_one_large_sorted_group(tmp_path):
    folder = write(tmp_path, pa.table({"label": np.arange(64_000) // 6400}))
    pipe = tr.read_parquet(folder).shuffle(buffer_bytes=64_000 * 8 // 16).ragged_batch(1000)
    distances = [(b["label"].bincount(minlength=10) / 1000 - 0.1).abs().sum() / 2 for b in pipe]
    assert np.mean(distances) < 0.1


def test_epochs_and_seeds_differ_and_no_global_random_state_is_used(layouts):
    def order(seed, epoch):
        pipe = tr.read_parquet(layouts[1]).shuffle(seed).ragged_batch(64)
        pipe.set_epoch(epoch)
        return tuple(column(pipe, "id"))

    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    assert len({order(0, 0), order(0, 0), order(0, 1), order(1, 0)}) == 3
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


def test_drop_last_and_uneven_shards(layouts):
    pipe = tr.read_parquet(layouts[0])
    assert [b.num_rows for b in pipe.shard(2, 3).ragged_batch(60, drop_last=True)] == [60, 60]
    uneven = [pipe.shard(rank, 3, even=False).ragged_batch(133) for rank in range(3)]
    assert [[b.num_rows for b in rank] for rank in uneven] == [[133, 1], [133], [133]]


def test_a_rank_opens_only_the_files_that_hold_its_rows(tmp_path):
    pipe = tr.read_parquet(write(tmp_path, TABLE, [200, 200])).shard(1, 2).ragged_batch(64)
    (tmp_path / "part-000.parquet").unlink()
    assert column(pipe, "id") == list(range(200, 400))


def test_data_with_no_rows_is_an_empty_epoch(tmp_path):
    pipe = tr.read_parquet(write(tmp_path, TABLE.slice(0, 0))).shuffle().ragged_batch().pad()
    assert (len(pipe), list(pipe)) == (0, [])


def test_a_stream_is_shuffled_sharded_and_batched_across_its_parts():
    stream = tr.from_batches(lambda: TABLE.to_batches(33)).shuffle(buffer_bytes=4000)
    pipes = [stream.shard(rank, 2, even=False).ragged_batch(64) for rank in range(2)]
    first, second = ([batch for pipe in pipes for batch in pipe] for _ in range(2))
    ids = column(first, "id")
    assert [batch.num_rows for batch in first] == [64, 64, 64, 8] * 2
    assert sorted(ids) == list(range(400)) and column(second, "id") != ids
    assert column(first, "items") == [ROWS[i] for i in ids]
    assert [b.num_rows for b in stream.ragged_batch(150, drop_last=True)] == [150, 150]
    assert list(tr.from_batches(list).ragged_batch().pad()) == []


def test_a_stream_refuses_what_it_cannot_honour():
    stream = tr.from_batches(TABLE.to_batches)
    for call in (
        stream.__len__,
        stream.state_dict,
        stream.shard,
        lambda: stream.pack(9, by="items"),
    ):
        with pytest.raises((TypeError, ValueError), match="stream"):
            call()


@pytest.mark.parametrize("lengths", [range(60), range(60, 0, -1), [0] * 50 + [9] * 10])
def test_groups_of_very_different_row_lengths_share_a_window(tmp_path, lengths):
    rows = [[i] * length for i, length in enumerate(lengths)]
    folder = write(tmp_path, pa.table({"id": np.arange(60), "x": rows}), row_group_size=5)
    for seed in range(6):
        batches = list(tr.read_parquet(folder, threads=2).shuffle(seed).ragged_batch(16))
        assert column(batches, "x") == [rows[i] for i in column(batches, "id")]
