"""`pipe.loader()`."""

import gc
import multiprocessing
import pickle
import random
import warnings
from itertools import islice

import numpy as np
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import torch_ragged as tr
from tests.loaders.data import EVERY_ROW, ROWS, epoch, ids, ids_of, rows, shuffled

PERSISTENT = {"num_workers": 2, "persistent_workers": True}
KINDS = [{}, {"num_workers": 2}, PERSISTENT]


@pytest.mark.parametrize("options", KINDS)
def test_each_pass_is_the_next_epoch_and_a_peek_is_none(path, options):
    loader = shuffled(path).loader(**options)
    assert isinstance(loader, StatefulDataLoader) and len(loader) == 13
    next(iter(loader))
    assert sorted(ids(loader)) == sorted(epoch(path, 0))

    batches = iter(loader)
    head, state = list(islice(batches, 4)), loader.state_dict()
    next(iter(loader))
    assert loader.state_dict() == state
    assert sorted(ids([*head, *batches])) == sorted(epoch(path, 1))

    loader.set_epoch(6)
    assert sorted(ids(loader)) == sorted(epoch(path, 6))


@pytest.mark.parametrize("options", [{"num_workers": 2}, PERSISTENT])
def test_workers_resume_with_the_same_batches_from_every_step(path, options):
    loader = shuffled(path, 16).loader(**options)
    whole, states = zip(*[(ids_of(batch), loader.state_dict()) for batch in loader], strict=True)
    for step, state in enumerate(states, 1):
        loader.load_state_dict(state)
        assert tuple(ids(loader)) == whole[step:]


def test_spawned_workers_resume(path):
    loader = shuffled(path).loader(2)
    batches = iter(loader)
    list(islice(batches, 5))
    resumed = shuffled(path).loader(multiprocessing_context="spawn", **PERSISTENT)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(batches)
    assert ids(resumed) == ids(loader)


def test_the_number_of_workers_may_change_at_each_resume(path):
    seen, state = [], shuffled(path).state_dict()
    for workers, steps in (2, 3), (0, 2), (3, 4), (1, 2), (2, None):
        loader = shuffled(path).loader(workers)
        loader.load_state_dict(state)
        seen += ids(islice(loader, steps))
        state = loader.state_dict()
    assert sorted(seen) == sorted(epoch(path, 0)) and state["epoch"] == 1


def test_persistent_workers_outlast_a_break_and_end_with_the_loader(path):
    def workers():
        return set(multiprocessing.active_children()) - others

    others = set(multiprocessing.active_children())
    loader = shuffled(path).loader(**PERSISTENT)
    list(islice(loader, 3))
    started = workers()
    assert rows(loader) == EVERY_ROW
    assert len(started) == 2 and workers() == started
    loader.cycle = loader  # as in a trainer
    del loader
    gc.collect()
    assert [worker.exitcode for worker in started] == [0, 0]  # none had to be killed


@pytest.mark.parametrize("workers", [0, 2])
def test_it_is_quiet_and_leaves_global_random_state_alone(path, workers):
    def random_states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before = random_states()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        loader = shuffled(path).loader(workers)
        assert len(loader) == len(list(loader)) == len(list(loader))
    assert random_states() == before


@pytest.mark.parametrize("workers", [0, 2])
def test_collate_fn_is_given_each_batch(path, workers):
    loader = shuffled(path).loader(workers, collate_fn=ids_of)
    assert sorted(loader) == sorted(epoch(path, 0))
    assert loader.pipe.stats().rows == ROWS


def test_a_loader_can_be_pickled_for_spawned_ranks(path):
    loader = shuffled(path).loader(**PERSISTENT)
    list(loader)
    assert sorted(ids(pickle.loads(pickle.dumps(loader)))) == sorted(epoch(path, 1))


def test_options_that_it_cannot_honour_are_refused(path):
    with pytest.raises(ValueError, match=r"\.ragged_batch"):
        shuffled(path).loader(batch_size=4)
    with pytest.raises(ValueError, match="in_order"):
        shuffled(path).loader(2, in_order=False)
    with pytest.raises(ValueError, match="whole stream"):
        list(tr.from_batches(list).ragged_batch().loader(2))
