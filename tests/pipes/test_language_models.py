import itertools
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import torch_ragged as tr
from tests.pipes.support import column, histories, write

TABLE = histories(600, longest=40, shortest=1)
ROWS = TABLE["items"].to_pylist()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("tokens"), TABLE, [100, 500], row_group_size=70)
    return tr.read_parquet(folder).shuffle(buffer_bytes=40_000)


def on_ranks(pipe, world=3):
    """All the ranks' batches, after checking that their steps are equal and as many as `len`."""
    pipes = [pipe.shard(rank, world) for rank in range(world)]
    steps = len(pipes[0])
    ranks = [list(pipe) for pipe in pipes]
    assert list(map(len, ranks)) == [steps] * world
    return [batch for rank in ranks for batch in rank]


def real_share(batches):
    masks = [batch["items__mask"] for batch in batches]
    return sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)


def test_batches_by_length_waste_little_padding_and_come_shuffled(source):
    batches = on_ranks(source.ragged_batch(8, by="items").pad(mask=True))
    widths = [batch["items"].shape[1] for batch in batches[:10]]
    assert sorted(column(batches, "id")) == list(range(600))
    assert real_share(batches) > 0.85 and widths != sorted(widths, reverse=True)


def test_a_token_budget_goes_by_the_sliced_lengths(source):
    pipe = source.slice(start=-30).ragged_batch(max_tokens=120, by="items")
    batches = on_ranks(pipe.alias(flat="items").pad("items", mask=True))
    assert max(batch["items"].numel() for batch in batches) == 120
    assert sorted(column(batches, "flat")) == [row[-30:] for row in ROWS]
    assert real_share(batches) > 0.9


@pytest.mark.parametrize(("length", "overflow"), [(64, "error"), (16, "split"), (16, "truncate")])
def test_packing_joins_rows_and_says_where_each_begins(source, length, overflow):
    pipe = source.alias(labels="items").pack(length, by="items", overflow=overflow)
    batches, documents = on_ranks(pipe.ragged_batch(4)), []
    names = ["id", "items", "labels", "position_ids", "segment_ids"]
    for ids, items, labels, positions, segments in zip(
        *(column(batches, n) for n in names), strict=True
    ):
        assert len(items) <= length and labels == items
        parts = [
            [x for x, s in zip(items, segments, strict=True) if s == n + 1] for n in range(len(ids))
        ]
        assert [part[0] // 1000 for part in parts] == ids
        assert positions == [at for part in parts for at in range(len(part))]
        documents += parts
    if overflow == "split":
        assert sorted(itertools.chain(*documents)) == list(itertools.chain(*ROWS))
    else:
        assert sorted(documents) == [row[:length] for row in ROWS]


def test_a_row_over_the_cap_is_refused_before_the_first_batch(source):
    with pytest.raises(ValueError, match=r"'items' has 40 items, and max_tokens is 39"):
        len(source.ragged_batch(max_tokens=39, by="items"))
    with pytest.raises(ValueError, match=r'has 40 items.*overflow="split"'):
        len(source.pack(39, by="items"))


def test_packing_refuses_a_list_that_is_not_aligned():
    with pytest.raises(ValueError, match="'tags' is not aligned with 'ids'"):
        list(tr.from_table({"ids": [[1, 2]], "tags": [[1]]}).pack(4, by="ids"))


def test_lengths_are_scanned_once_for_all_chains_of_a_source(tmp_path):
    source = tr.read_parquet(write(tmp_path, TABLE))
    steps = len(source.ragged_batch(max_tokens=400, by="items"))
    (tmp_path / "part-000.parquet").unlink()
    assert len(source.ragged_batch(max_tokens=200, by="items")) > steps


@pytest.mark.parametrize(("until", "counts"), [("first", (120, 40)), ("all", (600, 200))])
def test_every_batch_of_a_mix_is_near_the_weights(tmp_path, until, counts):
    large = tr.read_parquet(write(tmp_path, TABLE, row_group_size=50))
    small = tr.from_table({"key": -1 - np.arange(40), "items": [[5, 6]] * 40}).rename(key="id")
    pipe = tr.mix([large, small.slice(stop=1)], [3, 1], until=until).shuffle(buffer_bytes=20_000)
    batches = on_ranks(pipe.ragged_batch(20), world=2)
    assert all(abs((batch["id"] < 0).sum() - 5) <= 1 for batch in batches)
    ids = np.array(column(batches, "id"))
    assert (len(set(ids[ids >= 0])), (ids < 0).sum(), len(set(ids[ids < 0]))) == (*counts, 40)
    assert column(batches, "items") == [[5] if i < 0 else ROWS[i] for i in ids]
    packed = on_ranks(pipe.pack(64, by="items").ragged_batch(2), world=2)
    assert sum(len(batch["id__values"]) for batch in packed) == sum(counts)


@pytest.mark.parametrize(
    "finish",
    [
        lambda pipe: pipe.pad(multiple_of=16),
        lambda pipe: pipe.pad(max_len=24, keep="last"),
        lambda pipe: pipe.slice(stop=12).cast(items="int32").pad(),
    ],
)
def test_a_token_budget_counts_the_column_as_it_comes_out(source, finish):
    batches = on_ranks(finish(source.ragged_batch(max_tokens=96, by="items")))
    sizes = [batch["items"].numel() for batch in batches]
    assert max(sizes) == 96 and np.mean(sizes) > 70
    assert sorted(column(batches, "id")) == list(range(600))


def test_each_part_of_a_split_row_casts_only_its_own_items():
    book = pa.ListArray.from_arrays([0, 200_000], np.arange(200_000, dtype=np.int32))
    pipe = tr.from_table({"ids": book}).cast(ids="int64").next_item("ids")
    pipe = pipe.pack(500, by="ids", overflow="split").ragged_batch(40)
    assert sorted(itertools.chain(*column(pipe, "target"))) == list(range(1, 200_000))
    tracemalloc.start()
    steps = sum(1 for _ in pipe)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert steps == 10 and peak < 30 << 20


def test_packing_never_reads_past_a_row_that_shrank_after_it_was_measured():
    offsets = np.array([0, 2, 6])
    table = pa.table({"ids": pa.LargeListArray.from_arrays(offsets, np.arange(6))})
    pipe = tr.from_table(table).pack(8, by="ids")
    assert len(pipe) == 1
    offsets[1] = 5
    with pytest.raises(RuntimeError, match="data has changed"):
        list(pipe)


def test_convert_never_skips_what_the_pipes_of_a_mix_compute():
    table = {"id": [5], "items": [[1, 2]]}
    blend = tr.mix([tr.from_table(table).hash("items", 9).cast(id="int32")] * 2, [1, 1])
    assert blend.select("id").convert(table)["id"].tolist() == [5]
    with pytest.raises(ValueError, match=r"'items' is computed before mix"):
        blend.convert(table)
