"""Pipes in torch's own DataLoader."""

import multiprocessing
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, IterDataPipe, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import torch_ragged as tr
from tests.loaders.data import EVERY_ROW, contents, epoch, ids, our_threads, rows, shuffled

FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}
PERSISTENT = {**FORKED, "persistent_workers": True}
SPAWNED = {**PERSISTENT, "multiprocessing_context": "spawn"}


@pytest.mark.parametrize("workers", [{}, FORKED])
@pytest.mark.parametrize("batch_size", [1, None])
def test_batches_arrive_as_they_do_from_the_pipe(path, workers, batch_size):
    def through(pipe):
        return list(DataLoader(pipe, batch_size, **workers))

    batches = through(shuffled(path))
    assert {type(batch) for batch in batches} == {tr.Batch}
    assert sorted(contents(batches)) == sorted(contents(shuffled(path)))

    pairs = through(shuffled(path).pad().with_labels("id"))
    assert {type(pair) for pair in pairs} == {tr.Labeled}
    assert sorted(pair.labels.tolist() for pair in pairs) == sorted(epoch(path, 0))

    mapped = through(shuffled(path).map(lambda batch: (batch["id"].numpy(), "text")))
    assert {(type(pair), type(pair[0]), pair[1]) for pair in mapped} == {
        (tuple, np.ndarray, "text")
    }
    assert sorted(array.tolist() for array, _ in mapped) == sorted(epoch(path, 0))


@pytest.mark.parametrize("workers", [{}, FORKED, PERSISTENT, SPAWNED])
def test_each_pass_is_the_next_epoch_unless_one_is_set(path, workers):
    pipe = shuffled(path)
    loader = DataLoader(pipe, shuffle=False, **workers)

    def is_epoch(number):
        torch.manual_seed(0)  # the loader then hands out the same seed every time
        return sorted(ids(loader)) == sorted(epoch(path, number))

    assert len(loader) == 13 and sorted(epoch(path, 0)) != sorted(epoch(path, 1))
    assert is_epoch(0) and is_epoch(1)
    next(iter(loader))
    assert is_epoch(3)
    pipe.set_epoch(7)
    assert is_epoch(7)
    assert ids(pipe) == epoch(path, 8)
    assert is_epoch(9)


@pytest.mark.parametrize("workers", [{}, PERSISTENT])
def test_a_loaded_state_holds_for_one_pass(path, workers):
    first, pipe = shuffled(path), shuffled(path)
    head = list(islice(first, 5))
    pipe.load_state_dict(first.state_dict())
    loader = DataLoader(pipe, **workers)
    assert rows([*head, *loader]) == EVERY_ROW
    assert sorted(ids(loader)) == sorted(epoch(path, 1))


def test_more_workers_than_batches(path):
    assert rows(DataLoader(shuffled(path, 200), **FORKED)) == EVERY_ROW


@pytest.mark.parametrize("workers", [{}, FORKED])
def test_rows_are_batched_by_the_dataloader(path, workers):
    loader = DataLoader(tr.read_parquet(path, "id").shuffle(), batch_size=10, **workers)
    first, second = list(loader), list(loader)
    assert first[0]["id"].shape == (10,) and ids(first) != ids(second)
    assert rows(first) == rows(second) == EVERY_ROW


@pytest.mark.parametrize("workers", [{}, FORKED])
def test_what_a_dataloader_cannot_honour_is_refused(path, workers):
    for pipe in shuffled(path), shuffled(path).map(len):
        with pytest.raises(ValueError, match=r"batch_size=4 .*\.ragged_batch"):
            next(iter(DataLoader(pipe, batch_size=4, **workers)))
    with pytest.raises(ValueError, match=r"add \.shuffle\(\)"):
        DataLoader(tr.read_parquet(path).ragged_batch(), shuffle=True, **workers)
    with pytest.raises(TypeError, match=r"pipe\.loader\(\)"):
        next(iter(StatefulDataLoader(shuffled(path), **workers)))


def test_a_seed_set_by_hand_is_refused_not_ignored(path):
    with pytest.raises(TypeError, match=r"\.shuffle\(seed"):
        shuffled(path).set_seed(1)


def test_the_state_is_known_without_workers_and_refused_after_them(path):
    pipe, resumed = shuffled(path), shuffled(path)
    next(iter(DataLoader(pipe)))
    resumed.load_state_dict(pipe.state_dict())
    assert ids(resumed) == epoch(path, 0)[1:]

    next(iter(DataLoader(pipe, **FORKED)))
    next(iter(pipe))
    with pytest.raises(RuntimeError, match=r"pipe\.loader\("):
        pipe.state_dict()


@pytest.mark.parametrize(
    "load",
    [
        DataLoader,
        lambda pipe: DataLoader(pipe.filter(bool)),
        lambda pipe: DataLoader(pipe, **FORKED),
        lambda pipe: pipe.loader(),
        lambda pipe: pipe.loader(collate_fn=len),
        lambda pipe: pipe.loader(**FORKED),
    ],
)
def test_nothing_outlives_a_break_while_the_loader_lives(path, load):
    def running():
        return our_threads() | set(multiprocessing.active_children())

    before, loader = running(), load(shuffled(path))
    for step, _ in enumerate(loader):
        if step == 1:
            assert running() - before
            break
    assert not running() - before


@pytest.mark.parametrize("load", [DataLoader, tr.Pipe.loader])
def test_an_error_in_a_worker_reaches_the_loop(path, load):
    with pytest.raises(ValueError, match=r"'items'.*keep="):
        list(load(shuffled(path).pad(max_len=2), **FORKED))


class Wrapper(IterableDataset):
    def __init__(self, pipe):
        self.pipe = pipe

    def __iter__(self):
        yield from self.pipe


def test_inside_a_plain_dataset_workers_need_set_epoch(path):
    pipe = shuffled(path)
    next(iter(DataLoader(pipe, **FORKED)))  # its ticket must not be taken again
    loader = DataLoader(Wrapper(pipe), **FORKED)
    with pytest.raises(RuntimeError, match="set_epoch"):
        list(loader)
    pipe.set_epoch(4)
    assert sorted(ids(loader)) == sorted(epoch(path, 4))

    loader = DataLoader(Wrapper(pipe), **PERSISTENT)
    assert [sorted(ids(loader)) for _ in "ab"] == [sorted(epoch(path, n)) for n in (4, 5)]

    in_order = tr.read_parquet(path).ragged_batch(8)
    assert rows(DataLoader(Wrapper(in_order), **FORKED)) == EVERY_ROW
    list(islice(in_order, 3))
    in_order.load_state_dict(in_order.state_dict())
    with pytest.raises(RuntimeError, match="resume"):
        list(DataLoader(Wrapper(in_order), **FORKED))


class BuiltInWorker(IterableDataset):
    def __init__(self, build):
        self.build = build

    def __iter__(self):
        return iter(self.build(get_worker_info().id).ragged_batch(8))


def test_rows_that_a_worker_may_have_chosen_itself_are_not_shared_again(path):
    source, files = tr.read_parquet(path), sorted(path.glob("*.parquet"))
    for build in lambda n: tr.read_parquet(files[n]), lambda n: source.shard(n, 2):
        with pytest.raises(RuntimeError, match="outside __iter__"):
            list(DataLoader(BuiltInWorker(build), **FORKED))
    assert rows(DataLoader(BuiltInWorker(lambda _: source), **FORKED)) == EVERY_ROW


def test_a_worker_of_an_indexed_dataset_reads_a_whole_pipe(path):
    class Files(Dataset):
        def __getitem__(self, name):
            return rows(tr.read_parquet(path / name).ragged_batch(8))

    first, second = DataLoader(Files(), None, sampler=["a.parquet", "b.parquet"], **FORKED)
    assert first + second == EVERY_ROW


@pytest.mark.parametrize("workers", [{}, FORKED])
def test_a_datapipe_that_goes_round_again_gets_the_next_whole_epoch(path, workers):
    first, pipe = shuffled(path), shuffled(path)
    head = list(islice(first, 5))
    pipe.load_state_dict(first.state_dict())
    seen = ids([*head, *DataLoader(pipe.concat(pipe), **workers)])
    assert sorted(seen) == sorted(epoch(path, 0) + epoch(path, 1))


class Spy(IterDataPipe):
    def __init__(self):
        self.calls = []

    def set_shuffle(self, shuffle):
        pass

    def set_seed(self, seed):
        scope = sys._getframe(2).f_locals
        self.calls.append((seed, "loader" in scope, bool(scope.get("first_iter"))))

    def __iter__(self):
        yield self.calls[-1]


def test_torch_seeds_the_parent_and_its_workers_alike_once_a_pass():
    spy = Spy()
    loader = DataLoader(spy, batch_size=None, collate_fn=tuple, **PERSISTENT)
    first, second = list(loader), list(loader)
    assert [call[1:] for call in spy.calls] == [(True, False), (True, True), (True, False)]
    assert first == [(spy.calls[0][0], False, False)] * 2
    assert second == [(spy.calls[2][0], False, False)] * 2
    assert loader.dataset._datapipe is spy
