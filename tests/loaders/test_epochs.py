"""What counts as a pass, and what the pipe knows of it."""

import copy
import time
from itertools import islice

import pytest

import torch_ragged as tr
from tests.loaders.data import EVERY_ROW, ROWS, epoch, ids, ids_of, rows, shuffled


def rest(path, state):
    pipe = shuffled(path)
    pipe.load_state_dict(state)
    return ids(pipe)


def test_a_pass_that_is_broken_off_counts_and_a_peek_does_not(path):
    pipe = shuffled(path)
    start = pipe.state_dict()
    iter(pipe)
    assert ids_of(next(iter(pipe))) == epoch(path, 0)[0]
    assert pipe.state_dict() == start and pipe.epoch == 0
    assert ids(islice(pipe, 2)) == epoch(path, 0)[:2]
    assert rest(path, pipe.state_dict()) == epoch(path, 0)[2:]
    assert pipe.epoch == 1 and ids(pipe) == epoch(path, 1)


@pytest.mark.parametrize("step", [1, 2, 13])
def test_a_peek_in_mid_pass_changes_nothing(path, step):
    pipe = shuffled(path)
    batches = iter(pipe)
    list(islice(batches, step))
    for _ in range(6):
        next(iter(pipe))
    assert pipe.epoch == 0 and pipe.stats().batches == step
    assert rest(path, pipe.state_dict()) == ids(batches) == epoch(path, 0)[step:]
    assert ids(pipe) == epoch(path, 1)


def test_a_peek_that_is_kept_does_not_take_over_the_state(path):
    pipe = shuffled(path)
    batches, kept = iter(pipe), iter(pipe)
    list(islice(batches, 3))
    next(kept)
    next(batches)
    assert rest(path, pipe.state_dict()) == epoch(path, 0)[4:]


def test_a_loaded_state_outlasts_a_peek_and_setting_its_own_epoch(path):
    pipe = shuffled(path)
    pipe.set_epoch(2)
    list(islice(pipe, 4))
    pipe.load_state_dict(state := pipe.state_dict())
    next(iter(pipe))
    pipe.set_epoch(2)
    assert pipe.state_dict() == state and len(pipe) == 13
    assert ids(pipe) == epoch(path, 2)[4:]
    pipe.load_state_dict(state)
    pipe.set_epoch(3)
    assert ids(pipe) == epoch(path, 3)


def test_two_live_iterators_do_not_disturb_each_other(path):
    pipe = shuffled(path)
    first = iter(pipe)
    head = list(islice(first, 2))
    pairs = list(zip(first, pipe, strict=False))
    assert ids([*head, *(one for one, _ in pairs)]) == epoch(path, 0)
    assert ids(other for _, other in pairs) == epoch(path, 1)[:11]
    assert ids(pipe) == epoch(path, 2)


def test_set_epoch_in_mid_pass_sets_the_next_one(path):
    pipe = shuffled(path)
    batches = iter(pipe)
    head = [next(batches)]
    pipe.set_epoch(5)
    head.append(next(batches))
    assert rest(path, pipe.state_dict()) == epoch(path, 0)[2:]
    assert ids([*head, *batches]) == epoch(path, 0)
    assert ids(pipe) == epoch(path, 5)


def test_a_new_pipe_inherits_a_set_epoch_but_not_its_parents_passes(path):
    source = tr.read_parquet(path)
    list(source)  # as one rank might, to build a vocabulary
    assert source.shuffle().epoch == 0
    source.set_epoch(4)
    assert source.shuffle().ragged_batch().epoch == 4


def test_a_copy_goes_its_own_way(path):
    pipe = shuffled(path)
    list(pipe)
    assert ids(copy.deepcopy(pipe)) == ids(pipe) == epoch(path, 1)


def test_stats_tell_a_slow_loop_from_a_slow_pipe(path):
    pipe = shuffled(path)
    assert pipe.stats().rows_per_second == 0
    for _ in pipe:
        time.sleep(0.002)
    stats = pipe.stats()
    assert (stats.batches, stats.rows) == (13, ROWS) and stats.decoding_seconds > 0
    assert stats.seconds - stats.waiting_seconds >= 12 * 0.002
    assert "103 rows in 13 batches" in str(stats)

    slow = pipe.map(lambda batch: time.sleep(0.002) or batch)
    assert rows(slow.loader(1)) == EVERY_ROW
    assert slow.stats().waiting_seconds >= 13 * 0.002 and slow.stats().decoding_seconds is None
