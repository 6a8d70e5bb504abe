"""Our pipes before and after torch's own DataPipes."""

import pytest
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import torch_ragged as tr
from tests.loaders.data import EVERY_ROW, epoch, ids, items_of, rows, shuffled

pytestmark = pytest.mark.parametrize("workers", [0, 2])


def is_full(batch):
    return batch.num_rows == 8


def stock():
    return IterableWrapper([{"id": row, "items": items_of(row)} for row in EVERY_ROW])


@pytest.mark.parametrize(
    "upstream",
    [
        lambda path: stock(),
        lambda path: stock().sharding_filter(),
        lambda path: stock().shuffle(),
        lambda path: stock().shuffle().sharding_filter(),
        lambda path: tr.read_parquet(path).filter(bool),
        lambda path: tr.read_parquet(path).shuffle().map(dict),
    ],
)
def test_ragged_batch_after_other_pipes_delivers_each_row_once(path, upstream, workers):
    pipe = upstream(path).ragged_batch(8).shuffle().pad(side="left")
    loader = DataLoader(pipe, num_workers=workers, persistent_workers=bool(workers))
    first, second = list(loader), list(loader)
    assert rows(first) == rows(second) == EVERY_ROW and sorted(ids(first)) != sorted(ids(second))
    for batch in first:
        for row, items in zip(batch["id"].tolist(), batch["items"].tolist(), strict=True):
            assert items == [0] * (len(items) - len(items_of(row))) + items_of(row)


def test_a_loader_takes_stock_pipes_only_without_workers(workers):
    loader = stock().shuffle().sharding_filter().ragged_batch(8).loader(workers)
    if workers:
        with pytest.raises(ValueError, match=r"DataLoader\(pipe, num_workers"):
            list(loader)
    else:
        assert rows(loader) == EVERY_ROW


@pytest.mark.parametrize("batch_size", [1, None])
def test_stock_pipes_after_ours_see_each_epoch(path, workers, batch_size):
    full = shuffled(path).filter(is_full)
    loader = DataLoader(full, batch_size, num_workers=workers)
    for number in 0, 1:
        assert sorted(ids(loader)) == sorted(b for b in epoch(path, number) if len(b) == 8)


def test_sharding_twice_is_refused(path, workers):
    for pipe in shuffled(path), stock().ragged_batch(8):
        with pytest.raises(RuntimeError, match="Sharding twice"):
            list(DataLoader(pipe.sharding_filter(), num_workers=workers))
    for sharded in stock().sharding_filter(), tr.read_parquet(path).shard(even=False).map(dict):
        with pytest.raises(ValueError, match="already sharded"):
            sharded.ragged_batch(8).shard(even=False)
