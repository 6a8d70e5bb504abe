"""A position, saved as JSON, carries on exactly: on the same ranks or on others."""

import json
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.plan.runs import (
    MODES,
    Case,
    cases,
    contents,
    deliver,
    deliver_all,
    lossless,
    ranks,
    through_json,
    topologies,
    worker_counts,
)
from torch_ragged.plan.cuts import TooFewRows
from torch_ragged.plan.layout import Shuffle
from torch_ragged.plan.position import Position

every_mode = pytest.mark.parametrize("mode", MODES)


def can_be_dealt(planner, position, topology):
    try:
        planner.steps_left(position, topology, 0)
    except TooFewRows:
        return False
    return True


@every_mode
@settings(max_examples=15)
@given(data=st.data(), mixed=st.booleans(), epoch=st.integers(0, 5), workers=worker_counts)
def test_the_same_ranks_carry_on_with_the_same_batches(mode, data, mixed, epoch, workers):
    case, topology = data.draw(cases(mode, mixed, 18)), data.draw(topologies(mode))
    planner, position = case.planner(), Position(epoch)
    assume(all(can_be_dealt(planner, Position(epoch + e), topology) for e in (0, 1)))
    rank = data.draw(st.integers(0, topology.world - 1))
    unbroken = deliver(planner, position, topology, rank, workers)
    next_epoch = deliver(planner, Position(epoch + 1), topology, rank, workers)

    restarted = case.planner()
    for step in range(1, len(unbroken) + 1):  # each resume starts from the one before
        position = through_json(position.after(topology, workers, 1))
        assert position == Position(epoch).after(topology, workers, step)
        assert deliver(restarted, position, topology, rank, workers) == unbroken[step:]
        assert restarted.steps_left(position, topology, rank) == len(unbroken) - step
    position = through_json(Position(epoch + 1))
    assert deliver(restarted, position, topology, rank, workers) == next_epoch


@every_mode
@settings(max_examples=15)
@given(data=st.data(), mixed=st.booleans())
def test_other_workers_deliver_the_batches_that_are_left(mode, data, mixed):
    case, topology = data.draw(cases(mode, mixed, 45)), data.draw(topologies(mode))
    planner, position = case.planner(), Position()
    assume(can_be_dealt(planner, position, topology))
    left = Counter(deliver(planner, position, topology))
    for workers in data.draw(st.lists(worker_counts, min_size=4, max_size=4)):
        batches = deliver(planner, position, topology, 0, workers)
        assert Counter(batches) == left
        steps = data.draw(st.integers(0, len(batches) // 2))
        left -= Counter(batches[:steps])
        position = through_json(position.after(topology, workers, steps))


@every_mode
@settings(max_examples=35)
@given(data=st.data(), mixed=st.booleans(), epoch=st.integers(0, 5))
def test_other_ranks_deliver_exactly_the_unread_rows(mode, data, mixed, epoch):
    case, position, unread = data.draw(cases(mode, mixed, 45)), Position(epoch), None
    resizes = topologies(mode)
    if mode in ("by", "max_tokens"):
        resizes = topologies("by") | topologies("max_tokens")
    for _ in range(4):
        planner, topology, workers = case.planner(), data.draw(resizes), data.draw(worker_counts)
        if not position.legs:
            unread = contents(deliver_all(planner, position, lossless(topology)))
        if not can_be_dealt(planner, position, topology):
            assert topology.even
            assert not topology.batching.drop_last
            assert unread.total() % topology.world
            continue
        by_rank = deliver_all(planner, position, topology, workers)
        assert contents(by_rank) <= unread
        assert topology.batching.drop_last or contents(by_rank) == unread
        assert all(batch for batches in by_rank for batch in batches)
        left = [planner.steps_left(position, topology, rank) for rank in range(topology.world)]
        assert left == list(map(len, by_rank))
        assert not topology.even or len(set(left)) == 1
        steps = data.draw(st.sampled_from([1, left[0] // 2, left[0] - 1, left[0]]))
        steps = max(0, min(steps, left[0]))
        unread -= contents(batches[:steps] for batches in by_rank)
        position = through_json(position.after(topology, workers, steps))


@every_mode
def test_a_resize_works_at_every_step(mode):
    planner = Case(mode, (((50, 10), (0, 10), (23, 10)),), Shuffle(0, 300), shortest=1).planner()
    batching = {"max_tokens": 30} if mode == "max_tokens" else {"batch_size": 4}
    old, new = ranks(3, **batching), ranks(2, **batching, even=False)
    unbroken = deliver_all(planner, Position(), old, 2)
    for step in range(len(unbroken[0]) + 1):
        resumed = deliver_all(planner, through_json(Position().after(old, 2, step)), new)
        assert contents(resumed) == contents(batches[step:] for batches in unbroken)


def test_hundreds_of_resizes_in_one_epoch_lose_nothing():
    planner, position = Case("plain", (((1000, 10),),), Shuffle()).planner(), Position()
    for number in range(300):
        position = position.after(ranks(1 + number % 2, 2), 1, 1)
    unread = contents(deliver_all(planner, position, ranks(1, 8)))
    assert len(unread) == unread.total() == 1000 - 150 * 2 - 150 * 4


def test_too_few_unread_rows_for_the_new_ranks_names_remedies_that_work():
    planner, old = Case("plain", (((10, 10),),)).planner(), ranks(2, 4)
    position = Position(3).after(old, 1, 1)
    remedies = r"epoch 3.* 2 rows .* 3 ranks.*drop_last=True.*even=False.*set_epoch\(4\)"
    with pytest.raises(ValueError, match=remedies):
        planner.work(position, ranks(3, 4), 0)
    assert deliver_all(planner, position, old) == [[(4,)], [(9,)]]
    assert deliver_all(planner, position, ranks(3, 4, even=False)) == [[(4,)], [(9,)], []]
    assert deliver_all(planner, position, ranks(3, 4, drop_last=True)) == [[], [], []]


def test_a_state_stays_small():
    position = Position(1000)
    for world in (1024, 512, 768):
        for _ in range(1000):
            position = position.after(ranks(world, 8192), 12, 1000)
    assert len(json.dumps(position.to_json())) < 400


LEG = Position().after(ranks(2, 4), 1, 3).to_json()["taken"][0]
BAD_LEGS = [
    {"world_size": 0},
    {"world_size": 10**12},
    {"world_size": True},
    {"batch_size": None},
    {"batch_size": "4"},
    {"max_tokens": 100},
    {"even": "false"},
    {"drop_last": None},
    {"steps": 3},
    {"steps": []},
    {"steps": [3]},
    {"steps": [[1, 2, 3]]},
    {"steps": [[0, 3]]},
    {"steps": [[1, -3]]},
    {"steps": [[1, 2.5]]},
]


@pytest.mark.parametrize(
    "data",
    [
        None,
        [],
        {"epoch": 0},
        {"taken": []},
        {"epoch": -1, "taken": []},
        {"epoch": 1.5, "taken": []},
        {"epoch": 0, "taken": "none"},
        {"epoch": 0, "taken": [None]},
        {"epoch": 0, "taken": [{}]},
        *({"epoch": 0, "taken": [LEG | change]} for change in BAD_LEGS),
    ],
)
def test_a_malformed_state_is_refused(data):
    with pytest.raises(ValueError, match="damaged"):
        Position.from_json(data)


def test_a_state_with_a_token_budget_needs_lengths():
    position = Position().after(ranks(1, max_tokens=30), 1, 1)
    with pytest.raises(ValueError, match="max_tokens needs by="):
        Case("plain", (((10, 10),),)).planner().work(position, ranks(1, 4), 0)
