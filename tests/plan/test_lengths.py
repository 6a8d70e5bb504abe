"""Grouping by length and packing waste little, and give every epoch the same length."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.plan.runs import contents, deliver, deliver_all, make_groups, ranks
from torch_ragged.plan.layout import Layout, Portion, Shuffle
from torch_ragged.plan.lengths import RowLengths
from torch_ragged.plan.packing import Packing
from torch_ragged.plan.planner import Planner
from torch_ragged.plan.position import Position
from torch_ragged.plan.random import permutation

# Like a fine-tuning set: lengths from 150 to 1,500, most of them near 500.
DOCUMENTS = (150 + 1350 * np.linspace(0, 1, 6000) ** 3).astype(int)[permutation(6000, 0)]


def planner_of(lengths, shuffle=None, packing=None, groups=1, portions=(), cursor_bytes=0):
    sizes = make_groups([len(lengths) // groups] * groups, cursor_bytes=cursor_bytes)
    return Planner(Layout(sizes, shuffle, portions), RowLengths(sizes, np.array(lengths)), packing)


@pytest.mark.parametrize("batching", [{"batch_size": 16}, {"max_tokens": 8192}])
def test_batches_of_similar_rows_are_mostly_real_tokens_and_come_in_any_order(batching):
    by_rank = deliver_all(planner_of(DOCUMENTS, Shuffle()), Position(), ranks(3, **batching))
    batches = [DOCUMENTS[list(batch)] for batches in by_rank for batch in batches]
    assert DOCUMENTS.sum() / sum(len(batch) * batch.max() for batch in batches) >= 0.98
    widths = [batch.max() for batch in batches[: len(by_rank[0])]]
    assert abs(np.corrcoef(widths, np.arange(len(widths)))[0, 1]) < 0.3


@pytest.mark.parametrize("buffer_bytes", [1 << 20, 10_000])
def test_packed_rows_are_nearly_full(buffer_bytes):
    planner = planner_of(DOCUMENTS, Shuffle(0, buffer_bytes), Packing(3000), groups=10)
    assert DOCUMENTS.sum() / (3 * planner.steps(0, ranks(3, 1), 0) * 3000) >= 0.98


@given(st.lists(st.integers(0, 37), min_size=1, max_size=50))
def test_packing_is_best_fit_decreasing(lengths):
    filled = []
    for length in sorted(lengths, reverse=True):
        fullest = max((used for used in filled if used + length <= 37), default=None)
        if fullest is None:
            filled.append(length)
        else:
            filled[filled.index(fullest)] += length
    batches = deliver(planner_of(lengths, packing=Packing(37)), Position(), ranks(1, 1))
    assert sorted(sum(b - a for _, a, b in row) for (row,) in batches) == sorted(filled)


@pytest.mark.parametrize("portions", [(), (Portion(2, 40), Portion(10, 60))], ids=["alone", "mix"])
@pytest.mark.parametrize("packing", [None, Packing(1500), Packing(700, "split")])
def test_every_epoch_has_the_same_length_and_its_own_order(packing, portions):
    planner = planner_of(np.sort(DOCUMENTS[:240]), Shuffle(2, 500), packing, 12, portions)
    topology = ranks(2, 1) if packing else ranks(2, max_tokens=3000)
    epochs = [deliver_all(planner, Position(epoch), topology) for epoch in range(30)]
    assert len({len(batches) for by_rank in epochs for batches in by_rank}) == 1
    assert len({tuple(by_rank[0]) for by_rank in epochs}) == 30
    assert portions or all(contents(by_rank) == contents(epochs[0]) for by_rank in epochs)


def test_an_epoch_that_would_be_longer_than_every_trial_still_fits():
    # Two windows of two rows: one pack each if a long row meets a short one, else three in all.
    topology, cornered = ranks(1, 1), 0
    for seed in range(40):
        planner = planner_of([7, 3, 3, 7], Shuffle(seed, 20), Packing(10), 4, cursor_bytes=1 << 30)
        epochs = [deliver(planner, Position(epoch), topology) for epoch in range(8)]
        assert len(set(map(len, epochs))) == 1
        assert all(contents([batches]).total() == 4 for batches in epochs)
        cornered += len(epochs[0]) == 2
    assert cornered


def test_a_mix_of_very_long_rows_is_sampled_anew_though_its_length_then_varies():
    portions = (Portion(1, 20), Portion(11, 20))
    planner = planner_of(DOCUMENTS[:240], Shuffle(), Packing(20, "split"), 12, portions)
    epochs = [contents(deliver_all(planner, Position(epoch), ranks(1, 64))) for epoch in range(10)]
    assert len({frozenset(row for row, _, _ in entries) for entries in epochs}) == 10


def test_a_rank_that_is_short_of_a_step_parts_a_pack_or_splits_a_batch():
    packed = planner_of([5, 5, 5, 5], packing=Packing(10))
    assert list(map(len, deliver_all(packed, Position(), ranks(3, 1)))) == [1, 1, 1]
    batched = deliver_all(planner_of([5, 5, 5, 5]), Position(), ranks(3, max_tokens=10))
    assert batched == [[(0,)], [(1,)], [(2, 3)]]


def test_drop_last_does_not_always_drop_the_shortest_rows():
    planner, topology = planner_of(range(11), Shuffle()), ranks(1, 5, drop_last=True)
    kept = [contents(deliver_all(planner, Position(epoch), topology)) for epoch in range(10)]
    assert set().union(*kept) == set(range(11))


def test_a_row_that_can_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"length 11 .* max_tokens=10"):
        planner_of([3, 11]).steps(0, ranks(1, max_tokens=10), 0)
    with pytest.raises(ValueError, match=r'length 11 .* overflow="split"'):
        planner_of([3, 11], packing=Packing(10)).steps(0, ranks(1, 1), 0)
